//! Runs cases one after another on one node, and reports as `cargo test` does.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::berth::Berth;
use crate::node::Node;
use crate::suites::{Case, Settings};
use crate::wait;
use crate::workload::Workload;

/// Runs the cases on berth from `image`, and says whether every case passed.
pub(crate) fn run(node: &Node, image: &Path, cases: &[&Case]) -> Result<bool> {
    let start = Instant::now();
    wait::step("loading berth's image", || Berth(node).load(image))?;

    println!("\nrunning {} tests", cases.len());
    let mut in_force = None;
    let mut failed = 0;
    for case in cases {
        print!("test {} ... ", case.name);
        io::stdout().flush()?;
        let case_start = Instant::now();

        let prepared = match case.settings {
            Some(wanted) if !(case.inherits_pods && in_force == Some(wanted)) => {
                prepare(node, in_force, wanted).context("cannot prepare the node")
            }
            _ => Ok(()),
        };
        match prepared.and_then(|()| (case.run)(node)) {
            Ok(()) => {
                println!("ok ({} s)", case_start.elapsed().as_secs());
                in_force = case.settings;
            }
            Err(error) => {
                println!("FAILED\n{error:#}");
                node.save_logs(case.name);
                failed += 1;
                // The case may have stopped halfway through doing something to berth.
                in_force = None;
            }
        }
    }

    let verdict = if failed == 0 { "ok" } else { "FAILED" };
    let (passed, seconds) = (cases.len() - failed, start.elapsed().as_secs());
    println!("\ntest result: {verdict}. {passed} passed; {failed} failed; finished in {seconds}s");
    Ok(failed == 0)
}

/// Leaves berth ready on the wanted settings, alone on the node, with every CPU back in the pool.
fn prepare(node: &Node, in_force: Option<Settings>, wanted: Settings) -> Result<()> {
    let berth = Berth(node);
    Workload::delete_all(node)?;
    if let Some(current) = in_force {
        berth.await_pool(current.idle_pool).context("the previous case's CPUs did not come back")?;
        if current == wanted {
            return Ok(());
        }
        if current.kubelet == wanted.kubelet {
            berth.reconfigure(wanted.berth)?;
            return berth.await_pool(wanted.idle_pool);
        }
    }
    berth.stop()?;
    node.configure_kubelet(wanted.kubelet)?;
    berth.configure(wanted.berth)?;
    berth.start()?;
    berth.await_pool(wanted.idle_pool)
}

//! Runs cases one after another on one node, and reports as `cargo test` does.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::berth::Berth;
use crate::console::Console;
use crate::node::Node;
use crate::suites::{Case, Settings};
use crate::wait;
use crate::workload::Workload;

/// Runs the cases on berth from `image`, and says whether every case passed.
pub(crate) fn run(node: &Node, image: &Path, cases: &[&Case]) -> Result<bool> {
    wait::step("loading berth's image", || Berth(node).load(image))?;
    let mut in_force = None;
    let mut cases = cases.to_vec();
    cases.retain(|case| {
        let lacking = case.needs.filter(|needs| *needs != node.cgroups());
        lacking.inspect(|needs| println!("not running {}: it needs {needs}", case.name)).is_none()
    });
    tally(
        &cases,
        |case| case.name,
        |case| {
            // A case that fails may have stopped halfway through doing something to berth.
            let before = in_force.take();
            let console = Console::from_now(node.folder())?;
            let prepared = match case.settings {
                Some(wanted) if !(case.inherits_pods && before == Some(wanted)) => {
                    prepare(node, before, wanted).context("cannot prepare the node")
                }
                _ => Ok(()),
            };
            let outcome = prepared.and_then(|()| (case.run)(node));
            console.expect_no_panic().and(outcome).inspect_err(|_| node.save_logs(case.name))?;
            in_force = case.settings;
            Ok(())
        },
    )
}

/// Runs each case, prints how it went, and says whether all passed.
pub(crate) fn tally<C>(
    cases: &[C],
    name: fn(&C) -> &str,
    mut run: impl FnMut(&C) -> Result<()>,
) -> Result<bool> {
    let (start, mut failed) = (Instant::now(), 0);
    println!("\nrunning {} tests", cases.len());
    for case in cases {
        print!("test {} ... ", name(case));
        io::stdout().flush()?;
        let case_start = Instant::now();
        match run(case) {
            Ok(()) => println!("ok ({} s)", case_start.elapsed().as_secs()),
            Err(error) => {
                println!("FAILED\n{error:#}");
                failed += 1;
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

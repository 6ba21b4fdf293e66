//! Measures the gate against its targets, and prints that table of `docs/performance.md`.

#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../../berth/benches/daemon/echo.rs"]
mod echo;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_nri::testing::Options;
use tokio::time::sleep;

use crate::common::{MARK, Node, workload};
use crate::echo::Echo;

const CREATIONS: usize = 1000;

/// Before each timed step, so that it finds the gate asleep, as a runtime's call does.
const PAUSE: Duration = Duration::from_millis(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let binary: PathBuf =
        std::env::var_os("BERTH_GATE").context("run `make bench`, which builds the static gate")?.into();
    let env = (0..40).map(|number| format!("SERVICE_{number}_PORT=tcp://10.96.0.{number}:443")).collect();
    let mut node = Node::new(Options { env, ..Options::default() })?;
    let gate = node.launch(&binary).await?;

    let (mut echo, [mut marked, mut ordinary, mut bare]) = (Echo::start()?, [const { Vec::new() }; 3]);
    for number in 0..CREATIONS {
        for (parent, times) in [("/kubepods", &mut marked), ("/kubepods/burstable", &mut ordinary)] {
            let (pod, container) = workload(&format!("{number:064}"), parent, 2000);
            node.runtime.run_pod(&pod).await?;
            if parent == "/kubepods" {
                node.runtime.annotations(&container.id).insert(MARK.into(), container.id.clone());
            }
            sleep(PAUSE).await;
            let began = Instant::now();
            node.runtime.create(&container).await?;
            times.push(began.elapsed());
            node.runtime.remove(&container.id).await?;
            node.runtime.remove_pod(&pod.id).await?;
        }
        sleep(PAUSE).await;
        bare.push(echo.time().await?);
    }
    let (pod, held) = workload("held", "/kubepods", 2000);
    node.runtime.run_pod(&pod).await?;
    ensure!(node.runtime.create(&held).await.is_err(), "the gate holds nothing, so it was not measured");

    println!("| Measure | Figure | Target | Met |\n|---|--:|--:|---|");
    let bare = median(bare);
    row("Creation that berth has marked, median", median(marked), 3.0 * bare, "ms");
    row("Ordinary creation without berth, median", median(ordinary), 3.0 * bare, "ms");
    println!("| Bare round trip, median | {bare:.3} ms | | |");
    row("Peak resident memory", peak_mib(gate.0.id())?, 3.0, "MiB");
    Ok(())
}

fn row(name: &str, figure: f64, target: f64, unit: &str) {
    println!(
        "| {name} | {figure:.3} {unit} | {target:.3} {unit} | {} |",
        if figure <= target { "yes" } else { "no" }
    );
}

/// In milliseconds.
fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

fn peak_mib(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(kib.context("the kernel does not tell the gate's memory")? / 1024.0)
}

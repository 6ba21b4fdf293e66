//! Measures the real daemon against its targets, and prints those tables of `docs/performance.md`.
//!
//! Arguments choose among the sections `replies`, `cost`, `start`, `memory`, `idle` and `isolation`.

mod api;
mod cgroups;
mod echo;
mod isolation;
mod machine;
mod node;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::echo::Echo;
use crate::node::Node;
use crate::workload::Class;

const SECTIONS: [&str; 6] = ["replies", "cost", "start", "memory", "idle", "isolation"];

/// How many containers stay on the node: the count that the targets are for, and ten times that.
const SIZES: [usize; 2] = [250, 2500];

const REPLIES: usize = 1000;
/// Containers are started in this many batches of this size, to measure their cost.
const BATCHES: usize = 20;
const BATCH: usize = 25;
const STARTS: usize = 11;
const LIVES: usize = 100_000;
const IDLE: Duration = Duration::from_secs(60);

/// Before each timed step, so that it finds the daemon asleep, as a runtime's call does.
const PAUSE: Duration = Duration::from_millis(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // Cargo adds a flag of its own.
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    for name in &chosen {
        ensure!(SECTIONS.contains(&name.as_str()), "there is no section {name:?}; choose among {SECTIONS:?}");
    }
    let runs = |section: &str| chosen.is_empty() || chosen.iter().any(|name| name == section);
    println!("| Measure | 250 containers | Target | Met | 2,500 containers | Growth | At most 10x |");
    println!("|---|--:|--:|---|--:|--:|---|");
    if runs("replies") {
        replies().await?;
    }
    if runs("cost") {
        cost().await?;
    }
    if runs("start") {
        start().await?;
    }
    if runs("memory") {
        memory().await?;
    }
    if runs("idle") {
        idle().await?;
    }
    if runs("isolation") {
        isolation::run().await?;
    }
    Ok(())
}

async fn replies() -> Result<()> {
    let [small, large] = [time_replies(SIZES[0]).await?, time_replies(SIZES[1]).await?];
    let names = [
        "Shared reply, Burstable",
        "Shared reply, Guaranteed",
        "Exclusive reply",
        "Bare replace",
        "Bare round trip",
    ];
    let targets = [Some(0.3), Some(0.3), Some(2.0 * percentile(&small[3], 99)), None, None];
    for (at, (name, target)) in names.into_iter().zip(targets).enumerate() {
        let figures = |percent| [&small[at], &large[at]].map(|times| percentile(times, percent));
        row(&format!("{name}, median"), " ms", figures(50), None);
        row(&format!("{name}, p99"), " ms", figures(99), target);
    }
    Ok(())
}

/// Takes turns between the replies for Burstable, fractional and exclusive containers, a bare round trip and a
/// bare replace.
async fn time_replies(residents: usize) -> Result<[Vec<Duration>; 5]> {
    let mut node = Node::with(residents).await?;
    let [mut burstable, mut fractional, mut exclusive, mut bare, mut floor] = [const { Vec::new() }; 5];
    let mut echo = Echo::start()?;
    for _ in 0..REPLIES {
        let mut state = Vec::new();
        for (class, times) in [
            (Class::Burstable, &mut burstable),
            (Class::Fractional, &mut fractional),
            (Class::Exclusive, &mut exclusive),
        ] {
            let workload = node.schedule(class).await?;
            sleep(PAUSE).await;
            times.push(node.run(&workload).await?);
            state = node.state()?;
            node.delete(&workload).await?;
        }
        sleep(PAUSE).await;
        floor.push(echo.time().await?);
        sleep(PAUSE).await;
        bare.push(node.bare_replace(&state)?);
    }
    node.finish()?;
    Ok([burstable, fractional, exclusive, bare, floor])
}

async fn cost() -> Result<()> {
    let [small, large] = [start_costs(SIZES[0]).await?, start_costs(SIZES[1]).await?];
    row("CPU to create and start, Burstable", " ms", [small[0], large[0]], None);
    row("CPU to create and start, exclusive", " ms", [small[1], large[1]], Some(5.0 * small[0]));
    Ok(())
}

/// The daemon's run time for one Burstable and for one exclusive container, in milliseconds.
async fn start_costs(residents: usize) -> Result<[f64; 2]> {
    let mut node = Node::with(residents).await?;
    let mut costs = [Vec::new(), Vec::new()];
    for _ in 0..BATCHES {
        for (class, costs) in [Class::Burstable, Class::Exclusive].into_iter().zip(&mut costs) {
            let mut batch = Vec::new();
            for _ in 0..BATCH {
                batch.push(node.schedule(class).await?);
            }
            // The deletions of the batch before are not to be counted.
            sleep(100 * PAUSE).await;
            let before = node.cpu_times()?;
            for workload in &batch {
                node.run(workload).await?;
                sleep(PAUSE).await;
            }
            costs.push(node.cpu_since(&before)?);
            for workload in &batch {
                node.delete(workload).await?;
            }
        }
    }
    node.finish()?;
    Ok(costs.map(|costs| percentile(&costs, 50) / BATCH as f64))
}

async fn start() -> Result<()> {
    let mut medians = [0.0; 2];
    for (median, residents) in medians.iter_mut().zip(SIZES) {
        let (mut node, mut times) = (Node::with(residents).await?, Vec::new());
        for _ in 0..STARTS {
            times.push(node.restart().await?);
        }
        node.finish()?;
        *median = percentile(&times, 50);
    }
    row("Start to synchronized, median", " ms", medians, Some(100.0));
    Ok(())
}

async fn memory() -> Result<()> {
    let (mut small, mut large) = (Node::with(SIZES[0]).await?, Node::with(SIZES[1]).await?);
    // A daemon that has restarted has also held the runtime's and the API server's lists.
    for node in [&mut small, &mut large] {
        node.restart().await?;
        churn(node, LIVES / 10).await?;
    }
    let early = small.resident_mib()?;
    row("Resident memory after 10,000 lives", " MiB", [early, large.resident_mib()?], Some(25.0));
    large.finish()?;
    churn(&mut small, LIVES - LIVES / 10).await?;
    let (late, flat) = (small.resident_mib()?, (early * 1.02).min(25.0));
    println!("| The same after 100,000 | {late:.2} MiB | {flat:.2} MiB | {} | | | |", verdict(late <= flat));
    small.finish()
}

/// Runs pods from scheduling to deletion. Of every 50, one is exclusive and one fractional.
async fn churn(node: &mut Node, lives: usize) -> Result<()> {
    for number in 0..lives {
        let class = match number % 50 {
            0 => Class::Exclusive,
            25 => Class::Fractional,
            _ => Class::Burstable,
        };
        let workload = node.schedule(class).await?;
        node.run(&workload).await?;
        node.delete(&workload).await?;
    }
    Ok(())
}

async fn idle() -> Result<()> {
    let (small, large) = (Node::with(SIZES[0]).await?, Node::with(SIZES[1]).await?);
    tokio::join!(small.come_to_rest(), large.come_to_rest());
    let shares = tokio::try_join!(idle_percent(&small, IDLE), idle_percent(&large, IDLE))?;
    row("Idle CPU, of one core", "%", shares.into(), Some(0.1));
    small.finish().and(large.finish())
}

async fn idle_percent(node: &Node, length: Duration) -> Result<f64> {
    let (before, began) = (node.cpu_times()?, Instant::now());
    sleep(length).await;
    Ok(100.0 * node.cpu_since(&before)?.div_duration_f64(began.elapsed()))
}

/// In milliseconds.
fn percentile(times: &[Duration], percent: usize) -> f64 {
    let mut times = times.to_vec();
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}

fn row(measure: &str, unit: &str, [small, large]: [f64; 2], target: Option<f64>) {
    let decimals = if unit == " MiB" { 2 } else { 3 };
    let show = |figure: f64| format!("{figure:.decimals$}{unit}");
    let growth = large / small;
    let (target, met, scales) = target
        .map(|target| (show(target), verdict(small <= target), verdict(growth <= 10.0)))
        .unwrap_or_default();
    println!(
        "| {measure} | {} | {target} | {met} | {} | {growth:.1}x | {scales} |",
        show(small),
        show(large)
    );
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

//! What isolation costs: two daemons with the same containers take turns, one with every part on and one with none.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::node::{Node, Setup};
use crate::workload::Class;
use crate::{SIZES, idle_percent, percentile, verdict};

const ON: &str =
    "isolation: {hostProcesses: true, interrupts: true, partition: isolated, maxWakeLatency: 10us}";

const PODS: usize = 200;

/// The counters of 2,000 IRQs are read once in this time.
const IDLE: Duration = Duration::from_secs(120);

pub(crate) async fn run() -> Result<()> {
    let node = |settings| Node::set_up(SIZES[0], Setup { settings, has_irqs: true });
    let mut nodes = [node("").await?, node(ON).await?];
    // Create and start of an exclusive container, and both together of a Burstable one right after it.
    let (mut times, mut moves) = ([const { [const { Vec::new() }; 3] }; 2], Vec::new());
    for _ in 0..PODS {
        for ((node, [create, start, shared]), is_on) in nodes.iter_mut().zip(&mut times).zip([false, true]) {
            let (exclusive, burstable) =
                (node.schedule(Class::Exclusive).await?, node.schedule(Class::Burstable).await?);
            sleep(Duration::from_millis(200)).await;
            let (began, (created, started)) = (Instant::now(), node.run_timed(&exclusive).await?);
            create.push(created);
            start.push(started);
            shared.push(node.run_timed(&burstable).await.map(|(created, started)| created + started)?);
            if is_on {
                while !node.is_quiet(&exclusive)? {
                    ensure!(began.elapsed() < Duration::from_secs(30), "a container's CPUs are not cleared");
                    sleep(Duration::from_millis(1)).await;
                }
                moves.push(began.elapsed());
            }
            node.delete(&burstable).await?;
            node.delete(&exclusive).await?;
        }
    }
    println!("\n| With 256 CPUs and 2,000 IRQs | Off | On | Target | Met |\n|---|--:|--:|--:|---|");
    for (at, name) in
        ["Exclusive create", "Exclusive start", "Shared create and start, meanwhile"].into_iter().enumerate()
    {
        for (percent, figure) in [(50, "median"), (99, "p99")] {
            let [off, on] = times.each_ref().map(|times| percentile(&times[at], percent));
            println!(
                "| {name}, {figure} | {off:.2} ms | {on:.2} ms | {:.2} ms | {} |",
                off + 10.0,
                verdict(on <= off + 10.0)
            );
        }
    }
    println!(
        "| From the creation until all IRQs have moved, median | | {:.0} ms | | |",
        percentile(&moves, 50)
    );

    let [off, on] = nodes;
    tokio::join!(off.come_to_rest(), on.come_to_rest());
    let (without, with) = tokio::try_join!(idle_percent(&off, IDLE), idle_percent(&on, IDLE))?;
    println!("| Idle CPU, of one core | {without:.3}% | {with:.3}% | 0.200% | {} |", verdict(with <= 0.2));
    off.finish().and(on.finish())
}

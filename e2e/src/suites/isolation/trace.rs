//! What runs on four idle exclusive CPUs while the node is busy, by the scheduler's own trace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::{Scene, await_status, values};
use crate::cgroups::Version;
use crate::metrics::{Metrics, labels_of};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

const CPUS: &str = "4-7";
const LENGTH: Duration = Duration::from_secs(20);

const BEGIN: &str = "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
    cd /sys/kernel/tracing && echo f0 >tracing_cpumask && echo 4096 >buffer_size_kb && echo >trace &&
    echo 'next_pid != 0' >events/sched/sched_switch/filter && echo 1 >events/sched/sched_switch/enable";

/// Prints the kernel's threads, and then each switch. One that has ended meanwhile can only be a worker.
const END: &str = "cd /sys/kernel/tracing && echo 0 >events/sched/sched_switch/enable &&
    echo 2 $(pgrep --parent 2) && grep -o 'next_comm=.* next_pid=[0-9]*' trace; true";

#[derive(Debug, Default)]
struct Noise {
    /// How often each was switched in.
    programs: BTreeMap<String, u64>,
    kernel_threads: BTreeMap<String, u64>,
    /// Counts by the names in `/proc/interrupts`.
    movable: BTreeMap<String, u64>,
    unmovable: BTreeMap<String, u64>,
    /// The timer and IPIs.
    local: BTreeMap<String, u64>,
}

pub(super) fn no_program_and_no_movable_irq_is_left(node: &Node) -> Result<()> {
    let scene = Scene::set(node, &json!({"settings": {"reservedSystemCPUs": "0-1"}}))?;
    Workload::create(node, &Pod::guaranteed("quiet", "4"))?.started("main")?.pinned_to(CPUS)?;
    let off = measure(node, &scene.unmovable)?;
    println!("with isolation off: {off:?}");
    ensure!(
        !off.programs.is_empty() && !off.movable.is_empty(),
        "the churn makes no noise, and so proves nothing"
    );
    await_status(node, "the noise is shown", |status| {
        let noise = &status["exclusiveContainers"][0]["noise"];
        noise["interrupts"].as_u64() > Some(0) && noise["othersSeconds"].as_f64() > Some(0.0)
    })?;
    let metrics = Metrics::scrape(node)?;
    for name in ["berth_container_interrupts_total", "berth_container_others_cpu_seconds_total"] {
        let value = metrics.value(name, &labels_of("quiet", "main"))?;
        println!("{name} is {value}");
        ensure!(value > 0.0);
    }

    super::deploy(node, &values(node))?;
    scene.await_cleared(CPUS)?;
    // An IRQ moves at its next interrupt, which still counts on the old CPU.
    churn(node, Duration::ZERO)?;
    let on = measure(node, &scene.unmovable)?;
    println!("with isolation on: {on:?}");
    ensure!(on.programs.is_empty() && on.movable.is_empty(), "the CPUs are not quiet");
    await_status(node, "the disk's queues are named", |status| {
        status["exclusiveContainers"][0]["unmovableIrqs"].to_string().contains("-req.")
    })?;
    Metrics::scrape(node)?.expect(
        "berth_container_isolation",
        &[("pod", "quiet"), ("part", "interrupts")],
        1,
    )?;
    scene.end()
}

fn measure(node: &Node, unmovable: &BTreeSet<u32>) -> Result<Noise> {
    let (before, began) = (interrupts(node)?, Instant::now());
    node.ssh(BEGIN)?;
    let churned = churn(node, LENGTH);
    let trace = node.ssh(END)?;
    churned?;
    println!("\ntraced for {} s", began.elapsed().as_secs());
    let mut noise = Noise::default();
    for ((irq, name), count) in interrupts(node)? {
        let risen = count - before.get(&(irq.clone(), name.clone())).unwrap_or(&0);
        let (kind, name) = match irq.parse() {
            Ok(number) if unmovable.contains(&number) => (&mut noise.unmovable, name),
            Ok(_) => (&mut noise.movable, name),
            Err(_) => (&mut noise.local, irq),
        };
        kind.extend((risen > 0).then_some((name, risen)));
    }
    let (threads, switches) = trace.split_once('\n').context("there is no trace")?;
    for (name, pid) in
        switches.lines().filter_map(|line| line.strip_prefix("next_comm=")?.split_once(" next_pid="))
    {
        let is_kernels = name.starts_with("kworker/") || threads.split(' ').any(|thread| thread == pid);
        let kind = if is_kernels { &mut noise.kernel_threads } else { &mut noise.programs };
        *kind.entry(name.split('/').next().unwrap_or(name).to_owned()).or_default() += 1;
    }
    Ok(noise)
}

/// The counts on the four CPUs, by each IRQ's number and name.
fn interrupts(node: &Node) -> Result<BTreeMap<(String, String), u64>> {
    let row = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let count = fields.get(5..9)?.iter().map(|count| count.parse::<u64>().ok()).sum::<Option<u64>>()?;
        Some(((fields[0].strip_suffix(':')?.to_owned(), (*fields.last()?).to_owned()), count))
    };
    Ok(node.ssh("cat /proc/interrupts")?.lines().filter_map(row).collect())
}

/// Keeps the network and the disk busy while pods come and go, for at least this long.
fn churn(node: &Node, length: Duration) -> Result<()> {
    let (is_over, began) = (AtomicBool::new(false), Instant::now());
    let traffic = "head -c 200000 /dev/zero | tee /var/tmp/churn | base64; sync; head -c 64 /dev/hwrng >/dev/null; sleep 0.5";
    // Without a partition, a new Guaranteed pod's sandbox is made on any CPU.
    let second = match node.cgroups().version {
        Version::V2 => Pod::guaranteed("second", "500m"),
        Version::V1 => Pod::best_effort("second"),
    };
    let pods = [Pod::burstable("first", "500m"), second];
    let come_and_go = || loop {
        for pod in pods.iter().map(|pod| Workload::create(node, pod)).collect::<Result<Vec<_>>>()? {
            pod.started("main")?;
            pod.delete()?;
        }
        if began.elapsed() >= length {
            return anyhow::Ok(());
        }
    };
    thread::scope(|scope| {
        let io = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                node.ssh(traffic)?;
            }
            anyhow::Ok(())
        });
        let outcome = come_and_go();
        is_over.store(true, Ordering::Relaxed);
        outcome.and(io.join().map_err(|_| anyhow!("the traffic has panicked"))?)
    })
}

//! The `/init` of the arm64 test guest. It runs the collector on real counters and prints the metrics.
//!
//! Each argument `NAME=STEPS` makes a cgroup whose one process takes that many steps of a loop, all within one
//! window. The argument `replug` takes CPU 1 offline and back in that window, and `software` counts
//! software events.

use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use berth_cpi::{Collector, Config, Counters, Target};
use berth_model::{PodName, Qos};
use berth_topology::{Machine, Shape};
use nix::mount::{MsFlags, mount};
use nix::sys::reboot::{RebootMode, reboot};
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use tracing::Level;

const CGROUPS: &str = "/sys/fs/cgroup";
const WINDOW: Duration = Duration::from_secs(5);

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [role, steps] = &arguments[..]
        && role == "work"
    {
        return work(steps.parse()?);
    }
    ensure!(
        process::id() == 1,
        "this program mounts file systems and powers off; run it only as a guest's init"
    );
    tracing_subscriber::fmt().with_max_level(Level::DEBUG).init();
    mount_file_systems()?;
    print!("{}", measure(&arguments)?);
    match reboot(RebootMode::RB_POWER_OFF)? {}
}

fn mount_file_systems() -> Result<()> {
    for (kind, path) in [("proc", "/proc"), ("sysfs", "/sys"), ("cgroup2", CGROUPS)] {
        fs::create_dir_all(path)?;
        mount(Some(kind), path, Some(kind), MsFlags::empty(), None::<&str>)
            .with_context(|| format!("cannot mount {path}"))?;
    }
    write(Path::new(CGROUPS).join("cgroup.subtree_control"), "+cpu +cpuset")
}

fn measure(arguments: &[String]) -> Result<String> {
    let has_flag = |flag| arguments.iter().any(|argument| argument == flag);
    let jobs: Vec<_> = arguments.iter().filter_map(|argument| argument.split_once('=')).collect();
    let mut workers =
        jobs.iter().map(|(name, steps)| start_worker(name, steps)).collect::<Result<Vec<_>>>()?;

    let cores_per_cache = thread::available_parallelism()?.get().try_into()?;
    let machine = Machine::uniform(Shape { cores_per_cache, ..Shape::default() })?;
    let config = Config {
        cgroup_root: CGROUPS.into(),
        window: WINDOW,
        interval: WINDOW,
        budget: 64,
        counters: if has_flag("software") { Counters::Software } else { Counters::Hardware },
    };
    let (sender, rounds) = mpsc::channel();
    let collector = Collector::start(config, &machine, move |round| _ = sender.send(round))?;
    collector.set_targets(jobs.iter().map(|(name, _)| target(name)).collect());

    // When a round arrives, the next window has just opened.
    rounds.recv()?;
    if has_flag("replug") {
        ["0", "1"].into_iter().try_for_each(|state| write("/sys/devices/system/cpu/cpu1/online", state))?;
    }
    for (worker, _) in workers.iter_mut().zip(&jobs).filter(|(_, (_, steps))| *steps != "0") {
        worker.stdin.as_mut().context("a worker has no input")?.write_all(b"\n")?;
    }
    rounds.recv()?;

    let (mut registry, mut scrape) = (Registry::default(), String::new());
    registry.register_collector(Box::new(collector.metrics()));
    text::encode(&mut scrape, &registry)?;
    Ok(scrape)
}

fn start_worker(name: &str, steps: &str) -> Result<Child> {
    let cgroup = Path::new(CGROUPS).join(name);
    fs::create_dir(&cgroup).with_context(|| format!("cannot create {}", cgroup.display()))?;
    let worker = Command::new("/init").args(["work", steps]).stdin(Stdio::piped()).spawn()?;
    write(cgroup.join("cgroup.procs"), &worker.id().to_string())?;
    Ok(worker)
}

/// Sleeps between bouts, so that neither starting nor exiting is counted.
fn work(steps: u64) -> Result<()> {
    for line in io::stdin().lines() {
        line?;
        for step in 0..steps {
            black_box(step);
        }
    }
    Ok(())
}

fn target(name: &str) -> Target {
    Target {
        id: name.into(),
        name: name.into(),
        pod: PodName { namespace: "guest".into(), name: name.into() },
        uid: name.into(),
        cgroup: name.into(),
        qos: Qos::BestEffort,
        traits: None,
    }
}

fn write(path: impl AsRef<Path>, value: &str) -> Result<()> {
    let path = path.as_ref();
    fs::write(path, value).with_context(|| format!("cannot write {value:?} to {}", path.display()))
}

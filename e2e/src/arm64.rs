//! The collector on real counters, in an arm64 guest without Kubernetes.
//!
//! QEMU emulates a PMU there. Under `-icount shift=N` an instruction takes 2^N cycles, so the right CPI is
//! known exactly. The guest's only program is `plugins/cpi/examples/guest-init.rs`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::assets;
use crate::process::{Run, tethered};

/// The suite that these cases are part of.
pub(crate) const SUITE: &str = "cpi";

/// What the names of these cases start with, and so does a filter that is meant for them.
pub(crate) const PREFIX: &str = "arm64";

/// Runs the cases whose names contain one of `filters`, or all if there is none. Says whether all passed.
pub(crate) fn run(filters: &[String], logs: &Path) -> Result<bool> {
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|part| name.contains(part));
    let cases: Vec<_> = CASES.iter().filter(|(name, _)| wanted(&format!("{PREFIX}::{name}"))).collect();
    ensure!(!cases.is_empty(), "no case matches {filters:?}");
    let files = assets::arm64_guest()?;
    fs::create_dir_all(logs).with_context(|| format!("cannot create {}", logs.display()))?;

    println!("\nrunning {} tests", cases.len());
    let mut failed = 0;
    for (name, case) in &cases {
        let log = logs.join(format!("{name}.log"));
        match case(&Guest { files: &files, log: &log }) {
            Ok(figures) => println!("test {PREFIX}::{name} ... ok ({figures})"),
            Err(error) => {
                println!("test {PREFIX}::{name} ... FAILED\n{error:#} (see {})", log.display());
                failed += 1;
            }
        }
    }
    let verdict = if failed == 0 { "ok" } else { "FAILED" };
    println!("\ntest result: {verdict}. {} passed; {failed} failed", cases.len() - failed);
    Ok(failed == 0)
}

/// A case returns the figures that it saw.
type Case = fn(&Guest) -> Result<String>;

const CASES: &[(&str, Case)] = &[
    ("cpi_is_2_at_shift_1", |guest| cpi_is_the_emulated_one(guest, 1)),
    ("cpi_is_4_at_shift_2", |guest| cpi_is_the_emulated_one(guest, 2)),
    ("counts_follow_each_cgroups_work", counts_follow_each_cgroups_work),
    ("an_idle_cgroup_has_no_cpi", an_idle_cgroup_has_no_cpi),
    ("a_cpu_that_was_briefly_offline_spoils_the_sample", a_cpu_that_was_briefly_offline_spoils_the_sample),
    ("software_events_open_and_give_no_cpi", software_events_open_and_give_no_cpi),
];

fn cpi_is_the_emulated_one(guest: &Guest, shift: u8) -> Result<String> {
    let scrape = guest.boot(shift, 1, "a=1000000 b=3000000")?;
    let (a, b) = (scrape.of("berth_container_cpi", "a")?, scrape.of("berth_container_cpi", "b")?);
    let expected = f64::from(1 << shift);
    ensure!(is_near(a, expected) && is_near(b, expected), "CPI is {a} and {b}, not {expected}");
    Ok(format!("{a:.4} and {b:.4}"))
}

fn counts_follow_each_cgroups_work(guest: &Guest) -> Result<String> {
    let scrape = guest.boot(1, 1, "light=2000000 heavy=6000000")?;
    let ratio = |series| anyhow::Ok(scrape.of(series, "heavy")? / scrape.of(series, "light")?);
    let (cycles, instructions) =
        (ratio("berth_container_cycles_total")?, ratio("berth_container_instructions_total")?);
    let figures =
        format!("3 times the work took {cycles:.4} the cycles and {instructions:.4} the instructions");
    ensure!(is_near(cycles, 3.0) && is_near(instructions, 3.0), figures);
    Ok(figures)
}

fn an_idle_cgroup_has_no_cpi(guest: &Guest) -> Result<String> {
    let scrape = guest.boot(1, 1, "busy=1000000 idle=0")?;
    scrape.of("berth_container_cpi", "busy")?;
    let coverage = scrape.of("berth_container_cpi_coverage_ratio", "idle")?;
    ensure!(coverage > 0.0, "the idle cgroup never had a turn");
    ensure!(scrape.of("berth_container_cpi", "idle").is_err(), "the idle cgroup has a CPI");
    Ok(format!("coverage {coverage:.2}"))
}

fn a_cpu_that_was_briefly_offline_spoils_the_sample(guest: &Guest) -> Result<String> {
    let scrape = guest.boot(1, 2, "busy=1000000 replug")?;
    let dropped = scrape.value("berth_cpi_dropped_samples_total", r#"reason="cpu_offline""#)?;
    ensure!(dropped == 1.0, "{dropped} samples were dropped for it");
    ensure!(scrape.of("berth_container_cpi", "busy").is_err(), "a partial sample was published");
    Ok("1 dropped".into())
}

fn software_events_open_and_give_no_cpi(guest: &Guest) -> Result<String> {
    let scrape = guest.boot(1, 2, "busy=1000000 software")?;
    scrape.value("berth_cpi_available", r#"reason="software_events""#)?;
    ensure!(
        scrape.0.lines().any(|line| line == "berth_cpi_open_descriptors 4"),
        "2 CPUs do not have 4 counters"
    );
    ensure!(scrape.of("berth_container_cpi", "busy").is_err(), "software events were published as CPI");
    Ok("4 descriptors".into())
}

fn is_near(value: f64, expected: f64) -> bool {
    (value / expected - 1.0).abs() <= 0.01
}

struct Guest<'a> {
    files: &'a Path,
    log: &'a Path,
}

impl Guest<'_> {
    /// Boots with `arguments` for the guest's program, and waits for it to power off.
    fn boot(&self, shift: u8, cpus: u8, arguments: &str) -> Result<Scrape> {
        let console = tethered("timeout")
            .args([
                "--foreground",
                "300",
                "qemu-system-aarch64",
                "-M",
                "virt",
                "-cpu",
                "cortex-a57",
                "-m",
                "512",
            ])
            .args(["-accel", "tcg", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"])
            // Without sleep, the guest's clock jumps over idle time.
            .args(["-icount", &format!("shift={shift},sleep=off"), "-smp", &cpus.to_string()])
            .args(["-kernel", "vmlinuz", "-initrd", "initrd.img"])
            .args(["-append", &format!("console=ttyAMA0 panic=-1 quiet -- {arguments}")])
            .current_dir(self.files)
            .run()?;
        fs::write(self.log, &console).with_context(|| format!("cannot write {}", self.log.display()))?;

        Ok(Scrape(console))
    }
}

/// The guest's console, which ends with its metrics.
struct Scrape(String);

impl Scrape {
    fn of(&self, name: &str, container: &str) -> Result<f64> {
        self.value(name, &format!("container={container:?}"))
    }

    fn value(&self, name: &str, label: &str) -> Result<f64> {
        let value = self.0.lines().find_map(|line| {
            let (labels, value) = line.strip_prefix(name)?.strip_prefix('{')?.split_once("} ")?;
            labels.split(',').any(|found| found == label).then_some(value)
        });
        let value = value.with_context(|| format!("there is no {name} with {label}"))?;
        value.trim().parse().with_context(|| format!("{name} is {value:?}"))
    }
}

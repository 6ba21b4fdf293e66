//! The kernel's own record of where perf events are opened, which `/proc` does not show.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_topology::{CpuId, CpuSet};

use crate::node::Node;

const TRACING: &str = "/sys/kernel/tracing";

/// Every new event passes this hook once it has its cgroup. The kernel looks the fields up in its BTF.
const PROBE: &str = "p:perf_opened security_perf_event_alloc \
                     on_cpu=event->cpu:s32 in_cgroup=event->cgrp->css.cgroup->kn->id:u64";

/// For each cgroup's id, which is the inode number of its folder, the CPUs that it was counted on.
pub(super) type Opened = BTreeMap<u64, CpuSet>;

/// A kprobe in the guest. It stays until the guest ends, and costs nothing while no event is opened.
pub(super) struct OpenLog<'a>(&'a Node);

impl<'a> OpenLog<'a> {
    /// Starts an empty log.
    pub(super) fn start(node: &'a Node) -> Result<Self> {
        let script = format!(
            "cd {TRACING} && {{ grep -q perf_opened kprobe_events || echo '{PROBE}' >>kprobe_events; }} \
             && echo >trace && echo 1 >events/kprobes/perf_opened/enable || {{ cat error_log >&2; exit 1; }}"
        );
        node.ssh(&script).context("cannot probe the guest's kernel for perf events")?;
        Ok(Self(node))
    }

    pub(super) fn read(&self) -> Result<Opened> {
        parse(&self.0.ssh(&format!("cat {TRACING}/trace"))?)
    }
}

fn parse(trace: &str) -> Result<Opened> {
    let mut opened = Opened::new();
    for line in trace.lines().filter(|line| line.contains("perf_opened:")) {
        let (cgroup, cpu) = parse_line(line).with_context(|| format!("the kernel traced {line:?}"))?;
        opened.entry(cgroup).or_default().insert(cpu);
    }
    Ok(opened)
}

fn parse_line(line: &str) -> Option<(u64, CpuId)> {
    let (cpu, cgroup) = line.split_once(" on_cpu=")?.1.split_once(" in_cgroup=")?;
    Some((cgroup.trim_end().parse().ok()?, CpuId(cpu.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_gathered_by_cgroup() {
        let prefix = "  berth-912  [004] .....  81.5: perf_opened: (security_perf_event_alloc+0x4/0x90)";
        let events = [(2, 70), (2, 70), (3, 70), (0, 81)];
        let lines = events.map(|(cpu, cgroup)| format!("{prefix} on_cpu={cpu} in_cgroup={cgroup}\n"));

        let opened = parse(&format!("# tracer: nop\n{}", lines.concat())).unwrap();

        assert_eq!(opened, Opened::from([(70, "2-3".parse().unwrap()), (81, "0".parse().unwrap())]));
    }
}

//! The hardware counters, which only CPI needs.

use std::path::Path;

use super::Finding;

pub(super) fn check(cgroup_root: &Path) -> Finding {
    let Err(error) = berth_cpi::try_counters(cgroup_root) else {
        return Finding::ok("cycles and instructions are counted, so CPI is available");
    };
    let fix = match error.reason() {
        "no_pmu" | "not_counting" => "In a virtual machine, turn on the virtual PMU.",
        "no_permission" => {
            "Grant CAP_PERFMON. On Debian and Ubuntu, also set kernel.perf_event_paranoid to 2. On CRI-O \
             before 1.35, set the chart's seccompProfile.type to Unconfined."
        }
        "no_perf_cgroup" => "Mount the perf_event controller on the node.",
        "no_descriptors" => "Raise the limit on open files.",
        _ => "See docs/cpi.md.",
    };
    Finding::warn(error.to_string(), &format!("{fix} Placement works without counters."))
}

//! Measurement and noisy neighbours, on a guest that has no PMU.
//!
//! Software events stand in for the hardware counters, and a rehearsal file for measured CPI.

mod counters;
mod neighbours;
mod open_log;
mod responses;
mod usage;

use super::{Settings, Suite, case};
use crate::cluster::Hardware;

/// The case with the dry runs reconfigures berth itself, so the one after it must name other settings.
pub(super) const SUITE: Suite = Suite {
    name: "cpi",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        case!(REPORT, usage::without_a_pmu_there_is_no_cpi_but_usage_throttling_and_pressure),
        case!(REPORT, responses::report_and_dry_runs_name_both_pods_and_change_nothing),
        case!(SOFTWARE, counters::counters_open_on_each_containers_cpus_and_close_with_its_pod),
        case!(THROTTLE, responses::throttle_is_lifted_after_a_crash_and_when_its_time_is_up),
        case!(EVICT, responses::eviction_honours_a_budget_and_completes_when_the_pod_is_gone),
    ],
};

const ALL: &str = "0-7";

/// The window fills the interval, so counters are open nearly all the time.
const CPI: &str = "cpi:\n  window: 3s\n  interval: 3s";
/// The same path in berth's container and in the guest.
const REHEARSAL_FILE: &str = "/var/lib/berth/rehearsal.jsonl";
const REHEARSE: &str = "  rehearsalFile: /var/lib/berth/rehearsal.jsonl";
const DRY_RUN: &str = "  dryRun: true";

const REPORT: Settings = Settings { berth: &[CPI, REHEARSE], kubelet: "", idle_pool: ALL };
const SOFTWARE: Settings = Settings { berth: &[CPI, "  counters: software"], ..REPORT };
/// The throttle lasts long enough for a slow harness to catch berth in the middle of it.
const THROTTLE: Settings =
    Settings { berth: &[CPI, REHEARSE, "  response: throttle", "  throttleFor: 15s"], ..REPORT };
const EVICT: Settings =
    Settings { berth: &[CPI, REHEARSE, "  response: evict", "  evictionInterval: 1s"], ..REPORT };

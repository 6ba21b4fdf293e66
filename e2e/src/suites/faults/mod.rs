//! What goes wrong on a node, while pinned pods run on it.
//!
//! Every case begins with the [`residents`] in their places, and ends by checking that they have not
//! moved and that no CPU is owned twice or leaked. A case that fails still undoes what it did to the guest.

pub(super) mod census;
mod changes;
pub(super) mod cpuset_poller;
mod daemon;
mod machine;
mod residents;
mod resize;
mod restarts;
mod shims;
mod storage;

use anyhow::{Result, ensure};

use super::{Case, Settings, Suite, case};
use crate::cgroups::{Cgroups, Driver, Version};
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::Workload;

/// A case that takes over the residents of the one before it.
macro_rules! fault {
    ($run:path) => {
        Case { inherits_pods: true, ..case!(PLAIN, $run) }
    };
}

pub(super) const SUITE: Suite = Suite {
    name: "faults",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        fault!(machine::systemd_reload_undoes_nothing),
        fault!(machine::cpusets_changed_by_hand_are_repaired),
        Case {
            needs: Some(Cgroups { version: Version::V2, driver: Driver::Systemd }),
            ..fault!(machine::repair_leaves_a_scope_to_the_runtime_that_is_creating_it)
        },
        fault!(storage::truncated_state_is_kept_aside_and_rebuilt),
        fault!(storage::garbled_state_is_kept_aside_and_rebuilt),
        fault!(storage::missing_state_is_rebuilt),
        fault!(storage::full_disk_holds_up_only_exclusive_pods),
        fault!(daemon::kill_during_a_burst_leaves_every_pod_placed),
        fault!(daemon::container_missed_while_frozen_is_placed_and_counted),
        fault!(daemon::rolling_upgrade_never_lifts_the_pool),
        fault!(changes::good_settings_apply_at_once_and_move_nothing),
        fault!(changes::bad_settings_leave_the_last_good_ones),
        fault!(resize::growing_and_shrinking_keep_the_container_and_its_cpus),
        fault!(resize::resized_container_stays_through_a_restart_of_the_runtime),
        fault!(resize::growth_that_does_not_fit_stays_in_progress),
        fault!(resize::pod_level_resources_are_admitted_and_not_pinned),
        fault!(machine::offline_cpu_returns_to_its_owner),
        fault!(restarts::force_deleted_pod_keeps_its_cpus_while_it_runs),
        fault!(restarts::kubelet_restart_moves_nothing),
        fault!(restarts::runtime_restart_moves_nothing),
        fault!(restarts::static_pod_is_pinned_while_the_api_server_is_down),
        fault!(restarts::reboot_gives_every_pod_its_cpus_again),
    ],
};

const ALL: &str = "0-7";
const RESERVE_CPU_0: &str = "reservedSystemCPUs: '0'";
const PLAIN: Settings = Settings { berth: &[RESERVE_CPU_0], kubelet: "", idle_pool: ALL };

/// Starts a pod of two CPUs, which must have these from its first command.
fn expect_newcomer_on(node: &Node, cpus: &str) -> Result<()> {
    Workload::create(node, &Pod::guaranteed("newcomer", "2"))?.started("main")?.pinned_to(cpus).map(drop)
}

/// Runs `cause`, and waits for a new warning with this reason on the object of this kind and name.
fn warns_after(
    node: &Node,
    reason: &str,
    (kind, name): (&str, &str),
    cause: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let selector = format!("--field-selector=reason={reason}");
    node.kubectl(&["delete", "events", &selector])?;
    cause()?;
    wait::until(&format!("{kind} {name} has a warning {reason}"), || {
        let events = &node.get(&["events", &selector])?["items"];
        let is_found = events.as_array().into_iter().flatten().any(|event| {
            let object = &event["involvedObject"];
            event["type"] == "Warning" && object["kind"] == kind && object["name"] == name
        });
        ensure!(is_found, "the events with that reason are {events}");
        Ok(())
    })
}

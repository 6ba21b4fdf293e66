//! An operator's day with the Helm chart: install, look, explain, upgrade, roll back and uninstall.
//!
//! The runner installs nothing here. Each case starts whatever it needs and does not find running.

mod doctor;
mod events;
mod helm;
mod metrics;
mod residents;
mod status;

use super::{Suite, case};
use crate::cluster::Hardware;

pub(super) const SUITE: Suite = Suite {
    name: "operations",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        case!(helm::install_pins_pods),
        case!(doctor::healthy_node_passes),
        case!(events::placement_is_recorded_on_the_pod),
        case!(events::refusal_explains_the_wait_without_a_flood),
        case!(events::repair_is_recorded_and_counted),
        case!(status::shows_who_holds_what_and_who_waits),
        case!(metrics::gauges_match_the_node),
        case!(metrics::promtool_accepts_a_scrape),
        case!(metrics::alerts_and_dashboard_name_real_metrics),
        case!(helm::new_settings_apply_without_a_restart),
        case!(helm::upgrade_and_rollback_move_nothing),
        case!(helm::pool_and_its_rollback_move_nothing),
        case!(helm::uninstall_lifts_the_pool_and_a_new_install_restores_it),
        case!(doctor::pod_finds_nri_off_before_berth_is_installed),
    ],
};

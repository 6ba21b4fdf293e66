//! What the running daemon says of itself. `status` is `None` if none answers.

use berth_managers::GateRules;

use super::{Finding, Host};
use crate::api::status::{Mode, Report};

const STRICT_IS_OFF: &str = "a reboot is not covered: strict mode is off, so pinned containers can start before berth; see docs/strict.md";

pub(super) fn check(status: Option<&Report>) -> Finding {
    match status {
        None => Finding::skip("no berth answers on this node"),
        Some(Report { released: true, .. }) => Finding::warn(
            "berth has released the node, and places nothing",
            "Delete berth's pod on this node to have it take the node again.",
        ),
        Some(Report { mode: Mode::Observe, version, .. }) => {
            Finding::ok(format!("berth {version} only observes"))
        }
        Some(Report { mode: Mode::Enforce, version, .. }) => Finding::ok(format!("berth {version} enforces")),
    }
}

/// The finding that takes the place of the settings' own, if the file has gone.
pub(super) fn missing_settings(status: Option<&Report>) -> Option<Finding> {
    let fix = "Create berth's ConfigMap again. For the defaults, give it an empty config.yaml.";
    let finding = Finding::warn("the settings file is missing, so the last good settings stay in force", fix);
    status?.settings_missing.then_some(finding)
}

pub(super) fn check_reboot(status: Option<&Report>, host: &Host) -> Finding {
    let Some(Report { strict, mode, .. }) = status else {
        let is_installed =
            host.nri_plugin_dir.as_ref().is_some_and(|dir| dir.join(GateRules::PLUGIN).exists());
        if is_installed && host.state_dir.join(GateRules::FILE).exists() {
            let fix = "Start berth. If it is gone for good, disarm the gate as docs/strict.md says.";
            return Finding::warn("strict mode's gate holds pinned containers, and no berth answers", fix);
        }
        return Finding::skip("a reboot is not known to be covered, since no berth answers");
    };
    let reboot = if strict.reboot_covered { "a reboot is covered" } else { "a reboot is not covered" };
    match (&strict.problem, mode) {
        (Some(problem), Mode::Observe) if strict.enabled => Finding::skip(format!("{reboot}: {problem}")),
        (Some(problem), _) => Finding::warn(format!("{reboot}: {problem}"), "See docs/strict.md."),
        (None, _) if strict.reboot_covered => Finding::ok(format!("{reboot} by strict mode")),
        (None, _) => Finding::skip(STRICT_IS_OFF),
    }
}

//! The settings file, against this machine.

use std::path::Path;

use super::Finding;
use crate::args::MachineArgs;
use crate::settings::{self, DEFAULT_CONFIG};

pub(super) fn check(config: Option<&Path>, machine: &MachineArgs) -> Finding {
    let Some(path) = settings::locate(config) else {
        return Finding::skip(format!("there is no {DEFAULT_CONFIG}, so the defaults apply"));
    };
    let machine = match machine.load() {
        Ok(machine) => machine,
        Err(error) => return Finding::fail(format!("{error:#}"), "Check the machine with `berth topology`."),
    };
    match settings::apply(Some(path), machine) {
        Ok(settings) if !settings.notes.is_empty() => Finding::warn(
            settings.notes.join("; "),
            "If that is not meant, correct the file; see docs/settings.md.",
        ),
        Ok(_) => Finding::ok(format!("{} fits this machine", path.display())),
        Err(error) => {
            Finding::fail(format!("{error:#}"), "Correct the file; docs/settings.md lists the keys.")
        }
    }
}

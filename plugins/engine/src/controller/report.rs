//! When to put out the node's report: soon after a change, once for a burst, and never the same twice in a row.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_managers::Report;

use super::{Controller, Host, Output};
use crate::Mode;

/// Also keeps the work out of the moment in which a reply goes out.
const REPORT_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Reporting {
    last: Option<Arc<Report>>,
    /// The version of the node that was last looked at, unless something else has changed since.
    version: Option<u64>,
    due_at: Option<Instant>,
}

impl Reporting {
    pub(super) fn outdate(&mut self) {
        self.version = None;
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due_at
    }
}

impl Controller {
    pub(super) fn report(&mut self, host: &impl Host) {
        let (Some(reporting), now) = (&mut self.reporting, host.now()) else { return };
        let version = Some(self.node.changes());
        if mem::replace(&mut reporting.version, version) != version {
            reporting.due_at.get_or_insert(now + REPORT_DELAY);
        }
        // Until the sweep, a pod that has gone stands in the way of its successor.
        reporting.due_at = reporting.due_at.map(|due| self.sweep_at.map_or(due, |sweep| sweep.max(due)));
        // A node that is out of touch falls silent, and the scheduler then stops judging it.
        let is_sure = self.node.knows_all_pods() || self.node.state().mode() == Mode::Observe;
        if reporting.due_at.take_if(|due| *due <= now).is_some() && is_sure {
            let report = self.node.planner().report(&host.free_hugepages());
            if reporting.last.as_deref() != Some(&report) {
                self.outputs.push(Output::Report(reporting.last.insert(Arc::new(report)).clone()));
            }
        }
    }
}

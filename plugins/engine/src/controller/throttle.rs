//! Imposing and undoing throttles. Each is in the state file before its quota is set.

use std::time::{Duration, Instant};

use berth_managers::{CgroupPath, MilliCpu};

use super::disk::TOO_SLOW;
use super::{Controller, Host, Output};
use crate::state::Version;
use crate::{Denied, Mode, Throttle};

const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// A throttle that is in the state, and waits for the disk.
#[derive(Debug)]
pub(super) struct Unsaved {
    throttle: Throttle,
    version: Version,
    timeout: Instant,
}

impl Unsaved {
    pub(super) fn timeout(&self) -> Instant {
        self.timeout
    }
}

impl Controller {
    pub(super) fn begin_throttle(
        &mut self,
        cgroup: CgroupPath,
        quota: MilliCpu,
        duration: Duration,
        host: &impl Host,
    ) {
        if self.node.state().throttles().iter().any(|throttle| throttle.cgroup == cgroup) {
            return self.outputs.push(Output::Throttled(Ok(false)));
        }
        let former = match host.bandwidth(&cgroup) {
            Ok(Some(former)) => former,
            Ok(None) => {
                return self
                    .outputs
                    .push(Output::Throttled(Err("it has ended, or has no CPU controller".into())));
            }
            Err(why) => return self.outputs.push(Output::Throttled(Err(why))),
        };
        let now = host.now();
        let throttle =
            Throttle { cgroup, former, imposed: former.limited_to(quota), until: Some(now + duration) };
        self.node.commit(self.node.state().with_throttle(throttle.clone()));
        self.upkeep_at = self.upkeep_at.min(now + duration);
        self.throttle =
            Some(Unsaved { throttle, version: self.node.state().version(), timeout: now + SAVE_TIMEOUT });
    }

    pub(super) fn impose_throttle(&mut self, host: &mut impl Host) {
        let Some(Unsaved { throttle, version, timeout }) = &self.throttle else { return };
        let state = self.node.state();
        let imposed = match self.writer.outcome(state, *version) {
            _ if state.mode() == Mode::Observe => Err("berth only observes".into()),
            _ if !state.throttles().contains(throttle) => {
                Err("the throttle ended before it was saved".into())
            }
            // A resize or a placement may have come during the save, and undoing the throttle would undo that.
            Some(Ok(())) if host.bandwidth(&throttle.cgroup) != Ok(Some(throttle.former)) => {
                Err("it has ended, or its quota has changed meanwhile".into())
            }
            Some(Ok(())) => host.set_bandwidth(&throttle.cgroup, throttle.imposed),
            Some(Err(why)) => Err(Denied::Unsaved(why).to_string()),
            None if *timeout <= host.now() => Err(Denied::Unsaved(TOO_SLOW.into()).to_string()),
            None => return,
        };
        if imposed.is_err() {
            self.node.commit(state.without_throttle(&throttle.cgroup));
        }
        self.throttle = None;
        self.outputs.push(Output::Throttled(imposed.map(|()| true)));
    }

    /// Ends the throttles that are over at `now`, or all of them. A throttle that cannot be undone is kept.
    pub(super) fn end_throttles(&mut self, now: Option<Instant>, host: &mut impl Host) {
        let is_over = |throttle: &&Throttle| throttle.until.zip(now).is_none_or(|(until, now)| until <= now);
        let over: Vec<Throttle> = self.node.state().throttles().iter().filter(is_over).cloned().collect();
        for throttle in over {
            match throttle.undo(host) {
                Ok(()) => {
                    self.node.commit(self.node.state().without_throttle(&throttle.cgroup));
                    self.outputs.push(Output::ThrottleEnded(throttle.cgroup));
                }
                Err(why) => self.outputs.push(Output::Warning(format!("{why}; the throttle stays for now"))),
            }
        }
        let ends = self.node.state().throttles().iter().filter_map(|throttle| throttle.until);
        self.upkeep_at = ends.filter(|&end| end > host.now()).fold(self.upkeep_at, Instant::min);
    }
}

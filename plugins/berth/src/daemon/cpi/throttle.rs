//! Imposing and undoing throttles, in the engine's task since each goes into the state file first.
//!
//! They are written to the cgroup and not through systemd. So systemd keeps the real quota, and whatever makes it
//! apply that again only ends a throttle early.

use std::time::{Duration, Instant};

use anyhow::Context;
use berth_cgroup::Hierarchy;
use berth_engine::Throttle;
use berth_managers::{CgroupPath, MilliCpu};
use tokio::sync::oneshot;
use tracing::{info, warn};

use crate::daemon::dispatch::Dispatcher;

pub(in crate::daemon) struct ThrottleAsk {
    pub(super) cgroup: CgroupPath,
    pub(super) quota: MilliCpu,
    pub(super) duration: Duration,
    /// Gets `false` if the container is throttled already.
    pub(super) reply: oneshot::Sender<anyhow::Result<bool>>,
}

impl Dispatcher {
    pub(in crate::daemon) fn throttle(
        &mut self,
        ThrottleAsk { cgroup, quota, duration, reply }: ThrottleAsk,
    ) {
        let mut impose = || {
            if self.engine.throttles().iter().any(|throttle| throttle.cgroup == cgroup) {
                return Ok(false);
            }
            let former =
                self.hierarchy.bandwidth(&cgroup)?.context("it has ended, or has no CPU controller")?;
            let imposed = former.limited_to(quota);
            let until = Some(Instant::now() + duration);
            self.engine.begin_throttle(Throttle { cgroup: cgroup.clone(), former, imposed, until })?;
            self.hierarchy
                .set_bandwidth(&cgroup, imposed)
                .inspect_err(|_| self.engine.end_throttle(&cgroup))?;
            Ok(true)
        };
        // Nobody waits if berth is stopping.
        let _ = reply.send(impose());
    }

    /// Ends the throttles that are over at `now`, or all of them. One that cannot be undone is kept for next time.
    pub(in crate::daemon) fn lift_throttles(&mut self, now: Option<Instant>) {
        let is_over = |throttle: &&Throttle| throttle.until.zip(now).is_none_or(|(until, now)| until <= now);
        let over: Vec<Throttle> = self.engine.throttles().iter().filter(is_over).cloned().collect();
        for throttle in over.iter().filter(|throttle| undo_throttle(&self.hierarchy, throttle)) {
            info!("the throttle on {} has ended", throttle.cgroup);
            self.engine.end_throttle(&throttle.cgroup);
            self.measuring.tally.response("throttle", "restored");
        }
    }
}

/// Puts the former quota back if berth's is still in force, and returns whether berth's is gone.
pub(in crate::daemon) fn undo_throttle(hierarchy: &Hierarchy, throttle: &Throttle) -> bool {
    let Throttle { cgroup, former, imposed, .. } = throttle;
    let undone = hierarchy.bandwidth(cgroup).and_then(|present| {
        if present == Some(*imposed) { hierarchy.set_bandwidth(cgroup, *former) } else { Ok(()) }
    });
    undone.map_err(|error| warn!("{:#}; the throttle stays for now", anyhow::Error::new(error))).is_ok()
}

//! Temporary quotas on noisy neighbours. Each is stored before it is imposed, so that no crash can make it last.

use std::time::Instant;

use berth_managers::{Bandwidth, CgroupPath};

use super::{Plan, State};

/// A quota that berth has imposed, or is about to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// The container's cgroup.
    pub cgroup: CgroupPath,
    /// What to put back.
    pub former: Bandwidth,
    /// What berth sets. Anything else found later is someone's newer wish, and stays.
    pub imposed: Bandwidth,
    /// When the throttle ends. A throttle from an earlier run has no time, and ends at once.
    pub until: Option<Instant>,
}

/// The CFS quotas of cgroups. An error is a sentence for the operator.
pub trait Quotas {
    /// `None` if the cgroup is gone or has no CPU controller.
    fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, String>;

    /// Sets a cgroup's quota.
    fn set_bandwidth(&mut self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), String>;
}

impl Throttle {
    /// Puts the former quota back, if berth's is still in force.
    pub fn undo(&self, quotas: &mut impl Quotas) -> Result<(), String> {
        if quotas.bandwidth(&self.cgroup)? == Some(self.imposed) {
            quotas.set_bandwidth(&self.cgroup, self.former)?;
        }
        Ok(())
    }
}

impl State {
    pub(crate) fn with_throttle(&self, throttle: Throttle) -> Plan {
        Plan {
            throttles: Some(self.throttles.iter().cloned().chain([throttle]).collect()),
            ..Plan::default()
        }
    }

    pub(crate) fn without_throttle(&self, cgroup: &CgroupPath) -> Plan {
        let others = self.throttles.iter().filter(|throttle| throttle.cgroup != *cgroup);
        Plan { throttles: Some(others.cloned().collect()), ..Plan::default() }
    }
}

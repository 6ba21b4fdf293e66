//! Telling systemd of a cpuset outside the pods', from a thread that may block.

use std::time::{Duration, Instant};

use berth_model::{CgroupPath, CgroupSettings, describe};
use berth_topology::CpuSet;
use tokio::runtime::{Builder, Runtime};

use super::systemd::{Outage, Systemd};
use crate::{Bus, names};

/// After a call that has failed, others fail at once for this long. So a silent systemd costs a batch one timeout.
const PAUSE: Duration = Duration::from_secs(1);

/// A client for systemd's units. It connects at its first call.
pub struct Units {
    systemd: Option<Systemd>,
    runtime: Option<Runtime>,
    failure: Option<(Instant, String)>,
}

/// Why systemd has not confirmed a change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnitError {
    /// For the operator.
    pub reason: String,
    /// Whether the call may take effect all the same.
    pub was_sent: bool,
}

impl UnitError {
    /// The fields, in their order.
    pub fn new(reason: String, was_sent: bool) -> Self {
        Self { reason, was_sent }
    }
}

impl Units {
    /// With [`Bus::None`], no cgroup is a unit.
    pub fn new(bus: Bus) -> Self {
        Self { systemd: Systemd::on(bus), runtime: None, failure: None }
    }

    /// Sets the `AllowedCPUs` of a cgroup's unit until the next boot, if it has one.
    pub fn allow_cpus(&mut self, cgroup: &CgroupPath, cpus: &CpuSet) -> Result<(), UnitError> {
        let Some((systemd, unit)) = self.systemd.as_mut().zip(names::unit(cgroup)) else { return Ok(()) };
        if let Some((_, why)) = self.failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            return Err(UnitError::new(why.clone(), false));
        }
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(
                Builder::new_current_thread()
                    .enable_all()
                    .build()
                    .map_err(|it| UnitError::new(it.to_string(), false))?,
            ),
        };
        // A refusal means that systemd does not manage the cgroup, and so will not change it either.
        let answer = runtime.block_on(systemd.set(unit, &CgroupSettings::on(cpus.clone())));
        answer.map(drop).map_err(|outage| {
            self.failure = Some((Instant::now(), describe(&outage)));
            UnitError::new(describe(&outage), matches!(outage, Outage::Call { .. } | Outage::Silent { .. }))
        })
    }
}

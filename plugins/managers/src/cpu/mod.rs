//! The CPU manager: which CPUs are reserved, shared and free, and which a container gets.

mod layout;
mod packed;

use berth_topology::{CpuSet, Machine};

use self::layout::Layout;
use crate::{ContainerSpec, CpuPolicy, PolicyError, Reservation};

#[derive(Debug)]
pub(crate) struct CpuManager {
    layout: Layout,
    online: CpuSet,
    reserved: CpuSet,
    pins: bool,
}

impl CpuManager {
    pub(crate) fn new(machine: &Machine, policy: &CpuPolicy) -> Result<Self, PolicyError> {
        let mut manager = Self {
            layout: Layout::new(machine),
            online: machine.cpus().clone(),
            reserved: CpuSet::new(),
            pins: false,
        };
        if let CpuPolicy::Static { reserved } = policy {
            manager.reserved = manager.reserve(reserved)?;
            manager.pins = true;
        }
        Ok(manager)
    }

    pub(crate) fn reserved(&self) -> &CpuSet {
        &self.reserved
    }

    /// The number of exclusive CPUs that a Guaranteed pod's container is due.
    pub(crate) fn demand(&self, container: &ContainerSpec) -> usize {
        container.cpu.whole().filter(|_| self.pins).map_or(0, usize::from)
    }

    /// The CPUs that can still be given out.
    pub(crate) fn free(&self, held: &CpuSet) -> CpuSet {
        &(&self.online - &self.reserved) - held
    }

    /// Where containers without exclusive CPUs run.
    pub(crate) fn shared_pool(&self, held: &CpuSet) -> CpuSet {
        let pool = &self.online - held;
        // Only changed settings or hardware can leave nothing, and an empty cpuset would mean "unchanged".
        if pool.is_empty() { self.online.clone() } else { pool }
    }

    /// Picks `count` of `candidates`, if there are enough.
    pub(crate) fn pick(&self, candidates: &CpuSet, count: usize) -> Option<CpuSet> {
        (count <= candidates.len()).then(|| packed::pick(&self.layout, candidates, count))
    }

    fn reserve(&self, reservation: &Reservation) -> Result<CpuSet, PolicyError> {
        let reserved = match reservation {
            &Reservation::Count(reserved) => self
                .pick(&self.online, reserved)
                .ok_or(PolicyError::TooManyReserved { reserved, online: self.online.len() })?,
            Reservation::List(cpus) if cpus.is_subset(&self.online) => cpus.clone(),
            Reservation::List(cpus) => {
                return Err(PolicyError::ReservedOffline {
                    missing: cpus - &self.online,
                    online: self.online.clone(),
                });
            }
        };
        if reserved.is_empty() { Err(PolicyError::NothingReserved) } else { Ok(reserved) }
    }
}

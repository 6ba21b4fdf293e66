//! Settings that were good, on a machine that has changed under them.

use berth_topology::{Bytes, Machine};

use crate::cpu::CpuManager;
use crate::memory::MemoryManager;
use crate::{Allocator, CpuOption, CpuPolicy, MemoryPolicy, Policy, PolicyError, Reservation};

impl Allocator {
    /// Like [`Self::new`], but bends `policy` as little as `machine` demands, with a sentence for each change.
    /// It fails only for a policy that no machine could serve.
    pub fn adapted(machine: Machine, policy: &Policy) -> Result<(Self, Vec<String>), PolicyError> {
        let (mut policy, mut notes) = (policy.clone(), Vec::new());
        while let Err(error) = check(&machine, &policy) {
            notes.push(bend(&mut policy, &error).ok_or(error)?);
        }
        Ok((Self::new(machine, &policy)?, notes))
    }
}

fn check(machine: &Machine, policy: &Policy) -> Result<(), PolicyError> {
    CpuManager::new(machine, policy)?;
    MemoryManager::new(machine, &policy.memory).map(drop)
}

/// Removes the cause of `error` and says how, unless the machine has no part in it.
fn bend(policy: &mut Policy, error: &PolicyError) -> Option<String> {
    Some(match (error, &mut policy.cpu, &mut policy.memory) {
        (
            &PolicyError::TooManyReserved { reserved: asked, online },
            CpuPolicy::Static { reserved, .. },
            _,
        ) => {
            *reserved = Reservation::Count(online);
            format!(
                "the settings reserve {asked} CPUs, more than are online, so the number is cut to {online}"
            )
        }
        (PolicyError::ReservedOffline { missing, .. }, CpuPolicy::Static { reserved, .. }, _) => {
            let outcome = match reserved {
                Reservation::List(cpus) if cpus != missing => {
                    *cpus -= missing;
                    format!("only CPUs {cpus} are reserved")
                }
                _ => {
                    *reserved = Reservation::Count(1);
                    "one other CPU is reserved".to_owned()
                }
            };
            format!("reservedSystemCPUs names CPUs {missing}, which are not online, so {outcome}")
        }
        (PolicyError::NoSharedPool, CpuPolicy::Static { options, .. }, _) => {
            options.remove(&CpuOption::StrictReservation);
            "every online CPU is reserved, so strict-cpu-reservation is off".to_owned()
        }
        (PolicyError::MoreSocketsThanNodes { .. }, CpuPolicy::Static { options, .. }, _) => {
            options.remove(&CpuOption::AlignBySocket);
            "the machine has more sockets than NUMA nodes, so align-by-socket is off".to_owned()
        }
        (PolicyError::NoMemory, _, memory) => {
            *memory = MemoryPolicy::None;
            "no NUMA node is known to have memory for pods, so memoryManagerPolicy is None".to_owned()
        }
        (PolicyError::ReservedOnUnknownNode(absent), _, MemoryPolicy::Static { reserved }) => {
            reserved.retain(|(node, _), _| node != absent);
            format!(
                "NUMA node {absent} is absent or has no memory for pods, so its reservedMemory is ignored"
            )
        }
        (&PolicyError::TooMuchReserved { node, kind, present, .. }, _, MemoryPolicy::Static { reserved }) => {
            let (asked, present) = (Bytes(reserved.insert((node, kind), present)?), Bytes(present));
            format!(
                "reservedMemory keeps {asked} of {kind} on NUMA node {node}, more than it has, so the amount is \
                 cut to {present}"
            )
        }
        _ => return None,
    })
}

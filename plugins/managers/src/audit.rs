//! Checks a ledger against the promises, one CPU at a time and without the allocator's help.

use std::collections::BTreeMap;

use berth_topology::{CpuId, CpuSet, Machine};

use crate::{Grant, Ledger, PodUid, Role};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// Two containers that can run at once hold one CPU.
    #[error("CPU {0} is held twice, by pods {1} and {2}")]
    HeldTwice(CpuId, PodUid, PodUid),
    /// A pod holds a CPU that is not online.
    #[error("pod {1} holds CPU {0}, which is not online")]
    Offline(CpuId, PodUid),
    /// A pod holds a reserved CPU.
    #[error("pod {1} holds CPU {0}, which is reserved")]
    Reserved(CpuId, PodUid),
    /// Shared containers have nowhere to run.
    #[error("every CPU is held, so there is no shared pool")]
    NoSharedPool,
    /// The ledger's running totals differ from its allocations.
    #[error("the ledger counts CPUs {0} as held, but its allocations hold {1}")]
    Miscounted(CpuSet, CpuSet),
}

/// Lists what is wrong with `ledger` on `machine`.
///
/// The allocator never causes a violation. A change of settings or hardware can, under a running container.
pub fn audit(machine: &Machine, reserved: &CpuSet, ledger: &Ledger) -> Vec<Violation> {
    let mut holders: BTreeMap<CpuId, Vec<(&PodUid, &Grant)>> = BTreeMap::new();
    for (pod, allocation) in ledger.iter() {
        for grant in &allocation.grants {
            grant.cpus.iter().for_each(|cpu| holders.entry(cpu).or_default().push((pod, grant)));
        }
    }

    let mut violations = Vec::new();
    for (&cpu, holders) in &holders {
        for (index, &(pod, grant)) in holders.iter().enumerate() {
            if !machine.cpus().contains(cpu) {
                violations.push(Violation::Offline(cpu, pod.clone()));
            }
            if reserved.contains(cpu) {
                violations.push(Violation::Reserved(cpu, pod.clone()));
            }
            for &(other_pod, other) in &holders[..index] {
                let take_turns = pod == other_pod && (grant.role == Role::Init || other.role == Role::Init);
                if !take_turns {
                    violations.push(Violation::HeldTwice(cpu, other_pod.clone(), pod.clone()));
                }
            }
        }
    }
    if machine.cpus().iter().all(|cpu| holders.contains_key(&cpu)) {
        violations.push(Violation::NoSharedPool);
    }
    let held: CpuSet = holders.keys().copied().collect();
    if held != *ledger.exclusive_cpus() {
        violations.push(Violation::Miscounted(ledger.exclusive_cpus().clone(), held));
    }
    violations
}

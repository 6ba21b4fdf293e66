//! Admission: decides what a pod gets, and changes nothing.

use berth_topology::{CpuSet, Machine};

use crate::cpu::CpuManager;
use crate::{
    Allocation, ContainerSpec, Grant, Ledger, PodSpec, PodUid, Policy, PolicyError, Reason, Refusal, Role,
};

/// A policy applied to one machine.
#[derive(Debug)]
pub struct Allocator {
    machine: Machine,
    cpu: CpuManager,
}

impl Allocator {
    /// Checks `policy` against `machine` and works out the reserved CPUs.
    pub fn new(machine: Machine, policy: &Policy) -> Result<Self, PolicyError> {
        Ok(Self { cpu: CpuManager::new(&machine, &policy.cpu)?, machine })
    }

    /// The machine that pods are placed on.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The CPUs that are never given out.
    pub fn reserved_cpus(&self) -> &CpuSet {
        self.cpu.reserved()
    }

    /// Where containers without exclusive CPUs run. It is never empty.
    pub fn shared_pool(&self, ledger: &Ledger) -> CpuSet {
        self.cpu.shared_pool(ledger.exclusive_cpus())
    }

    /// Whether this container of a Guaranteed pod is due a grant.
    pub fn pins(&self, container: &ContainerSpec) -> bool {
        self.cpu.demand(container) > 0
    }

    /// Places all of a new pod's containers, or none.
    pub fn admit(&self, ledger: &Ledger, pod: &PodSpec) -> Result<Allocation, Refusal> {
        let containers = if pod.is_pinnable() { pod.containers.as_slice() } else { &[] };
        self.extend(ledger, &pod.uid, Allocation::default(), containers)
    }

    /// Adds grants to `kept` for those of a Guaranteed pod's `containers` that have none.
    ///
    /// Whatever else `ledger` has for the pod counts as free.
    pub fn extend(
        &self,
        ledger: &Ledger,
        pod: &PodUid,
        mut kept: Allocation,
        containers: &[ContainerSpec],
    ) -> Result<Allocation, Refusal> {
        let mut usage = ledger.usage_with(pod, &kept);
        for container in containers {
            if !self.pins(container) || kept.grant(&container.name).is_some() {
                continue;
            }
            let candidates = &self.cpu.free(&usage.cpus) | &kept.reusable_cpus();
            let count = self.cpu.demand(container);
            let cpus =
                self.cpu.pick(&candidates, count).ok_or_else(|| self.shortage(container, &candidates))?;
            let grant = Grant { container: container.name.clone(), role: container.role, cpus };
            usage.add_grant(&grant);
            kept.grants.push(grant);
        }
        Ok(kept)
    }

    /// A grant for an init container that runs again after its pod gave back its CPUs: from `idle`, which the
    /// pod holds and is not using, and then from free CPUs. `None` means that it runs shared.
    pub fn lend(&self, ledger: &Ledger, idle: &CpuSet, container: &ContainerSpec) -> Option<Grant> {
        let count = self.cpu.demand(container);
        let own = self.cpu.pick(idle, count.min(idle.len()))?;
        let more = self.cpu.pick(&self.cpu.free(ledger.exclusive_cpus()), count - own.len())?;
        (count > 0).then(|| Grant { container: container.name.clone(), role: Role::Init, cpus: &own | &more })
    }

    /// A grant for a container found running on `cpus`, if those can be its own. They may be reserved or badly
    /// aligned: running work stays where it is.
    pub fn adopt(&self, ledger: &Ledger, container: &ContainerSpec, cpus: &CpuSet) -> Option<Grant> {
        let unheld = self.machine.cpus() - ledger.exclusive_cpus();
        let fits = container.cpu.whole().is_some_and(|count| count.get() == cpus.len());
        (fits && cpus.is_subset(&unheld) && *cpus != unheld).then(|| Grant {
            container: container.name.clone(),
            role: container.role,
            cpus: cpus.clone(),
        })
    }

    fn shortage(&self, container: &ContainerSpec, candidates: &CpuSet) -> Refusal {
        let (requested, available) = (self.cpu.demand(container), candidates.len());
        Refusal {
            reason: Reason::UnexpectedAdmission,
            message: format!(
                "container {}: not enough cpus available to satisfy request: requested={requested}, \
                 available={available}. Free {} more, or ask for fewer",
                container.name,
                requested - available,
            ),
        }
    }
}

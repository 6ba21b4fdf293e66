//! A new size for a running container, which stays where it is.

use std::cmp::Ordering;

use berth_topology::{CpuSet, NodeSet};

use crate::admission::{Admission, Demand};
use crate::cpu::{Grain, Home};
use crate::explain::{Failure, Problem, Subject};
use crate::{
    Allocation, Allocator, ContainerSpec, Grant, Ledger, PodClasses, PodDevices, PodUid, Refusal, Request,
    Role, Scope, TopologyPolicy,
};

impl Allocator {
    /// What the pod holds once its running `container` has the size that it states.
    ///
    /// The container keeps all of its CPUs or a subset, and its memory nodes. If it is bound to none it stays so.
    /// Offline CPUs count towards its size, since they may come back.
    pub fn resize(
        &self,
        ledger: &Ledger,
        pod: &PodUid,
        container: &ContainerSpec,
        devices: Option<&PodDevices>,
    ) -> Result<Allocation, Refusal> {
        let mut allocation = ledger.get(pod).cloned().unwrap_or_default();
        let grant = allocation.grant(&container.name).cloned().unwrap_or_else(|| Grant {
            container: container.name.clone(),
            role: container.role,
            cpus: CpuSet::new(),
            mems: NodeSet::new(),
            charges: Vec::new(),
        });
        let mut demand = Demand { cpus: self.cpus_due(&grant, container.cpu), ..Demand::default() };
        if grant.has_own_charges() {
            demand.memory.clone_from(&container.memory);
        }

        // An init container may be running beside this one, so what it holds is not on offer.
        let mut kept = allocation.clone();
        kept.grants.iter_mut().for_each(|grant| grant.role = Role::Sidecar);
        let request = Request { kept, devices, ..Request::new(pod, &[]) };
        let allocators = self.for_pod(PodClasses::NONE);
        let admission = Admission::new(&allocators, ledger, &request, Grain::Cores);
        let resize = Resize { pod: &allocation, grant: &grant, demand: &demand };
        let resized = resize.run(&admission).map_err(|problem| {
            let subject = Subject::Container(&container.name);
            let failure = Failure { subject, demand: demand.clone(), problem };
            admission.refuse(&failure, resize.run(&admission.alone()).is_ok())
        })?;

        match allocation.grants.iter_mut().find(|grant| grant.container == container.name) {
            Some(grant) => *grant = resized,
            None => allocation.grants.push(resized),
        }
        allocation.grants.retain(|grant| !grant.is_empty());
        Ok(allocation)
    }
}

/// One of a pod's grants, and the size that it is to have.
struct Resize<'a> {
    pod: &'a Allocation,
    grant: &'a Grant,
    demand: &'a Demand,
}

impl Resize<'_> {
    fn run(&self, admission: &Admission<'_>) -> Result<Grant, Problem> {
        let Allocator { machine, cpu, memory, .. } = admission.allocator;
        let (own, count) = (&self.grant.cpus, self.demand.cpus);
        let cpus = match count.cmp(&own.len()) {
            Ordering::Equal => own.clone(),
            _ if !count.is_multiple_of(cpu.granule()) => return Err(Problem::PartOfCore),
            Ordering::Less => {
                cpu.shrink(machine, own, count, &self.home(admission)).ok_or(Problem::SplitsOwnCore)?
            }
            Ordering::Greater => self.grow(admission)?,
        };
        let charges = memory
            .recharge(&admission.usage, self.grant, &self.demand.memory)
            .ok_or_else(|| Problem::MemoryStays(self.grant.mems.clone()))?;
        Ok(Grant { cpus, charges, ..self.grant.clone() })
    }

    fn grow(&self, admission: &Admission<'_>) -> Result<CpuSet, Problem> {
        let Allocator { machine, cpu, .. } = admission.allocator;
        let (own, count, held) = (&self.grant.cpus, self.demand.cpus, &admission.usage.cpus);
        let (free, home) = (cpu.on_offer(held), self.home(admission));
        let grow = |within: &CpuSet| cpu.grow(machine, own, count, &(&free & within), &home);

        let anywhere = grow(machine.cpus())
            .ok_or_else(|| admission.too_few(own.len() + cpu.usable(free.clone(), admission.grain).len()))?;
        let cpus = match self.bounds(admission, &home, &free) {
            None => anywhere,
            Some(choices) => choices
                .iter()
                .find_map(|nodes| grow(&cpu.around(machine, nodes)))
                .ok_or_else(|| Problem::CpusStay(&home.cpus | &home.memory))?,
        };
        if cpu.empties_pool(&(held | &cpus)) { Err(Problem::LastCpu) } else { Ok(cpus) }
    }

    /// The sets of nodes that the topology policy lets the CPUs lie on, best first, if it sets a limit.
    fn bounds(&self, admission: &Admission<'_>, home: &Home, free: &CpuSet) -> Option<[NodeSet; 2]> {
        let Allocator { machine, cpu, memory, policy, .. } = admission.allocator;
        let more = self.demand.cpus - self.grant.cpus.len();
        let total = match policy.scope {
            Scope::Container => self.demand.cpus,
            Scope::Pod => (&self.pod.cpus() - &self.pod.reusable_cpus()).len() + more,
        };
        let width = match policy.topology {
            TopologyPolicy::None | TopologyPolicy::BestEffort => return None,
            TopologyPolicy::Restricted => cpu.width(total).max(home.memory.len()),
            TopologyPolicy::SingleNode => 1,
        };
        // Memory and devices cannot follow the CPUs to another node.
        let is_aligned = |node| {
            if home.memory.is_empty() {
                home.devices.is_empty() || home.devices.contains(node)
            } else {
                memory.with_memory(machine, &[node].into_iter().collect()).is_subset(&home.memory)
            }
        };
        let mut others = home.nearest(machine, &cpu.usable(free.clone(), admission.grain), more);
        others.retain(|node| !home.cpus.contains(node.id) && is_aligned(node.id));
        let mut roomiest = others.clone();
        roomiest.sort_by_key(|node| more.saturating_sub(node.cpus.overlap(free)));
        let spare = width.saturating_sub(home.cpus.len());
        Some(
            [others, roomiest]
                .map(|order| order.iter().take(spare).map(|node| node.id).chain(home.cpus.iter()).collect()),
        )
    }

    /// Where the container is, or under pod scope its pod.
    fn home(&self, admission: &Admission<'_>) -> Home {
        let Allocator { machine, policy, merger, .. } = admission.allocator;
        let (subject, grants) = match policy.scope {
            Scope::Container => (Subject::Container(&self.grant.container), std::slice::from_ref(self.grant)),
            Scope::Pod => (Subject::Pod, self.pod.grants.as_slice()),
        };
        let devices = admission.devices(subject);
        Home {
            cpus: machine.nodes_of(&grants.iter().map(|grant| &grant.cpus).collect()),
            memory: grants.iter().map(|grant| &grant.mems).collect(),
            devices: merger.nodes() & &devices.values().flatten().map(|device| &device.nodes).collect(),
        }
    }
}

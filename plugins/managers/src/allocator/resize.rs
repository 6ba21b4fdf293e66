//! A new size for a running container, which stays where it is.

use std::cmp::Ordering;

use berth_topology::{CpuSet, NodeSet};

use crate::admission::{Admission, Demand};
use crate::cpu::{Grain, Home};
use crate::explain::{Failure, Problem, Subject};
use crate::remedy::Remedy;
use crate::{
    Allocation, Allocator, ContainerSpec, Grant, Ledger, MemoryKind, MilliCpu, PodClasses, PodDevices,
    PodUid, Refusal, Request, Role, Scope, TopologyPolicy,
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
        if grant.role == Role::Init {
            let lent = lend_to_init(&mut kept, &grant);
            let asked = container.memory.get(&MemoryKind::Ordinary).filter(|_| !grant.mems.is_empty());
            let own = |asked: &u64| asked.saturating_sub(lent).max(grant.bytes(MemoryKind::Ordinary));
            demand.memory.extend(asked.map(|asked| (MemoryKind::Ordinary, own(asked))));
        }
        kept.grants.iter_mut().for_each(|grant| grant.role = Role::Sidecar);
        let request = Request { kept, devices, ..Request::new(pod, &[]) };
        let allocators = self.for_pod(PodClasses::NONE);
        let admission = Admission::new(&allocators, ledger, &request, Grain::Cores);
        let resize = Resize { pod: &allocation, grant: &grant, demand: &demand };
        let resized = resize.run(&admission).map_err(|problem| {
            let subject = Subject::Container(&container.name);
            let failure = Failure { subject, demand: demand.clone(), problem };
            let works = |remedy| resize.works(remedy, &admission, ledger, container);
            admission.refuse(&failure, resize.run(&admission.alone()).is_ok(), &works)
        })?;

        match allocation.grants.iter_mut().find(|grant| grant.container == container.name) {
            Some(grant) => *grant = resized,
            None => allocation.grants.push(resized),
        }
        allocation.grants.retain(|grant| !grant.is_empty());
        Ok(allocation)
    }
}

/// Only earlier sidecars run beside an init container. Frees the CPUs of all others, and returns the memory that they
/// hold on its nodes.
fn lend_to_init(pod: &mut Allocation, init: &Grant) -> u64 {
    let (mut is_earlier, mut bytes) = (true, 0u64);
    for other in &mut pod.grants {
        if other.container == init.container {
            is_earlier = false;
        } else if !(is_earlier && other.role == Role::Sidecar) {
            other.cpus = CpuSet::new();
            if other.mems == init.mems {
                bytes = bytes.saturating_add(other.bytes(MemoryKind::Ordinary));
            }
        }
    }
    bytes
}

/// A container that asks for what this grant holds.
fn spec_of(grant: &Grant) -> ContainerSpec {
    ContainerSpec {
        name: grant.container.clone(),
        role: grant.role,
        cpu: MilliCpu(grant.cpus.len() as u64 * 1000),
        memory: grant.charges.iter().map(|charge| (charge.kind, grant.bytes(charge.kind))).collect(),
        devices: Default::default(),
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

    fn works(
        &self,
        remedy: Remedy,
        admission: &Admission<'_>,
        ledger: &Ledger,
        container: &ContainerSpec,
    ) -> bool {
        let Admission { allocator, request, .. } = *admission;
        let mut container = container.clone();
        match remedy {
            // The size that it has is less.
            Remedy::Less => self.demand.cpus >= self.grant.cpus.len(),
            Remedy::Anew => {
                let spec = |grant: &Grant| match grant.container == container.name {
                    true => container.clone(),
                    false => spec_of(grant),
                };
                let mut containers: Vec<ContainerSpec> = self.pod.grants.iter().map(spec).collect();
                containers.extend(self.pod.grant(&container.name).is_none().then(|| container.clone()));
                let anew = Request { devices: request.devices, ..Request::new(request.pod, &containers) };
                admission.allocators.trial(ledger, &anew).is_ok()
            }
            _ => {
                remedy.resize(&mut container, Subject::Container(&self.grant.container), allocator);
                let demand =
                    Demand { cpus: allocator.cpus_due(self.grant, container.cpu), ..self.demand.clone() };
                let changed = admission.allocators.relaxed(|class| remedy.class(class));
                let allocators = changed.as_ref().unwrap_or(admission.allocators);
                Resize { demand: &demand, ..*self }
                    .run(&Admission::new(allocators, ledger, request, Grain::Cores))
                    .is_ok()
            }
        }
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
        if cpu.empties_pool(&(&(held | &cpus) | &self.pod.cpus())) { Err(Problem::LastCpu) } else { Ok(cpus) }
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

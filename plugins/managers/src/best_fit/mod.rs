//! `placement: best-fit`: where a container's CPUs and memory go.
//!
//! The kubelet wants every resource on one and the same set of NUMA nodes. Here each resource takes as few nodes as it
//! needs, and the sets nest: what needs fewer lies within what needs more. One node, the seed, is in all of them, and
//! `rank` says which seeds to try first.

mod nest;
mod rank;

use std::cmp::Reverse;

use berth_topology::{CpuSet, Hints, Need, NodeId, NodeSet, NumaNode, PerNode};
use itertools::Itertools;

use crate::admission::{Admission, Demand};
use crate::explain::{Problem, Subject};
use crate::memory::{Claim, Shortage};
use crate::{
    Allocator, ContainerName, CpuOption, Device, Devices, ResourceName, Role, TopologyPolicy, device,
};

/// Where CPUs and memory are to come from. An empty set leaves that open.
#[derive(Clone, Debug, Default)]
pub(crate) struct Aim {
    cpus: NodeSet,
    pub(crate) memory: NodeSet,
    /// The widest of the nested sets.
    all: NodeSet,
}

/// One resource, with the number of nodes that it is to have as the width of its hints.
#[derive(Clone)]
struct Want {
    part: Part,
    hints: Hints,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Devices,
    Cpus,
    Memory,
}

/// What is being aimed.
struct Task<'a> {
    subject: Subject<'a>,
    demand: &'a Demand,
    devices: &'a Devices,
}

impl Task<'_> {
    /// Whether its memory fits nowhere as a whole. That of single containers might, far from their CPUs.
    fn lacks_memory(&self, wants: &[Want]) -> bool {
        !self.demand.memory.is_empty() && wants.iter().all(|want| want.part != Part::Memory)
    }
}

impl Admission<'_> {
    pub(crate) fn aim(&self, subject: Subject<'_>, demand: &Demand) -> Result<Aim, Problem> {
        let (devices, topology) = (self.devices(subject), self.allocator.policy.topology);
        // An init container goes where the next container will, and can then pass on what it holds.
        if let Some(ahead) = self.with_heir(subject, demand) {
            let task =
                Task { subject, demand: &ahead, devices: self.heirs_devices(subject).unwrap_or(&devices) };
            if let Some(aim) = self.as_if_idle(&task) {
                return Ok(aim);
            }
        }
        let task = Task { subject, demand, devices: &devices };
        if let Some(aim) = self.as_if_idle(&task) {
            return Ok(aim);
        }
        if !topology.is_strict() {
            return Ok(self.as_near_as_can_be(&task));
        }
        if task.lacks_memory(&self.wants(&task)) {
            return Err(Problem::Memory(Shortage::NoRoom));
        }
        let (idle, alone) = (self.alone(), Task { devices: &Devices::new(), ..task });
        if !devices.is_empty() && idle.as_if_idle(&task).is_none() && idle.as_if_idle(&alone).is_some() {
            return Err(Problem::DevicesApart);
        }
        let wants = self.wants(&alone);
        let width = |part| wants.iter().find(|want| want.part == part).map(|want| want.hints.width);
        Err(Problem::Unaligned { cpu_width: width(Part::Cpus), memory_width: width(Part::Memory) })
    }

    /// In pod scope, for one container: the part of its pod's nodes that its own devices are on, if that has room.
    pub(crate) fn beside_own_devices(&self, subject: Subject<'_>, demand: &Demand, pod: Aim) -> Aim {
        let devices = self.devices(subject);
        if devices.is_empty() || pod.all.len() < 2 {
            return pod;
        }
        // Memory on one node of a group would leave the group to no other container.
        let (mut demand, is_grouped) = (demand.clone(), pod.memory.len() > 1);
        demand.memory.retain(|_, _| !is_grouped);
        match self.as_if_idle(&Task { subject, demand: &demand, devices: &devices }) {
            Some(own) if own.all.is_subset(&pod.all) && is_grouped => Aim { memory: pod.memory, ..own },
            Some(own) if own.all.is_subset(&pod.all) => own,
            _ => pod,
        }
    }

    /// Takes as many CPUs as there are on the aim's nodes, beside most of the container's devices, and the rest nearby.
    pub(crate) fn take_as_aimed(
        &self,
        container: &ContainerName,
        candidates: &CpuSet,
        count: usize,
        aim: &Aim,
    ) -> Option<CpuSet> {
        let Allocator { machine, cpu, .. } = self.allocator;
        let votes = votes(&self.devices(Subject::Container(container)));
        let nodes = aim.cpus.iter().filter_map(|node| machine.node(node)).collect_vec();
        let near = candidates & &nodes.iter().map(|node| &node.cpus).collect();
        let share = count.min(near.len());

        let beside_devices = nodes.iter().copied().filter(|node| votes[node.id] > 0);
        let beside_devices = beside_devices.sorted_by_key(|node| Reverse(votes[node.id])).collect_vec();
        let is_spread = cpu.has(CpuOption::DistributeAcrossNodes) && beside_devices.len() > 1;
        let spread = is_spread.then(|| cpu.deal(&beside_devices, &near, share)).flatten();
        let first = spread.or_else(|| cpu.gather(machine, &near, share, |node| Reverse(votes[node.id])))?;
        if first.len() == count {
            return Some(first);
        }
        let distance = |node: &NumaNode| self.distance(&aim.cpus, node.id);
        Some(&first | &cpu.gather(machine, &(candidates - &first), count - first.len(), distance)?)
    }

    /// For memory that has no aim: as few nodes as have it, and of those the nearest to `cpus`.
    pub(crate) fn memory_beside(&self, claim: &Claim<'_>, cpus: &CpuSet) -> NodeSet {
        let Allocator { machine, memory, .. } = self.allocator;
        let (hints, home) = (memory.hints(claim), machine.nodes_of(cpus));
        let local = memory.with_memory(machine, &home);
        let singles = memory.nodes().iter().filter(|&node| hints.accepts(&only(node)));
        let single =
            singles.min_by_key(|&node| (!local.contains(node), self.distance(&home, node))).map(only);
        let several = || {
            [&local, &NodeSet::new()]
                .into_iter()
                .filter_map(|it| hints.narrowest(it))
                .min_by_key(NodeSet::len)
        };
        single.or_else(several).unwrap_or_default()
    }

    /// The best of the single nodes that have all of `lists`.
    pub(crate) fn best_single(
        &self,
        subject: Subject<'_>,
        demand: &Demand,
        lists: &[&Hints],
        has_devices: bool,
    ) -> Option<NodeSet> {
        let able = self.allocator.merger.nodes().iter();
        let able = able.filter(|&node| lists.iter().all(|hints| hints.accepts(&only(node))));
        let ranking = self.ranking(subject, demand, PerNode::default(), false, has_devices);
        able.min_by_key(|&node| ranking.of(node)).map(only)
    }

    /// Each resource on no more nodes than it would take on an idle machine.
    fn as_if_idle(&self, task: &Task<'_>) -> Option<Aim> {
        let (mut wants, topology) = (self.wants(task), self.allocator.policy.topology);
        let is_too_wide = match topology {
            TopologyPolicy::SingleNode => wants.iter().any(|want| want.hints.width > 1),
            TopologyPolicy::Restricted => {
                task.devices.iter().any(|(name, held)| self.are_scattered(name, held))
            }
            _ => false,
        };
        if is_too_wide || (topology.is_strict() && task.lacks_memory(&wants)) {
            return None;
        }
        let of_devices =
            wants.iter().filter(|want| want.part == Part::Devices).map(|want| want.hints.width).max();
        if self.allocator.cpu.has(CpuOption::DistributeAcrossNodes) && task.demand.cpus > 0 {
            // Memory goes with the CPUs if it can, since they all use it.
            let mut widened = wants.clone();
            widened
                .iter_mut()
                .for_each(|want| want.hints.width = want.hints.width.max(of_devices.unwrap_or(0)));
            let is_narrow_device = |(want, wide): (&Want, &Want)| {
                want.part == Part::Devices && want.hints.width < wide.hints.width
            };
            if of_devices > Some(1)
                && !wants.iter().zip(&widened).any(is_narrow_device)
                && let Some(aim) = self.search(task, widened)
            {
                return Some(aim);
            }
            let cpus = wants.iter_mut().filter(|want| want.part == Part::Cpus);
            cpus.for_each(|want| want.hints.width = want.hints.width.max(of_devices.unwrap_or(0)));
        }
        self.search(task, wants)
    }

    /// Each resource on as few nodes as it can have now. Memory gives way first, and the devices never do.
    fn as_near_as_can_be(&self, task: &Task<'_>) -> Aim {
        let mut wants = self.wants(task);
        for Want { hints, .. } in &mut wants {
            hints.width = hints.narrowest(&NodeSet::new()).map_or(hints.width, |nodes| nodes.len());
        }
        let near: NodeSet = task.devices.values().flatten().map(|device| &device.nodes).collect();
        let beside_devices =
            Aim { cpus: &near & self.allocator.merger.nodes(), memory: NodeSet::new(), all: near };
        if self.allocator.cpu.has(CpuOption::DistributeAcrossNodes) && beside_devices.cpus.len() > 1 {
            return beside_devices;
        }
        let without_memory = wants.iter().filter(|want| want.part != Part::Memory).cloned().collect();
        self.search(task, wants).or_else(|| self.search(task, without_memory)).unwrap_or(beside_devices)
    }

    fn wants(&self, task: &Task<'_>) -> Vec<Want> {
        let Allocator { machine, memory, merger, .. } = self.allocator;
        let (mut offer, nodes) = (self.offer(task.subject, task.demand, true), merger.nodes());
        if let Some(hints) =
            offer.memory.as_mut().filter(|_| task.demand.cpus > 0 || !task.devices.is_empty())
        {
            hints.width = memory.width_beside_cpus(machine, &task.demand.memory).unwrap_or(hints.width);
        }
        let devices = task.devices.values().filter_map(|held| device::hints(nodes, held.iter(), 0, &[]));
        let devices = devices.map(|hints| Want { part: Part::Devices, hints });
        let cpus = offer.cpus.map(|hints| Want { part: Part::Cpus, hints });
        devices.chain(cpus).chain(offer.memory.map(|hints| Want { part: Part::Memory, hints })).collect()
    }

    /// Whether fewer nodes would have as many of the resource, if all its devices were free.
    fn are_scattered(&self, resource: &ResourceName, held: &[Device]) -> bool {
        let (nodes, mut supply) = (self.allocator.merger.nodes(), PerNode::default());
        for lot in self.allocators.lots.iter().filter(|lot| lot.resource == *resource) {
            let count = u64::try_from(lot.count).unwrap_or(u64::MAX);
            lot.nodes
                .first()
                .into_iter()
                .for_each(|node| *supply.at(node) = supply[node].saturating_add(count));
        }
        let need =
            Need { amount: held.iter().filter(|device| !device.nodes.is_empty()).count() as u64, supply };
        device::hints(nodes, held.iter(), 0, &[])
            .is_some_and(|hints| hints.width > Hints::fewest_nodes(nodes, &[need]))
    }

    /// For an init container: the most that it and the containers after it need, up to the first that lasts.
    fn with_heir(&self, subject: Subject<'_>, demand: &Demand) -> Option<Demand> {
        let mut rest =
            self.request.containers.iter().skip_while(|it| subject != Subject::Container(&it.name));
        rest.next().filter(|init| init.role == Role::Init)?;
        let mut most = demand.clone();
        for later in
            rest.filter(|later| self.is_peer(&later.name)).take_while_inclusive(|it| it.role == Role::Init)
        {
            most.combine(&self.demand(later), u64::max);
        }
        Some(most)
    }

    fn distance(&self, from: &NodeSet, to: NodeId) -> u64 {
        from.iter().map(|from| u64::from(self.allocator.machine.distance(from, to))).sum()
    }
}

/// How many of `devices` each node is near.
fn votes(devices: &Devices) -> PerNode {
    let mut votes = PerNode::default();
    devices.values().flatten().flat_map(|device| device.nodes.iter()).for_each(|node| *votes.at(node) += 1);
    votes
}

fn only(node: NodeId) -> NodeSet {
    [node].into_iter().collect()
}

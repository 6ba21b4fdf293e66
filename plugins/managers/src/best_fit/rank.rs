//! Which NUMA node is best, among those that have room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_topology::{CpuSet, NodeId, NodeSet, NumaNode, PerNode};

use crate::admission::{Admission, Demand};
use crate::cpu::Blemish;
use crate::explain::Subject;
use crate::{Allocator, MemoryKind, ResourceName, Role};

/// The lesser is better, and the earlier field counts for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    devices: Reverse<u64>,
    /// It lacks CPUs, or memory of its own.
    is_partial: bool,
    /// It would keep too few CPUs for the pod's later containers, whose devices are there.
    is_spoken_for: bool,
    blemish: Blemish,
    /// The pod's init containers have left nothing there to take over.
    is_new: bool,
    /// The share of its devices that would be left free with too few CPUs, in thousandths.
    stranded: usize,
    has_free_devices: bool,
    cpus: isize,
    memory: u64,
}

pub(super) struct Ranking<'a> {
    admission: &'a Admission<'a>,
    count: usize,
    votes: PerNode,
    /// The CPUs that later containers need on each node.
    awaited: PerNode,
    own: CpuSet,
    candidates: CpuSet,
    /// The CPUs need several nodes, so the seed is to be the one that gives most.
    spans_cpus: bool,
    /// Otherwise the container leaves the CPUs beside free devices to others.
    has_devices: bool,
}

impl Admission<'_> {
    pub(super) fn ranking(
        &self,
        subject: Subject<'_>,
        demand: &Demand,
        votes: PerNode,
        spans_cpus: bool,
        has_devices: bool,
    ) -> Ranking<'_> {
        let own = self.own_cpus(subject);
        let candidates = self.candidates(&own);
        Ranking {
            admission: self,
            count: demand.cpus,
            votes,
            awaited: self.awaited_cpus(subject),
            own,
            candidates,
            spans_cpus,
            has_devices,
        }
    }

    /// The nodes on which pods that ask for devices will want CPUs.
    pub(super) fn beside_free_devices(&self) -> NodeSet {
        let with_cpus = self.allocator.machine.nodes_of(self.allocator.machine.cpus());
        let free = self.allocators.lots.iter().filter(|lot| lot.holder.is_none() && lot.count > 0);
        free.map(|lot| &lot.nodes).filter(|nodes| !with_cpus.is_subset(nodes)).collect()
    }

    /// What the containers after a lasting one need beside their devices.
    fn awaited_cpus(&self, subject: Subject<'_>) -> PerNode {
        let mut rest =
            self.request.containers.iter().skip_while(|it| subject != Subject::Container(&it.name));
        let (lasts, mut awaited) =
            (rest.next().is_some_and(|own| own.role != Role::Init), PerNode::default());
        for later in rest.filter(|later| lasts && later.role != Role::Init) {
            let devices = self.request.devices.and_then(|all| all.get(&later.name)).into_iter().flatten();
            let nodes: NodeSet = devices.flat_map(|(_, held)| held).map(|device| &device.nodes).collect();
            let count = self.allocators.of(&later.name).cpu.demand(later.cpu) as u64;
            nodes
                .first()
                .filter(|_| nodes.len() == 1)
                .into_iter()
                .for_each(|node| *awaited.at(node) += count);
        }
        awaited
    }
}

impl Ranking<'_> {
    pub(super) fn of(&self, id: NodeId) -> Option<Rank> {
        let Allocator { machine, cpu, memory, .. } = self.admission.allocator;
        let node = machine.node(id)?;
        let free = &node.cpus & &self.candidates;
        let (spare, left) = (self.spare_devices(node), free.len().saturating_sub(self.count));
        let cpus = isize::try_from(free.len()).unwrap_or(isize::MAX);
        Some(Rank {
            devices: Reverse(self.votes[id]),
            is_partial: node.cpus.is_empty()
                || (memory.pins() && !memory.nodes().contains(id) && node.memory == 0),
            is_spoken_for: (left as u64) < self.awaited[id],
            is_new: !node.cpus.intersects(&self.own),
            blemish: if self.spans_cpus { Blemish::None } else { cpu.blemish(&free, self.count) },
            stranded: stranded(node, &spare, left) - stranded(node, &spare, free.len()),
            has_free_devices: spare.values().any(|&(free, _)| free > 0),
            cpus: if self.spans_cpus { -cpus } else { cpus },
            memory: memory.free(&self.admission.usage, id, MemoryKind::Ordinary),
        })
    }

    /// How many are free and how many there are, of each resource that is near this node and not near all.
    fn spare_devices(&self, node: &NumaNode) -> BTreeMap<&ResourceName, (usize, usize)> {
        let (machine, mut spare) = (&self.admission.allocator.machine, BTreeMap::<_, (usize, usize)>::new());
        for lot in self
            .admission
            .allocators
            .lots
            .iter()
            .filter(|lot| !self.has_devices && lot.nodes.contains(node.id))
        {
            if machine.nodes().iter().any(|other| !other.cpus.is_empty() && !lot.nodes.contains(other.id)) {
                let (free, all) = spare.entry(&lot.resource).or_default();
                *free = free.saturating_add(if lot.holder.is_none() { lot.count } else { 0 });
                *all = all.saturating_add(lot.count);
            }
        }
        spare
    }
}

/// A device is taken to need half of its even share of its node's CPUs.
fn stranded(node: &NumaNode, spare: &BTreeMap<&ResourceName, (usize, usize)>, cpus_left: usize) -> usize {
    let of_resource = |&(free, all): &(usize, usize)| {
        let served = cpus_left / (node.cpus.len() / 2 / all.max(1)).max(1);
        free.saturating_sub(served).saturating_mul(1000) / all.max(1)
    };
    spare.values().map(of_resource).sum()
}

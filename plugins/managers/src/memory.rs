//! The memory manager: how much memory each NUMA node can give, and which nodes a container gets.
//!
//! The kernel enforces only the set of nodes, not the amount on each. So nodes that serve one container together
//! form a group, and while it lasts they serve others only as that same group.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_topology::{Hints, Machine, Need, NodeId, NodeSet, NumaNode, PerNode};

use crate::ledger::Usage;
use crate::{Allocation, Charge, Class, Grant, MemoryKind, MemoryPolicy, Policy, PolicyError, Role};

/// Bytes by kind.
pub(crate) type Amounts = BTreeMap<MemoryKind, u64>;

#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryManager {
    pins: bool,
    /// The class asks for a type of memory.
    is_typed: bool,
    /// Empty unless the policy is static for some class.
    allocatable: Arc<BTreeMap<MemoryKind, PerNode>>,
    /// The nodes that have memory for the class's pods.
    nodes: NodeSet,
    /// Those and the nodes with CPUs alone, which can be part of a hint and add nothing to it.
    hinted: NodeSet,
}

/// Why no nodes were found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// No set of nodes that may be used has enough.
    NoRoom,
    /// One has, but not around the nodes that the topology manager chose.
    Elsewhere,
    /// One has, but it has more nodes than the topology policy allows.
    Misaligned,
}

/// One container's view of the memory.
pub(crate) struct Claim<'a> {
    pub(crate) amounts: &'a Amounts,
    pub(crate) usage: &'a Usage,
    /// The bytes of a kind that the container may take over from its pod, on exactly these nodes.
    pub(crate) reusable: &'a dyn Fn(&NodeSet, MemoryKind) -> u64,
}

impl MemoryManager {
    pub(crate) fn new(machine: &Machine, policy: &MemoryPolicy) -> Result<Self, PolicyError> {
        let MemoryPolicy::Static { reserved } = policy else { return Ok(Self::default()) };
        let nodes: NodeSet =
            machine.nodes().iter().filter(|node| has_pod_memory(node)).map(|node| node.id).collect();
        if nodes.is_empty() {
            return Err(PolicyError::NoMemory);
        }
        let sizes = machine.nodes().iter().flat_map(|node| node.hugepages.keys().copied());
        let kinds = sizes.map(MemoryKind::Hugepages).chain([MemoryKind::Ordinary]);
        let mut allocatable: BTreeMap<_, _> = kinds.map(|kind| (kind, PerNode::default())).collect();
        for (&kind, bytes) in &mut allocatable {
            *bytes = PerNode::of(machine, |node| capacity(node, kind));
        }
        for (&(node, kind), &reserved) in reserved {
            if !nodes.contains(node) {
                return Err(PolicyError::ReservedOnUnknownNode(node));
            }
            let bytes = allocatable.entry(kind).or_default().at(node);
            *bytes = bytes.checked_sub(reserved).ok_or(PolicyError::TooMuchReserved {
                node,
                kind,
                reserved,
                present: *bytes,
            })?;
        }
        let hinted = &nodes | &machine.nodes_of(machine.cpus());
        Ok(Self { pins: true, is_typed: false, allocatable: Arc::new(allocatable), hinted, nodes })
    }

    /// The manager of a class.
    pub(crate) fn under(&self, machine: &Machine, class: &Class, policy: &Policy) -> Self {
        let nodes = match class.memory_type {
            _ if self.allocatable.is_empty() => return Self::default(),
            Some(wanted) => machine.nodes_of_type(wanted),
            None => machine.nodes().iter().filter(|node| has_pod_memory(node)).map(|node| node.id).collect(),
        };
        Self {
            pins: policy.memory != MemoryPolicy::None,
            is_typed: class.memory_type.is_some(),
            allocatable: self.allocatable.clone(),
            hinted: &nodes | &machine.nodes_of(machine.cpus()),
            nodes,
        }
    }

    pub(crate) fn pins(&self) -> bool {
        self.pins
    }

    /// The nodes that have memory for pods, if the policy is static.
    pub(crate) fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = MemoryKind> {
        self.allocatable.keys().copied()
    }

    pub(crate) fn allocatable(&self, node: NodeId, kind: MemoryKind) -> u64 {
        self.allocatable.get(&kind).map_or(0, |bytes| bytes[node])
    }

    pub(crate) fn free(&self, usage: &Usage, node: NodeId, kind: MemoryKind) -> u64 {
        self.allocatable(node, kind).saturating_sub(usage.charged(node, kind))
    }

    /// The node sets that could serve the claim: any of the unused nodes together, or a group as it is.
    pub(crate) fn hints(&self, claim: &Claim<'_>) -> Hints {
        let idle = self.idle_needs(claim.amounts);
        let width = Hints::fewest_nodes(&self.nodes, &idle);
        let mut needs = idle;
        for (need, &kind) in needs.iter_mut().zip(claim.amounts.keys()) {
            self.nodes.iter().for_each(|node| *need.supply.at(node) = self.free(claim.usage, node, kind));
        }
        let groups = claim.usage.groups.keys();
        let has_room = |group: &&NodeSet| {
            let mut kinds = claim.amounts.keys().zip(&needs);
            kinds.all(|(&kind, need)| {
                need.supply.sum(group).saturating_add((claim.reusable)(group, kind)) >= need.amount
            })
        };
        Hints {
            open: &self.hinted - &groups.clone().collect(),
            required: NodeSet::new(),
            // A group that has lost a node serves nobody new.
            fixed: groups.filter(|group| group.is_subset(&self.nodes)).filter(has_room).cloned().collect(),
            needs,
            width,
            sockets: None,
        }
    }

    /// The fewest nodes that have `amounts` on an idle machine, if one of them is to have CPUs. A large node that has
    /// none serves a container that runs beside it only together with another.
    pub(crate) fn width_beside_cpus(&self, machine: &Machine, amounts: &Amounts) -> Option<usize> {
        let with_cpus = &self.nodes & &machine.nodes_of(machine.cpus());
        (!self.is_typed && with_cpus != self.nodes).then_some(())?;
        let hints = Hints { open: self.nodes.clone(), needs: self.idle_needs(amounts), ..Hints::default() };
        with_cpus.iter().filter_map(|node| Some(hints.narrowest(&[node].into_iter().collect())?.len())).min()
    }

    /// Whether no one node has `amounts`, even on an idle machine.
    pub(crate) fn needs_several(&self, machine: &Machine, amounts: &Amounts) -> bool {
        let anywhere = || Hints::fewest_nodes(&self.nodes, &self.idle_needs(amounts));
        self.width_beside_cpus(machine, amounts).unwrap_or_else(anywhere) > 1
    }

    fn idle_needs(&self, amounts: &Amounts) -> Vec<Need> {
        let need = |(&kind, &amount)| {
            let mut supply = PerNode::default();
            self.nodes.iter().for_each(|node| *supply.at(node) = self.allocatable(node, kind));
            Need { amount, supply }
        };
        amounts.iter().map(need).collect()
    }

    /// The nodes for a claim: `near` if that will do, and else the narrowest set around it. If the topology
    /// manager's choice was `preferred`, this one must be too.
    pub(crate) fn choose(
        &self,
        machine: &Machine,
        claim: &Claim<'_>,
        near: Option<&NodeSet>,
        preferred: bool,
    ) -> Result<NodeSet, Shortage> {
        let anywhere = NodeSet::new();
        let own = near.map_or(NodeSet::new(), |near| self.with_memory(machine, near));
        let groups = &claim.usage.groups;
        let may_use = groups.contains_key(&own) || !groups.keys().any(|group| group.intersects(&own));
        let has = |(&kind, &amount): (&MemoryKind, &u64)| {
            own.iter().fold(0u64, |sum, node| sum.saturating_add(self.free(claim.usage, node, kind)))
                >= amount
        };
        if !own.is_empty() && claim.amounts.iter().all(has) {
            if may_use {
                return Ok(own);
            }
            // The kubelet refuses several nodes that cut across a group. One node it takes out of its group,
            // which breaks the group's accounts; berth goes on to the whole group.
            if own.len() > 1 && near == Some(&own) {
                return Err(if self.hints(claim).is_empty() {
                    Shortage::NoRoom
                } else {
                    Shortage::Elsewhere
                });
            }
        }
        let mut hints = self.hints(claim);
        hints.open = &hints.open & &self.nodes;
        let is_stand_in = near.is_some_and(|near| *near != own);
        let nodes = hints.narrowest(&own).or_else(|| is_stand_in.then(|| hints.narrowest(&anywhere))?);
        let shortage = || if hints.is_empty() { Shortage::NoRoom } else { Shortage::Elsewhere };
        let nodes = nodes.ok_or_else(shortage)?;
        if preferred && nodes.len() > hints.width { Err(Shortage::Misaligned) } else { Ok(nodes) }
    }

    /// Sets `amounts` aside on `nodes`: first what the pod's init containers hold there, then what is free, from
    /// the lowest node up. The last node takes any excess, which only a container found running can have.
    pub(crate) fn charge(
        &self,
        usage: &Usage,
        pod: &mut Allocation,
        nodes: &NodeSet,
        amounts: &Amounts,
    ) -> Vec<Charge> {
        let mut charges = Vec::new();
        for (&kind, &amount) in amounts {
            let (mut taken, mut lacking) = (PerNode::default(), amount);
            let mut take = |node, available: u64| {
                let bytes = available.min(lacking);
                *taken.at(node) += bytes;
                lacking -= bytes;
                bytes
            };
            for init in pod.grants.iter_mut().filter(|grant| grant.role == Role::Init && grant.mems == *nodes)
            {
                for charge in init.charges.iter_mut().filter(|charge| charge.kind == kind) {
                    charge.bytes -= take(charge.node, charge.bytes);
                }
                init.charges.retain(|charge| charge.bytes > 0);
            }
            let mut rest = nodes.iter().peekable();
            while let Some(node) = rest.next() {
                take(node, if rest.peek().is_some() { self.free(usage, node, kind) } else { u64::MAX });
            }
            charges.extend(
                nodes
                    .iter()
                    .map(|node| Charge { node, kind, bytes: taken[node] })
                    .filter(|charge| charge.bytes > 0),
            );
        }
        charges
    }

    /// The charges of `grant`, which is part of `usage`, once it has `amounts`, if its nodes have room for that.
    /// Kinds that are not named stay as they are.
    pub(crate) fn recharge(&self, usage: &Usage, grant: &Grant, amounts: &Amounts) -> Option<Vec<Charge>> {
        let mut charges = grant.charges.clone();
        for (&kind, &amount) in amounts {
            let more = amount.saturating_sub(grant.bytes(kind));
            let free =
                grant.mems.iter().map(|node| self.free(usage, node, kind)).fold(0, u64::saturating_add);
            if !self.allocatable.is_empty() && more > free {
                return None;
            }
            for added in self.charge(usage, &mut Allocation::default(), &grant.mems, &[(kind, more)].into()) {
                match charges.iter_mut().find(|charge| (charge.node, charge.kind) == (added.node, kind)) {
                    Some(charge) => charge.bytes += added.bytes,
                    None => charges.push(added),
                }
            }
            // What overfull nodes lack goes back first.
            let mut surplus = grant.bytes(kind).saturating_sub(amount);
            let excess = |node| usage.charged(node, kind).saturating_sub(self.allocatable(node, kind));
            for only_excess in [true, false] {
                for charge in charges.iter_mut().rev().filter(|charge| charge.kind == kind) {
                    let limit = if only_excess { excess(charge.node) } else { u64::MAX };
                    let bytes = surplus.min(charge.bytes).min(limit);
                    charge.bytes -= bytes;
                    surplus -= bytes;
                }
            }
        }
        charges.retain(|charge| charge.bytes > 0);
        Some(charges)
    }

    /// Those of `nodes` that have memory for pods, or else the nearest that has.
    pub(crate) fn with_memory(&self, machine: &Machine, nodes: &NodeSet) -> NodeSet {
        if self.is_typed {
            return nodes.iter().filter_map(|node| self.local_to(machine, node)).collect();
        }
        if nodes.intersects(&self.nodes) {
            return nodes & &self.nodes;
        }
        let distance =
            |to: &NodeId| nodes.iter().map(|from| u64::from(machine.distance(from, *to))).sum::<u64>();
        self.nodes.iter().min_by_key(distance).into_iter().collect()
    }

    /// Memory without CPUs often comes with no distances, so hwloc's word on where it is attached counts first.
    fn local_to(&self, machine: &Machine, from: NodeId) -> Option<NodeId> {
        let cpus = &machine.node(from)?.cpus;
        self.nodes.iter().min_by_key(|&to| {
            let near = machine
                .memory_traits()
                .get(&to)
                .map(|traits| &traits.near)
                .filter(|near| near.intersects(cpus));
            (to != from, near.map_or(usize::MAX, |near| near.len()), machine.distance(from, to))
        })
    }
}

fn has_pod_memory(node: &NumaNode) -> bool {
    node.memory > 0 && !node.gpu_memory
}

/// What a node has of one kind. Its ordinary memory is what its hugepages leave.
fn capacity(node: &NumaNode, kind: MemoryKind) -> u64 {
    let mut pools = node.hugepages.iter().map(|(&size, &count)| (size, size.saturating_mul(count)));
    match kind {
        _ if !has_pod_memory(node) => 0,
        MemoryKind::Ordinary => pools.fold(node.memory, |left, (_, bytes)| left.saturating_sub(bytes)),
        MemoryKind::Hugepages(size) => pools.find(|pool| pool.0 == size).map_or(0, |(_, bytes)| bytes),
    }
}

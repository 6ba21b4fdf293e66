//! Checks a ledger against the promises, one CPU and one charge at a time and without the allocator's help.

use std::collections::{BTreeMap, BTreeSet};

use berth_topology::{Bytes, CpuId, CpuSet, Machine, NodeId, NodeSet};

use crate::{
    Allocator, CpuOption, CpuPolicy, Grant, Ledger, MemoryKind, MemoryPolicy, PodClasses, PodUid, Policy,
    Role,
};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Violation {
    #[error("CPU {0} is held twice, by pods {1} and {2}")]
    HeldTwice(CpuId, PodUid, PodUid),
    #[error("pod {1} holds CPU {0}, which is not online")]
    Offline(CpuId, PodUid),
    #[error("pod {1} holds CPU {0}, which is reserved")]
    Reserved(CpuId, PodUid),
    #[error("pod {1} holds part of the core {0}, though full-pcpus-only is on")]
    PartOfCore(CpuSet, PodUid),
    #[error("every CPU is held or kept from pods, so there is no shared pool")]
    NoSharedPool,
    #[error("pod {1} is bound to NUMA node {0}, which has no memory for pods")]
    NoMemory(NodeId, PodUid),
    #[error("pod {1} is charged on NUMA node {0}, to which it is not bound")]
    StrayCharge(NodeId, PodUid),
    #[error("pods hold {2} more {1} on NUMA node {0} than it has for them")]
    Overcommitted(NodeId, MemoryKind, Bytes),
    #[error("memory is given from NUMA nodes {0} and from {1}, which overlap")]
    GroupsOverlap(NodeSet, NodeSet),
    #[error("the ledger's running totals differ from its allocations")]
    Miscounted,
}

impl Violation {
    /// The pod at fault, where it is one pod. Of two that hold the same CPU it is the second.
    pub fn pod(&self) -> Option<&PodUid> {
        match self {
            Self::HeldTwice(_, _, pod)
            | Self::Offline(_, pod)
            | Self::Reserved(_, pod)
            | Self::PartOfCore(_, pod)
            | Self::NoMemory(_, pod)
            | Self::StrayCharge(_, pod) => Some(pod),
            Self::NoSharedPool | Self::Overcommitted(..) | Self::GroupsOverlap(..) | Self::Miscounted => None,
        }
    }
}

/// Lists what is wrong with `ledger` on `machine` under `policy`, which reserves the CPUs `reserved`.
///
/// The allocator never causes a violation. A change of settings or hardware can, under a running container.
pub fn audit(machine: &Machine, policy: &Policy, reserved: &CpuSet, ledger: &Ledger) -> Vec<Violation> {
    audit_with(machine, policy, reserved, ledger, |_, _| has(policy, CpuOption::FullCores))
}

impl Allocator {
    /// [`audit`] under these settings, where each pod has its `classes`.
    pub fn audit<'a>(&self, ledger: &Ledger, classes: impl Fn(&PodUid) -> &'a PodClasses) -> Vec<Violation> {
        let policy = &self.settings.policy;
        audit_with(&self.machine, policy, self.reserved_cpus(), ledger, |pod, grant| {
            let class = classes(pod).of(&grant.container).unwrap_or(&self.class);
            class.options(policy).contains(&CpuOption::FullCores)
        })
    }
}

fn has(policy: &Policy, option: CpuOption) -> bool {
    matches!(&policy.cpu, CpuPolicy::Static { options, .. } if options.contains(&option))
}

fn audit_with(
    machine: &Machine,
    policy: &Policy,
    reserved: &CpuSet,
    ledger: &Ledger,
    needs_whole_cores: impl Fn(&PodUid, &Grant) -> bool,
) -> Vec<Violation> {
    let grants =
        ledger.iter().flat_map(|(pod, allocation)| allocation.grants.iter().map(move |grant| (pod, grant)));
    let mut audit = Audit { machine, ledger, grants: grants.collect(), violations: Vec::new() };
    audit.cpus(reserved, has(policy, CpuOption::StrictReservation));
    audit.cores(needs_whole_cores);
    if let MemoryPolicy::Static { reserved } = &policy.memory {
        audit.groups();
        audit.amounts(reserved);
    }
    audit.violations
}

struct Audit<'a> {
    machine: &'a Machine,
    ledger: &'a Ledger,
    grants: Vec<(&'a PodUid, &'a Grant)>,
    violations: Vec<Violation>,
}

impl Audit<'_> {
    fn cpus(&mut self, reserved: &CpuSet, is_strict: bool) {
        let mut holders: BTreeMap<CpuId, Vec<(&PodUid, Role)>> = BTreeMap::new();
        for &(pod, grant) in &self.grants {
            for cpu in grant.cpus.iter() {
                if !self.machine.cpus().contains(cpu) {
                    self.violations.push(Violation::Offline(cpu, pod.clone()));
                }
                if reserved.contains(cpu) {
                    self.violations.push(Violation::Reserved(cpu, pod.clone()));
                }
                let others = holders.entry(cpu).or_default();
                for &(other, role) in others.iter() {
                    let take_turns = pod == other && (grant.role == Role::Init || role == Role::Init);
                    if !take_turns {
                        self.violations.push(Violation::HeldTwice(cpu, other.clone(), pod.clone()));
                    }
                }
                others.push((pod, grant.role));
            }
        }
        if self
            .machine
            .cpus()
            .iter()
            .all(|cpu| holders.contains_key(&cpu) || (is_strict && reserved.contains(cpu)))
        {
            self.violations.push(Violation::NoSharedPool);
        }
        if !holders.into_keys().eq(self.ledger.exclusive_cpus().iter()) {
            self.violations.push(Violation::Miscounted);
        }
    }

    fn cores(&mut self, needs_whole: impl Fn(&PodUid, &Grant) -> bool) {
        for &(pod, grant) in self.grants.iter().filter(|(pod, grant)| needs_whole(pod, grant)) {
            let cores = self.machine.cores().iter().map(|core| &core.cpus);
            let broken = cores.filter(|core| core.intersects(&grant.cpus) && !core.is_subset(&grant.cpus));
            self.violations.extend(broken.map(|core| Violation::PartOfCore(core.clone(), pod.clone())));
        }
    }

    fn groups(&mut self) {
        for &(pod, grant) in &self.grants {
            let has_memory =
                |node| self.machine.node(node).is_some_and(|node| node.memory > 0 && !node.gpu_memory);
            let barren = grant.mems.iter().filter(|&node| !has_memory(node));
            self.violations.extend(barren.map(|node| Violation::NoMemory(node, pod.clone())));
            let stray = grant.charges.iter().filter(|charge| !grant.mems.contains(charge.node));
            self.violations.extend(stray.map(|charge| Violation::StrayCharge(charge.node, pod.clone())));
        }
        let groups: BTreeSet<&NodeSet> = self.grants.iter().map(|(_, grant)| &grant.mems).collect();
        for &group in &groups {
            let overlapping = groups.iter().filter(|&&other| other > group && other.intersects(group));
            self.violations
                .extend(overlapping.map(|&other| Violation::GroupsOverlap(group.clone(), other.clone())));
        }
    }

    fn amounts(&mut self, reserved: &BTreeMap<(NodeId, MemoryKind), u64>) {
        let mut held: BTreeMap<(NodeId, MemoryKind), u128> = BTreeMap::new();
        for charge in self.grants.iter().flat_map(|(_, grant)| &grant.charges) {
            *held.entry((charge.node, charge.kind)).or_default() += u128::from(charge.bytes);
        }
        for ((id, kind), held) in held {
            if held != self.ledger.charged(id, kind).into() {
                self.violations.push(Violation::Miscounted);
            }
            let Some(node) = self.machine.node(id) else { continue };
            let pool = |(&size, &count): (&u64, &u64)| u128::from(size) * u128::from(count);
            let present = match kind {
                MemoryKind::Ordinary => {
                    u128::from(node.memory).saturating_sub(node.hugepages.iter().map(pool).sum())
                }
                MemoryKind::Hugepages(size) => node.hugepages.get_key_value(&size).map_or(0, pool),
            };
            let excess =
                (held + u128::from(reserved.get(&(id, kind)).copied().unwrap_or(0))).saturating_sub(present);
            if excess > 0 {
                self.violations.push(Violation::Overcommitted(
                    id,
                    kind,
                    Bytes(excess.try_into().unwrap_or(u64::MAX)),
                ));
            }
        }
    }
}

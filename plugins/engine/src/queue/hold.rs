//! Room that is kept for a waiting pod until there is enough. Without it, a stream of small pods would starve a
//! large one.
//!
//! At first only room that is freed is kept. Where pods keep coming and going, they would take turns on the rest
//! for a long time, so after a while all is kept that the pod could use.
//!
//! The rest of what the pod needs may never be freed. So a hold that keeps others waiting lapses, and the next is
//! twice as long: sooner or later one outlasts any pod that ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use berth_managers::{Allocation, Charge, Grant, MemoryKind, Role};
use berth_topology::{CpuSet, Machine, NodeId, NodeSet};

const WIDEN_AFTER: Duration = Duration::from_secs(120);
const FIRST_LENGTH: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(crate) struct Hold {
    /// What has been freed since the pod began to wait, or since the last lapse.
    cpus: CpuSet,
    bytes: BTreeMap<(NodeId, MemoryKind), u64>,
    /// The first upkeep after some was.
    freed_since: Option<Instant>,
    /// It covers room that has been free all along, too.
    is_wide: bool,
    /// When it first kept a pod waiting.
    started: Option<Instant>,
    length: Duration,
}

impl Hold {
    pub(super) fn new(max: Duration) -> Self {
        Self::lasting(FIRST_LENGTH.min(max))
    }

    /// As much of the room on `nodes` as a pod with this `need` could use, if it is still `free`.
    pub(crate) fn grant(
        &self,
        need: &Allocation,
        nodes: &NodeSet,
        free: &CpuSet,
        machine: &Machine,
    ) -> Grant {
        let (count, freed) = (need.cpus().len(), if self.is_wide { free.clone() } else { &self.cpus & free });
        let mut cpus = CpuSet::new();
        for node in nodes.iter().filter_map(|node| machine.node(node)) {
            for core in machine.cores().iter().filter(|core| core.cpus.is_subset(&node.cpus)) {
                if cpus.overlap(&node.cpus) < count {
                    cpus |= &(&core.cpus & &freed);
                }
            }
        }
        let kinds: BTreeSet<MemoryKind> =
            need.grants.iter().flat_map(|grant| &grant.charges).map(|charge| charge.kind).collect();
        let charges =
            nodes.iter().flat_map(|node| kinds.iter().map(move |&kind| (node, kind))).map(|(node, kind)| {
                let needed = need.grants.iter().map(|grant| grant.bytes(kind)).fold(0, u64::saturating_add);
                let freed = self.bytes.get(&(node, kind)).copied().unwrap_or(0);
                Charge { node, kind, bytes: if self.is_wide { needed } else { freed.min(needed) } }
            });
        Grant {
            container: "".into(),
            role: Role::App,
            cpus,
            mems: NodeSet::new(),
            charges: charges.collect(),
        }
    }

    pub(super) fn add_freed(&mut self, before: &Allocation, after: Option<&Allocation>) {
        if self.length.is_zero() {
            return;
        }
        self.cpus |= &(&before.cpus() - &after.map(Allocation::cpus).unwrap_or_default());
        for charge in before.grants.iter().filter(|_| after.is_none()).flat_map(|grant| &grant.charges) {
            let bytes = self.bytes.entry((charge.node, charge.kind)).or_default();
            *bytes = bytes.saturating_add(charge.bytes);
        }
    }

    pub(super) fn start(&mut self, now: Instant) {
        if self.has_room() {
            self.started.get_or_insert(now);
        }
    }

    pub(super) fn expire(&mut self, max: Duration, now: Instant) {
        if self.started.is_some_and(|started| now.saturating_duration_since(started) >= self.length) {
            *self = Self::lasting(self.length.saturating_mul(2).min(max));
        } else if self.has_room() {
            self.is_wide = *self.freed_since.get_or_insert(now) + WIDEN_AFTER <= now;
        }
    }

    /// Follows a change of the longest length.
    pub(super) fn limit(&mut self, max: Duration) {
        if self.length.is_zero() || self.length > max {
            *self = Self::new(max);
        }
    }

    fn has_room(&self) -> bool {
        !self.cpus.is_empty() || !self.bytes.is_empty()
    }

    fn lasting(length: Duration) -> Self {
        Self {
            cpus: CpuSet::new(),
            bytes: BTreeMap::new(),
            freed_since: None,
            is_wide: false,
            started: None,
            length,
        }
    }
}

//! All nodes, each under a small number, so that a set of them is a bitmask.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant};

use berth_managers::PodUid;
use berth_topology::{Id, IdSet};

use super::ListNumber;
use super::attempts::Candidate;
use super::node::{Node, Verdict};

/// A node's number. It passes to another once nothing is known of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(u16);

pub(super) type Slots = IdSet<Slot>;

#[derive(Debug)]
pub(super) struct Nodes {
    slots: HashMap<Box<str>, Slot>,
    nodes: Vec<Node>,
    vacant: Vec<Slot>,
    silence: Duration,
    /// Those on which a pod that was turned down may fit now.
    pub(super) changed: Slots,
}

impl Nodes {
    pub(super) fn new(silence: Duration) -> Self {
        Self { slots: HashMap::new(), nodes: Vec::new(), vacant: Vec::new(), silence, changed: Slots::new() }
    }

    pub(super) fn slot(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(usize::from(self.slot(name)?.0))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.slots.iter().filter_map(|(name, slot)| Some((&**name, self.nodes.get(usize::from(slot.0))?)))
    }

    /// A node that has owed a report since then is silent.
    pub(super) fn silent_before(&self, now: Instant) -> Option<Instant> {
        now.checked_sub(self.silence)
    }

    pub(super) fn verdict(&mut self, slot: Slot, pod: &Candidate, now: Instant) -> Verdict {
        let silent_before = self.silent_before(now);
        self.nodes.get_mut(usize::from(slot.0)).map_or(Ok(None), |node| node.verdict(pod, silent_before))
    }

    pub(super) fn is_judged(&self, slot: Slot, now: Instant) -> bool {
        self.nodes.get(usize::from(slot.0)).is_some_and(|node| node.judged(self.silent_before(now)).is_some())
    }

    /// `edit` returns whether it has changed anything that bears on a verdict. Nodes beyond the 65,536th stay unknown.
    pub(super) fn edit(&mut self, name: &str, now: Instant, edit: impl FnOnce(&mut Node) -> bool) {
        let Some(slot) = self.slot(name).or_else(|| self.add(name)) else { return };
        let Some(node) = self.nodes.get_mut(usize::from(slot.0)) else { return };
        if edit(node) {
            node.replay(now);
            self.changed.insert(slot);
        }
        if node.is_unknown() {
            mem::take(node);
            self.vacant.extend(self.slots.remove(name));
        }
    }

    /// Keeps a pod from being swept by `list`.
    pub(super) fn mark_pod(&mut self, name: &str, uid: &PodUid, list: ListNumber) {
        let node = self.slot(name).and_then(|slot| self.nodes.get_mut(usize::from(slot.0)));
        node.into_iter().for_each(|node| node.mark_pod(uid, list));
    }

    pub(super) fn edit_all(&mut self, now: Instant, edit: impl Fn(&mut Node) -> bool) {
        for name in self.slots.keys().cloned().collect::<Vec<_>>() {
            self.edit(&name, now, &edit);
        }
    }

    pub(super) fn note_silence(&mut self, now: Instant) {
        let silent_before = self.silent_before(now);
        let silent = self.nodes.iter().zip(0..=u16::MAX).filter(|(node, _)| node.is_silent(silent_before));
        silent.for_each(|(_, number)| self.changed.insert(Slot(number)));
    }

    fn add(&mut self, name: &str) -> Option<Slot> {
        let slot = self.vacant.pop().or_else(|| {
            let slot = Slot(self.nodes.len().try_into().ok()?);
            self.nodes.push(Node::default());
            Some(slot)
        })?;
        self.slots.insert(name.into(), slot);
        Some(slot)
    }
}

impl Id for Slot {}

impl From<u16> for Slot {
    fn from(number: u16) -> Self {
        Self(number)
    }
}

impl From<Slot> for u16 {
    fn from(Slot(number): Slot) -> Self {
        number
    }
}

//! Which tokens to offer the kubelet: on each NUMA node those that pods hold, and one more for each free CPU.
//!
//! Tokens are counted and never matched with CPUs, so a resize, or a pod that berth places away from its tokens,
//! leaves no error behind.

use std::collections::BTreeSet;

use berth_managers::{FreeHugepages, PodUid, Token};
use berth_topology::{CpuSet, NodeId};

use super::Planner;
use super::turns::MAX_AHEAD;
use crate::Mode;

impl Planner<'_> {
    /// `None` until it is known which tokens are held. To withdraw one of those would fail its pod.
    pub(crate) fn tokens(&self) -> Option<Vec<Token>> {
        (self.watch.has_listed() && self.assignments.has_listed()).then_some(())?;
        let mut held: BTreeSet<(NodeId, usize)> =
            self.assignments.held_tokens().map(|token| (token.node, token.number)).collect();
        let (free, mut tokens) = (self.steerable_cpus(), Vec::new());
        for node in self.allocator.machine().nodes() {
            // The kubelet prefers as few nodes as have enough tokens, withdrawn or not. With one for every CPU,
            // that is as few as its CPU manager would prefer.
            let mut spare = free.as_ref().map(|free| free.overlap(&node.cpus));
            for number in 0.. {
                if number >= node.cpus.len() && spare.is_none_or(|spare| spare == 0) {
                    break;
                }
                let mut token = Token::new(node.id, number);
                if !held.remove(&(node.id, number)) {
                    token.is_withdrawn = spare == Some(0);
                    spare = spare.map(|spare| spare.saturating_sub(1));
                }
                tokens.push(token);
            }
        }
        tokens.extend(held.into_iter().map(|(node, number)| Token::new(node, number)));
        Some(tokens)
    }

    /// Whether the kubelet's list could tell something new about tokens.
    pub(crate) fn awaits_tokens(&self) -> bool {
        !self.assignments.has_listed() || self.without_tokens().next().is_some()
    }

    /// The CPUs that the next pod can count on. `None` if no token is to be withdrawn.
    fn steerable_cpus(&self) -> Option<CpuSet> {
        // Such a pod may hold tokens, and a restarting kubelet has not said which.
        let is_in_doubt = self.without_tokens().any(|uid| self.assignments.predates_berth(uid));
        if self.state.mode() != Mode::Enforce || self.allocator.allocatable_cpus().is_empty() || is_in_doubt {
            return None;
        }
        // The kubelet admits a pod's successor without waiting for berth's sweep.
        let has_ended = |uid| self.watch.get(uid).map_or(self.watch.is_following(), |pod| pod.finished);
        let mut ledger = self.state.ledger().clone();
        for (uid, _) in self.state.pods().filter(|(uid, pod)| !pod.is_static && has_ended(uid)) {
            ledger.remove(uid);
        }

        // The kubelet admits pods in the order in which they came. What it is about to pick for one pod must not be
        // withdrawn for that pod itself, or for one behind it.
        let (mut tied, mut movable, mut is_behind) = (Vec::new(), Vec::new(), false);
        for pod in self.unplaced().into_iter().filter(|pod| pod.spec.is_pinnable() && !pod.is_terminating) {
            if self.assignments.awaits_tokens(&pod.spec) {
                is_behind = true;
            } else if self.assignments.picked(&pod.spec.uid).is_some() {
                tied.push(pod);
            } else if !is_behind {
                movable.push(pod);
            }
        }
        // As at admission, a pod that can go anywhere leaves the others the room beside their devices.
        let mut ahead = self.on(ledger);
        tied.into_iter()
            .chain(movable)
            .take(MAX_AHEAD)
            .for_each(|pod| ahead.reserve(pod, &FreeHugepages::new()));
        Some(self.allocator.free_cpus(&ahead.ledger))
    }

    fn without_tokens(&self) -> impl Iterator<Item = &PodUid> {
        let awaits =
            |uid: &&PodUid| self.watch.spec(uid).is_some_and(|pod| self.assignments.awaits_tokens(pod));
        self.assignments.pods().filter(awaits)
    }
}

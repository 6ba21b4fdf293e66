//! The containers that lack their place, and why: those that were refused, and those that run without it.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_managers::{ContainerName, PodName, PodUid};

use crate::queue::{Queue, REFUSAL_TIMEOUT};
use crate::{Notice, PodNotice};

/// A container that lacks its place.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unplaced<'a> {
    /// The container's pod.
    pub pod: &'a PodName,
    /// The container's name.
    pub container: &'a ContainerName,
    /// Why it lacks its place.
    pub reason: &'a str,
    /// The container was refused a start or a resize. Otherwise it runs, unpinned.
    pub is_refused: bool,
    /// Its pod's position in the queue, from 1. A pod that can never fit has none.
    pub position: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Refusals {
    containers: BTreeMap<(PodUid, ContainerName), Refused>,
    /// How many have been dropped, so that a reader can tell that the list has changed.
    dropped: u64,
}

#[derive(Debug)]
struct Refused {
    pod: PodName,
    reason: String,
    latest: Instant,
}

impl Refusals {
    pub(super) fn iter<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = Unplaced<'a>> {
        let positions: BTreeMap<&PodUid, usize> = queue.claimants().map(|(uid, _)| uid).zip(1..).collect();
        self.containers.iter().map(move |((uid, container), Refused { pod, reason, .. })| Unplaced {
            pod,
            container,
            reason,
            is_refused: true,
            position: positions.get(uid).copied(),
        })
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Returns whether the notice is new, and not the answer to one more try.
    pub(super) fn on_notice(&mut self, notice: &Notice, now: Instant) -> bool {
        match notice {
            Notice::Pod(pod, uid, PodNotice::Refused(container, why)) => {
                let refused = Refused { pod: pod.clone(), reason: why.to_string(), latest: now };
                let before = self.containers.insert((uid.clone(), container.clone()), refused);
                return before.is_none_or(|before| before.reason != why.to_string());
            }
            // A pod is admitted whole, at whichever container was refused, and that one may get no grant.
            Notice::Pod(_, uid, PodNotice::Placed(_) | PodNotice::Moved(_) | PodNotice::Resized(_)) => {
                self.forget_pod(uid)
            }
            Notice::ModeChanged(_) => self.drop_where(|_, _| true),
            _ => {}
        }
        true
    }

    /// A container was allowed to start or to change.
    pub(super) fn passed(&mut self, uid: &PodUid, container: ContainerName) {
        self.dropped += u64::from(self.containers.remove(&(uid.clone(), container)).is_some());
    }

    pub(super) fn forget_pod(&mut self, ended: &PodUid) {
        self.drop_where(|uid, _| uid == ended);
    }

    /// The watch does not show the end of every pod.
    pub(super) fn expire(&mut self, now: Instant) {
        self.drop_where(|_, refused| refused.latest + REFUSAL_TIMEOUT <= now);
    }

    fn drop_where(&mut self, is_over: impl Fn(&PodUid, &Refused) -> bool) {
        self.dropped +=
            self.containers.extract_if(.., |(uid, _), refused| is_over(uid, refused)).count() as u64;
    }
}

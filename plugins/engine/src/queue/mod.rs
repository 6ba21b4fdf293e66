//! The pods that were refused for want of room, in the order in which they are to get it. None of it is stored:
//! the kubelet keeps asking for each.

mod hold;
mod rescue;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_managers::{Allocation, ContainerName, DeviceListing, FreeHugepages, PodUid};
use itertools::Itertools;

use self::hold::Hold;
pub use self::rescue::{Rescue, RescueStep};
pub(crate) use self::rescue::{Rescuer, Stranded};
use crate::{Container, DeviceLookup, Lookups, Sandbox};

/// The kubelet tries again about every 12 seconds. After this long a silence a pod keeps nothing from the others.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(90);

/// The kubelet asks again well within this, so after as long a silence it has given up.
pub(crate) const REFUSAL_TIMEOUT: Duration = Duration::from_secs(360);

/// How waiting pods are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueSettings {
    /// The longest that freed room is kept for a pod that needs more, while a later pod could use it.
    pub max_hold: Duration,
    /// How long a pod may wait before it is evicted. With `None` none is, not even one that can never fit.
    pub rescue_after: Option<Duration>,
    /// Evictions are only announced.
    pub is_dry_run: bool,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self { max_hold: Duration::from_secs(3600), rescue_after: None, is_dry_run: false }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    waiters: BTreeMap<PodUid, Waiter>,
    joined: u64,
    settings: QueueSettings,
}

#[derive(Debug)]
pub(crate) struct Waiter {
    /// The latest refused creation. There is none for a pod that was refused before berth started.
    pub(crate) attempt: Option<Attempt>,
    /// What the pod would get on an idle machine. `None` if it would not fit even there.
    pub(crate) need: Option<Allocation>,
    pub(crate) hold: Hold,
    pub(crate) since: Instant,
    seniority: Seniority,
    /// Settles the order of pods that were created in the same second.
    ticket: u64,
    tried_at: Instant,
    is_silent: bool,
}

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) sandbox: Sandbox,
    pub(crate) container: Container,
    /// Of this pod alone.
    devices: Option<DeviceLookup>,
}

/// The lesser goes first. Both parts come from the API server, so the order outlasts a restart of berth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority {
    priority: Reverse<i32>,
    created: i64,
}

impl Seniority {
    pub(crate) fn new(priority: i32, created: Option<i64>) -> Self {
        Self { priority: Reverse(priority), created: created.unwrap_or(i64::MAX) }
    }
}

impl Queue {
    pub(crate) fn settings(&self) -> QueueSettings {
        self.settings
    }

    pub(crate) fn configure(&mut self, settings: QueueSettings) {
        self.settings = settings;
        self.waiters.values_mut().for_each(|waiter| waiter.hold.limit(settings.max_hold));
    }

    pub(crate) fn get(&self, uid: &PodUid) -> Option<&Waiter> {
        self.waiters.get(uid)
    }

    /// The pods that the kubelet is still asking for, first things first.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = (&PodUid, &Waiter)> {
        self.waiters.iter().filter(|(_, waiter)| !waiter.is_silent).sorted_by_key(|(_, waiter)| waiter.rank())
    }

    /// Those of them that more room would help.
    pub(crate) fn claimants(&self) -> impl Iterator<Item = (&PodUid, &Waiter)> {
        self.in_order().filter(|(_, waiter)| waiter.need.is_some())
    }

    /// The claimants that go before a pod, whether or not that is in the queue.
    pub(crate) fn ahead_of(
        &self,
        uid: &PodUid,
        seniority: Seniority,
    ) -> impl Iterator<Item = (&PodUid, &Waiter)> {
        let rank = (seniority, self.get(uid).map_or(u64::MAX, |waiter| waiter.ticket));
        self.claimants().filter(move |(other, waiter)| *other != uid && waiter.rank() < rank)
    }

    /// Adds a pod, or notes one more try of it.
    pub(crate) fn join(
        &mut self,
        uid: &PodUid,
        seniority: Seniority,
        attempt: Option<Attempt>,
        need: Option<Allocation>,
        now: Instant,
    ) {
        self.joined += 1;
        let (hold, since, ticket) = match self.waiters.remove(uid) {
            Some(known) => (known.hold, known.since, known.ticket),
            None => (Hold::new(self.settings.max_hold), now, self.joined),
        };
        let waiter =
            Waiter { attempt, need, hold, since, seniority, ticket, tried_at: now, is_silent: false };
        self.waiters.insert(uid.clone(), waiter);
    }

    pub(crate) fn leave(&mut self, uid: &PodUid) {
        self.waiters.remove(uid);
    }

    /// A container of the pod is being created after all.
    pub(crate) fn note_created(&mut self, uid: &PodUid, name: &ContainerName) {
        let is_it = |attempt: &Attempt| attempt.container.name == *name;
        if self.get(uid).is_some_and(|waiter| waiter.attempt.as_ref().is_none_or(is_it)) {
            self.leave(uid);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.waiters.clear();
    }

    /// A pod has gone from holding `before` to holding `after`.
    pub(crate) fn note_change(&mut self, before: &Allocation, after: Option<&Allocation>) {
        self.waiters.values_mut().for_each(|waiter| waiter.hold.add_freed(before, after));
    }

    /// This pod was refused although there is room for it, so the holds ahead of it begin to cost something.
    pub(crate) fn note_held_up(&mut self, uid: &PodUid, now: Instant) {
        let Some(rank) = self.get(uid).map(Waiter::rank) else { return };
        let ahead = self.waiters.values_mut().filter(|waiter| waiter.rank() < rank);
        ahead.for_each(|waiter| waiter.hold.start(now));
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.waiters.retain(|_, waiter| now < waiter.tried_at + REFUSAL_TIMEOUT);
        for waiter in self.waiters.values_mut() {
            waiter.is_silent = waiter.tried_at + CLAIM_TIMEOUT <= now;
            waiter.hold.expire(self.settings.max_hold, now);
        }
    }
}

impl Waiter {
    fn rank(&self) -> (Seniority, u64) {
        (self.seniority, self.ticket)
    }
}

impl Attempt {
    pub(crate) fn new(sandbox: &Sandbox, container: &Container, lookups: &Lookups) -> Self {
        let own = |listing: &DeviceListing| {
            let own = listing.get_key_value(&sandbox.name);
            own.map(|(name, devices)| (name.clone(), devices.clone())).into_iter().collect()
        };
        let devices = lookups.devices.as_ref().map(|lookup| lookup.as_ref().map(own).map_err(String::clone));
        Self { sandbox: sandbox.clone(), container: container.clone(), devices }
    }

    /// What the pod would find if it tried again. The kubelet does not pick its devices anew.
    pub(crate) fn lookups(&self, free_hugepages: &FreeHugepages) -> Lookups {
        Lookups { free_hugepages: free_hugepages.clone(), devices: self.devices.clone() }
    }

    pub(crate) fn has_local_devices(&self) -> bool {
        let pods = self.devices.iter().flatten().flat_map(DeviceListing::values);
        let mut devices = pods.flat_map(BTreeMap::values).flat_map(BTreeMap::values).flatten();
        devices.any(|device| !device.nodes.is_empty())
    }
}

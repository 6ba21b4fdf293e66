//! What the kubelet and the API server say of pods' devices.

use std::time::Instant;

use berth_managers::{DeviceId, DeviceListing, Devices, PodUid};

use super::Node;
use crate::planner::Advice;
use crate::pods::{Assignments, take_tokens};
use crate::{ClaimAlignment, ClaimLookup, DeviceAsk, Inventory};

impl Node {
    pub(crate) fn assignments(&self) -> &Assignments {
        &self.assignments
    }

    pub(crate) fn set_claim_alignment(&mut self, alignment: ClaimAlignment) {
        self.assignments.alignment = alignment;
        self.want_moves();
    }

    /// Records the kubelet's list, and takes the tokens out of it.
    pub(crate) fn devices_listed(&mut self, listing: &mut DeviceListing) {
        let has_begun = |uid: &PodUid| self.state.pod(uid).is_some() || self.runtime.pod(uid).is_some();
        self.assignments.record(listing, |uid| Some((self.watch.spec(uid)?, has_begun(uid))));
        listing.values_mut().flat_map(|pod| pod.values_mut()).for_each(|devices| _ = take_tokens(devices));
        if !self.assignments.allocatable.is_empty() {
            self.assignments.held.clone_from(listing);
        }
    }

    /// Records the healthy devices of all plugins.
    pub(crate) fn allocatable_listed(&mut self, mut devices: Devices) {
        take_tokens(&mut devices);
        self.assignments.allocatable = devices;
    }

    /// Pods that are yet to be placed go first. The claims of the others are only shown.
    pub(crate) fn next_claims_to_read(&self, now: Instant) -> Option<PodUid> {
        let due = self.assignments.pods().filter(|uid| self.assignments.is_lookup_due(uid, Some(now)));
        let rank = |uid: &&PodUid| {
            let is_retry = self.assignments.claimed(uid).is_some();
            let is_placed =
                self.state.pod(uid).is_some() || self.watch.spec(uid).is_none_or(|pod| !pod.is_pinnable());
            (is_placed, is_retry)
        };
        due.min_by_key(rank).cloned()
    }

    pub(crate) fn claims_read(&mut self, uid: &PodUid, lookup: ClaimLookup, now: Instant) {
        self.assignments.record_claims(uid, lookup, now);
        if self.runtime.pod(uid).is_some() {
            self.want_moves();
        }
    }

    /// The devices to advise.
    pub(crate) fn advise(&mut self, ask: &DeviceAsk, inventory: Option<&Inventory>) -> Vec<DeviceId> {
        let Advice { pod, container, devices } = self.planner().advise(ask, inventory);
        self.watch.note_advised(&pod, container, ask.resource.clone());
        devices
    }
}

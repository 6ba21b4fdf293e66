//! Placing the running containers that lack their place, without holding up anything else.
//!
//! A move gives something out, so it is saved before it is made. Other events go on meanwhile. When the save has
//! ended the moves are planned again, and made only if the plan is the same.

use std::mem;
use std::time::{Duration, Instant};

use berth_managers::PodUid;

use super::disk::TOO_SLOW;
use super::{Controller, Host, Source};
use crate::state::Plan;
use crate::{DeviceLookup, Lookups};

#[derive(Debug, Default)]
pub(super) struct Moves {
    /// The plan that is being saved, and what it was made with.
    saving: Option<(Plan, Lookups)>,
    /// The kubelet's latest answer, until a plan uses it.
    devices: Option<DeviceLookup>,
    /// There are moves to save once the write under way has ended.
    are_queued: bool,
}

impl Moves {
    pub(super) fn set_devices(&mut self, lookup: DeviceLookup) {
        self.devices = Some(lookup);
    }

    pub(super) fn take_devices(&mut self) -> Option<DeviceLookup> {
        self.devices.take()
    }
}

impl Controller {
    /// Plans the moves that are due, and begins to save them.
    pub(super) fn start_moves(&mut self, host: &mut impl Host) {
        // Behind a stalled write they are planned all the same, so that each container is told why it waits.
        let is_saving = self.moves.saving.is_some() && !self.writer.is_stalled(host.now());
        if !self.node.are_moves_due() || is_saving || self.is_handing_back() {
            return;
        }
        if self.moves.devices.is_none() {
            self.ask_for_devices(host);
        }
        // The kernel's count of free hugepages is left out: it already lacks these containers' own.
        let lookups = Lookups { devices: self.moves.devices.take(), ..Lookups::default() };
        let Some(plan) = self.node.plan_moves(&lookups, host.now()) else { return };
        if self.writer.is_idle() {
            self.writer.start(self.node.state(), &plan, host);
            self.moves.saving = Some((plan, lookups));
        } else {
            self.moves.devices = lookups.devices;
            self.moves.are_queued = true;
            if self.writer.is_stalled(host.now()) {
                self.node.tell_unmoved(&plan, TOO_SLOW);
            }
        }
    }

    /// The write under way has ended.
    pub(super) fn conclude_moves(&mut self, outcome: &Result<(), String>, now: Instant) {
        if mem::take(&mut self.moves.are_queued) {
            self.node.want_moves();
        }
        let Some((saved, lookups)) = self.moves.saving.take() else { return };
        if let Err(why) = outcome {
            self.node.abandon(&saved);
            return self.node.tell_unmoved(&saved, why);
        }
        let (plan, _) = self.node.planner().moves(&lookups, now);
        if plan.pods == saved.pods {
            self.node.commit(plan);
        } else {
            self.node.abandon(&saved);
            self.node.want_moves();
        }
    }

    /// Makes the moves that are due, as far as the disk allows within `timeout`. The rest follow later.
    pub(super) async fn finish_moves(&mut self, timeout: Duration, host: &mut impl Host) {
        let by = host.now() + timeout;
        self.start_moves(host);
        if (self.moves.saving.is_some() || self.moves.are_queued)
            && self.await_writer(timeout, by, host).await
        {
            self.save_moves(by, host).await;
        }
    }

    /// The same for an idle writer. Returns whether it is idle again.
    pub(super) async fn save_moves(&mut self, by: Instant, host: &mut impl Host) -> bool {
        self.start_moves(host);
        self.writer.is_idle() || self.wait(Source::Disk, by, host).await
    }

    /// A decision about this pod must not build on grants that a write under way is giving up.
    pub(super) fn withdraw_moves_of(&mut self, uid: &PodUid) {
        if self.moves.saving.as_ref().is_some_and(|(plan, _)| plan.pods.contains_key(uid)) {
            self.withdraw_moves();
        }
    }

    pub(super) fn withdraw_moves(&mut self) {
        if let Some((plan, _)) = self.moves.saving.take() {
            self.node.abandon(&plan);
            self.node.want_moves();
        }
    }
}

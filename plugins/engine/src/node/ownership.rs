//! Taking the node, and leaving it.

use std::time::Instant;

use berth_managers::{CgroupSettings, ContainerId, Qos};

use super::Node;
use crate::pods::LivePod;
use crate::state::{Ownership, Plan};
use crate::{KubeletPlacements, Mode, Notice, Successor};

impl Node {
    pub(crate) fn set_mode(&mut self, mode: Mode, now: Instant) {
        let ownership = self.state.ownership();
        match (ownership.mode(), mode) {
            (Mode::Observe, Mode::Enforce) => self.change_ownership(ownership.enforcing(), now),
            (Mode::Enforce, Mode::Observe) => self.change_ownership(ownership.leaving(None), now),
            _ => {}
        }
    }

    /// Begins to enforce, with the stopped kubelet's `placements`.
    pub(crate) fn take_over(&mut self, placements: &KubeletPlacements, now: Instant) {
        self.commit(self.planner().record(placements));
        // A handback writes the pool to each shared container's cgroup, and only a kubelet tells the runtime.
        let pool = CgroupSettings::on(self.allocator.shared_pool(self.state.ledger()));
        let tiered = self.runtime.pods().filter(|pod| pod.sandbox.qos != Qos::Guaranteed);
        let unset =
            tiered.flat_map(LivePod::containers).filter(|live| live.container.settings.cpus.is_none());
        for id in unset.map(|live| live.container.id.clone()).collect::<Vec<ContainerId>>() {
            self.runtime.sent(&id, &pool);
            self.doubt(&id);
        }
        self.set_mode(Mode::Enforce, now);
    }

    /// Stops admitting, and begins to clear berth's cpusets from parent cgroups.
    pub(crate) fn leave(&mut self, successor: Successor, now: Instant) {
        let pool = match successor {
            Successor::Kubelet => self.allocator.shared_pool(self.state.ledger()),
            Successor::Nobody => self.allocator.machine().cpus().clone(),
        };
        self.change_ownership(self.state.ownership().leaving(Some(pool)), now);
    }

    /// Leaves the node to nobody, and no longer follows the kubelet's policies.
    pub(crate) fn release(&mut self, now: Instant) {
        self.leave(Successor::Nobody, now);
        self.commit(Plan::of_ownership(self.state.ownership().released()));
    }

    /// Whether the desired settings are those that clear what berth set while it enforced.
    pub(crate) fn is_clearing(&self) -> bool {
        self.runtime.is_synchronized() && self.state.ownership().is_clearing()
    }

    /// Shared containers are where the successor expects them, and from here on its business.
    pub(crate) fn parted(&mut self) {
        if self.state.ownership().parting_pool().is_some() {
            self.commit(Plan::of_ownership(self.state.ownership().leaving(None)));
        }
    }

    /// berth's cpusets are cleared for good. From here on the observer touches no cgroup.
    pub(crate) fn cleared(&mut self) {
        if self.is_clearing() {
            self.commit(Plan::of_ownership(self.state.ownership().cleared()));
        }
    }

    /// Whether both the runtime and the API server have told all that is on the node.
    pub(crate) fn knows_all_pods(&self) -> bool {
        self.runtime.is_synchronized() && self.watch.is_following()
    }

    fn change_ownership(&mut self, ownership: Ownership, now: Instant) {
        let (before, mode) = (self.state.mode(), ownership.mode());
        self.commit(Plan::of_ownership(ownership));
        if mode != before {
            self.runtime.forget_told();
            self.queue.clear();
            self.tell(Notice::ModeChanged(mode));
            self.resync(now);
        }
    }
}

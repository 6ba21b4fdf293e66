//! The steps of an in-place resize, from the kubelet's request to the runtime's confirmation.

use std::time::Instant;

use berth_managers::{CgroupSettings, ContainerId, Grant, Requests};

use super::Node;
use crate::pods::{Resizing, Runtime};
use crate::{Change, Container, Denied, Notice, PodNotice, Sandbox, Update};

impl Node {
    /// The runtime is about to change a container, which it shows as it is now. Returns its new requests.
    pub(crate) fn begin_resize(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        change: &Change,
    ) -> Requests {
        let held = self.state.grant(&sandbox.uid, &container.name);
        let fitting =
            held.filter(|held| self.planner().has_size_of(&sandbox.uid, held, &container.figures)).cloned();
        self.runtime.find(&container.id).inspect(|(pod, live)| self.desired.forget_container(pod, live));
        self.runtime.begin_resize(container.clone(), fitting);
        self.runtime.pod(&sandbox.uid).inspect(|pod| self.desired.doubt_pod(pod));

        let mut requests = container.figures.clone();
        requests.cpu = if change.figures.cpu.0 > 0 { change.figures.cpu } else { requests.cpu };
        requests.memory.extend(change.figures.memory.clone());
        requests
    }

    /// Answers a resize, given the grant that it leads to or why it is refused.
    pub(crate) fn finish_resize(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        change: &Change,
        planned: Result<(Requests, Option<Grant>), Denied>,
        now: Instant,
    ) -> Result<Vec<Update>, Denied> {
        let Container { id, name, mut settings, .. } = container;
        let (requests, grant) = planned
            .inspect_err(|denied| self.tell(Notice::of(sandbox, PodNotice::Refused(name, denied.clone()))))?;
        // The kubelet sends the quota again with every CPU request.
        let sets_cpu = change.figures.cpu.0 > 0;
        settings.no_quota &= !sets_cpu;
        settings.overlay(&CgroupSettings {
            no_quota: sets_cpu && change.settings.no_quota,
            ..change.settings.clone()
        });
        self.runtime.allow_resize(
            &id,
            settings,
            Resizing { requests, grant, until: now + Runtime::CALL_TIMEOUT },
        );
        self.runtime.pod(&sandbox.uid).inspect(|pod| self.desired.doubt_pod(pod));
        Ok(self.take_updates())
    }

    /// The runtime has carried out a container's latest change.
    pub(crate) fn resized(&mut self, id: &ContainerId, now: Instant) {
        let Some(grant) = self.runtime.confirm_resize(id) else { return };
        if let Some(((pod, _), grant)) = self.runtime.find(id).zip(grant) {
            self.commit(self.planner().reduce_to(&pod.sandbox, grant));
        }
        self.reconcile(now);
    }

    /// Puts each container whose resize has failed back on the grant that it had.
    pub(super) fn undo_failed_resizes(&mut self, now: Instant) {
        for uid in self.runtime.expire_resizes(now) {
            self.runtime.pod(&uid).inspect(|pod| self.desired.doubt_pod(pod));
        }
        let misfits = self.planner().misfits().into_iter().filter(|(_, live)| live.former.is_some());
        let misfits: Vec<_> =
            misfits.map(|(sandbox, live)| (sandbox.clone(), live.container.clone())).collect();
        for (sandbox, container) in misfits {
            let former = self.runtime.take_former(&container.id);
            if let Some(former) =
                former.filter(|former| self.planner().can_return_to(&sandbox, &container, former))
            {
                self.commit(self.planner().reduce_to(&sandbox, former));
            }
        }
    }
}

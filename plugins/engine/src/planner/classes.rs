//! Which class each container has, and so which allocator decides about it.
//!
//! A pod that is in the state keeps the classes that it was entered with, as they were defined then. Any other gets
//! those that its metadata would give it now.

use std::borrow::Cow;
use std::collections::BTreeMap;

use berth_managers::{Allocator, ContainerName, Grant, PodAllocator, PodClasses, PodUid, Refusal, Requests};
use berth_topology::CpuSet;

use super::Planner;
use crate::Container;
use crate::pods::Live;

impl<'a> Planner<'a> {
    /// The pod's classes, or why it may not have one that it names.
    pub(super) fn classes(&self, uid: &PodUid) -> Result<Cow<'_, PodClasses>, Refusal> {
        if let Some(pod) = self.pod(uid) {
            return Ok(Cow::Borrowed(&pod.classes));
        }
        let watched = self.watch.readable(uid).map(|pod| (&pod.spec.name.namespace, &pod.metadata));
        match watched
            .or_else(|| self.runtime.described(uid).map(|(namespace, metadata)| (namespace, metadata)))
        {
            Some((namespace, metadata)) => {
                self.allocator.classes().choose(namespace, metadata).map(Cow::Owned)
            }
            None => Ok(Cow::Borrowed(PodClasses::NONE)),
        }
    }

    /// A container's allocator. A pod that may not have its class has the node's, until it is refused.
    pub(super) fn allocator_of(&self, uid: &PodUid, container: &ContainerName) -> Cow<'a, Allocator> {
        self.allocator.under(self.classes(uid).unwrap_or_default().of(container))
    }

    /// Whether one of the pod's grants is as large as its container is due with these requests.
    pub(crate) fn has_size_of(&self, uid: &PodUid, grant: &Grant, requests: &Requests) -> bool {
        self.allocator_of(uid, &grant.container).has_size_of(grant, requests)
    }

    /// Asks the same of all the pod's containers.
    pub(super) fn ask_allocators<T>(&self, uid: &PodUid, question: impl FnOnce(&PodAllocator<'_>) -> T) -> T {
        question(&self.allocator.for_pod(&self.classes(uid).unwrap_or_default()))
    }

    /// Has them decide about the pod, by all that is known of where it should go.
    pub(super) fn decide<T>(
        &self,
        uid: &PodUid,
        decide: impl FnOnce(&PodAllocator<'_>) -> T,
    ) -> Result<T, Refusal> {
        let classes = self.classes(uid)?;
        let allocators = self.allocator.for_pod(&classes).following(self.prediction(uid));
        let lots = if allocators.fits_best() { self.lots() } else { Vec::new() };
        Ok(decide(&allocators.among(&lots)))
    }

    /// Whether a pod is entered in the state even if it gets no grant, so that its class cannot change.
    pub(super) fn enters_all_pods(&self) -> bool {
        !self.allocator.classes().offers.is_empty()
    }

    /// The CPUs that a container holds, if its cpuset shows that it has some of its own.
    pub(super) fn pin(&self, uid: &PodUid, live: &Live) -> Option<CpuSet> {
        let (container, classes) = (&live.container, self.classes(uid).unwrap_or_default());
        let found = live.pin().filter(|_| self.may_show_a_pin(uid, container)).cloned();
        let Some(class) = classes.of(&container.name).filter(|class| !class.runs_as_held()) else {
            return found;
        };
        let cpuset = container.settings.cpus.as_ref().filter(|_| container.settings.no_quota);
        let held = cpuset.and_then(|cpuset| class.held_cpus(self.allocator.machine(), cpuset));
        let held =
            held.filter(|held| container.figures.cpu.whole().is_some_and(|count| count.get() == held.len()));
        // Unless berth placed it, it may have been pinned with no regard to its class.
        held.or_else(|| found.filter(|_| self.grant(uid, &container.name).is_none()))
    }

    /// A cpuset with a quota is a shared one that happens to have the right size, unless an older kubelet may have
    /// pinned the container just as berth would.
    pub(super) fn may_show_a_pin(&self, uid: &PodUid, container: &Container) -> bool {
        let is_plain = |classes: Cow<'_, PodClasses>| {
            !classes.of(&container.name).unwrap_or(self.allocator.class()).changes_a_pin()
        };
        container.settings.no_quota || self.classes(uid).is_ok_and(is_plain)
    }

    pub(crate) fn classes_in_force(&self) -> BTreeMap<PodUid, PodClasses> {
        let pods = self.state.pods().filter(|(_, pod)| !pod.classes.is_empty());
        pods.map(|(uid, pod)| (uid.clone(), pod.classes.clone())).collect()
    }
}

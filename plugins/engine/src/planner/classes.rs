//! Which class each container has, and so which allocator decides about it.
//!
//! A pod that is in the state keeps the classes that it was entered with, as they were defined then. Any other gets
//! those that its metadata would give it now.

use std::borrow::Cow;
use std::collections::BTreeMap;

use berth_managers::{
    Allocator, Class, ContainerName, Grant, PodAllocator, PodClasses, PodUid, Refusal, Requests,
};
use berth_topology::CpuSet;

use super::Planner;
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
        let class = classes.of(&container.name);
        let cpuset = container.settings.cpus.as_ref().filter(|_| container.settings.no_quota);
        let Some(class) = class.filter(|class| !class.runs_as_held()) else {
            return live.pin().filter(|_| cpuset.is_some() || !self.opts_out(class)).cloned();
        };
        let held = cpuset.and_then(|cpuset| class.held_cpus(self.allocator.machine(), cpuset));
        let held =
            held.filter(|held| container.figures.cpu.whole().is_some_and(|count| count.get() == held.len()));
        // Unless berth placed it, it may have been pinned with no regard to its class.
        held.or_else(|| live.pin().filter(|_| self.grant(uid, &container.name).is_none()).cloned())
    }

    /// Whether containers of the class run shared. A cpuset with a quota is then no pin, whatever its size.
    pub(super) fn opts_out(&self, class: Option<&Class>) -> bool {
        class.and_then(|class| class.pins_cpus).or(self.allocator.class().pins_cpus) == Some(false)
    }

    pub(crate) fn classes_in_force(&self) -> BTreeMap<PodUid, PodClasses> {
        let pods = self.state.pods().filter(|(_, pod)| !pod.classes.is_empty());
        pods.map(|(uid, pod)| (uid.clone(), pod.classes.clone())).collect()
    }
}

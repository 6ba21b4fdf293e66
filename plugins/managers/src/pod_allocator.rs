//! Placing one pod, whose containers may be of different classes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::admission::Admission;
use crate::cpu::Grain;
use crate::{
    Allocation, Allocator, Class, ContainerName, ContainerSpec, DeviceLot, Grant, Ledger, Placement,
    PodClasses, PodDevices, PodSpec, Prediction, Reason, Refusal, Request, Scope,
};

/// The allocators of one pod's containers, and what they may take into account.
#[derive(Debug)]
pub struct PodAllocator<'a> {
    pod: Cow<'a, Allocator>,
    /// Those of the containers that have another class than their pod.
    own: BTreeMap<&'a ContainerName, Cow<'a, Allocator>>,
    pub(crate) prediction: &'a Prediction,
    pub(crate) lots: &'a [DeviceLot],
}

impl Allocator {
    /// What places a pod of these classes.
    pub fn for_pod<'a>(&'a self, classes: &'a PodClasses) -> PodAllocator<'a> {
        PodAllocator {
            pod: self.under(classes.pod.as_deref()),
            own: classes
                .containers
                .iter()
                .map(|(name, class)| (name, self.under(class.as_deref())))
                .collect(),
            prediction: Prediction::NONE,
            lots: &[],
        }
    }
}

impl<'a> PodAllocator<'a> {
    /// Has the pod go to the predicted NUMA nodes, if no other place is better.
    pub fn following(self, prediction: &'a Prediction) -> Self {
        Self { prediction, ..self }
    }

    /// Lets `best-fit` know of all the node's devices, held or not.
    pub fn among(self, lots: &'a [DeviceLot]) -> Self {
        Self { lots, ..self }
    }

    /// A container's allocator.
    pub fn of(&self, container: &ContainerName) -> &Allocator {
        self.own.get(container).unwrap_or(&self.pod)
    }

    /// The pod's allocator, and then those of single containers.
    pub fn iter(&self) -> impl Iterator<Item = &Allocator> {
        [&self.pod].into_iter().chain(self.own.values()).map(Cow::as_ref)
    }

    /// Whether this container of a Guaranteed pod is due a grant.
    pub fn pins(&self, container: &ContainerSpec) -> bool {
        self.of(&container.name).pins(container)
    }

    /// Whether any container is placed by `best-fit`.
    pub fn fits_best(&self) -> bool {
        self.iter().any(|allocator| allocator.placement() == Placement::BestFit)
    }

    /// Places all of a new pod's containers beside their `devices`, or none.
    pub fn admit(&self, ledger: &Ledger, pod: &PodSpec, devices: &PodDevices) -> Result<Allocation, Refusal> {
        let containers = if pod.is_pinnable() { pod.containers.as_slice() } else { &[] };
        self.extend(ledger, &Request { devices: Some(devices), ..Request::new(&pod.uid, containers) })
    }

    /// What the pod holds once each of the request's containers has its grant.
    pub fn extend(&self, ledger: &Ledger, request: &Request<'_>) -> Result<Allocation, Refusal> {
        self.first_that_fits(ledger, request, &|admission| admission.run(ledger))
    }

    /// The same without the words of a refusal, which take longer than the decision.
    pub fn trial(&self, ledger: &Ledger, request: &Request<'_>) -> Result<Allocation, Reason> {
        self.first_that_fits(ledger, request, &|admission| admission.trial())
    }

    /// The pod's own.
    pub(crate) fn first(&self) -> &Allocator {
        &self.pod
    }

    /// Gives up one wish after another. The failure is that of the attempt which asks no more than the classes demand.
    fn first_that_fits<E>(
        &self,
        ledger: &Ledger,
        request: &Request<'_>,
        run: &dyn Fn(Admission<'_>) -> Result<Allocation, E>,
    ) -> Result<Allocation, E> {
        let quietly = |allocators: &PodAllocator<'_>, prediction| {
            allocators.place(ledger, request, prediction, &|admission| admission.trial()).ok()
        };
        let any_memory = self.relaxed(|class| {
            (class.is_memory_type_optional && class.memory_type.is_some())
                .then(|| Class { memory_type: None, ..class.clone() })
        });
        let demanded = any_memory.as_ref().unwrap_or(self);
        let predicted = |allocators| {
            (!self.prediction.is_empty()).then(|| quietly(allocators, self.prediction)).flatten()
        };
        let wished =
            || any_memory.as_ref().and_then(|_| predicted(self).or_else(|| quietly(self, Prediction::NONE)));
        if let Some(allocation) = wished().or_else(|| predicted(demanded)) {
            return Ok(allocation);
        }
        // Each container's best place can leave none for a later one, where the kubelet's way happens to.
        let as_kubelet = || {
            let allocators = demanded
                .best_fitting(|class| Class { placement: Some(Placement::Kubelet), ..class.clone() })?;
            quietly(&allocators, Prediction::NONE)
        };
        match demanded.as_a_whole(request) {
            None => demanded
                .place(ledger, request, Prediction::NONE, run)
                .or_else(|failure| as_kubelet().ok_or(failure)),
            Some(whole) => (quietly(demanded, Prediction::NONE).or_else(as_kubelet))
                .map_or_else(|| whole.place(ledger, request, Prediction::NONE, run), Ok),
        }
    }

    /// The same in pod scope, if one container's memory needs several NUMA nodes. Those become a group, of which no other
    /// container can have one node alone.
    fn as_a_whole(&self, request: &Request<'_>) -> Option<PodAllocator<'_>> {
        let is_wide = |container: &ContainerSpec| {
            let Allocator { machine, policy, memory, .. } = self.of(&container.name);
            policy.scope == Scope::Container
                && memory.pins()
                && memory.needs_several(machine, &container.memory)
        };
        (request.containers.len() > 1 && self.fits_best() && request.containers.iter().any(is_wide))
            .then_some(())?;
        self.best_fitting(|class| Class { scope: Some(Scope::Pod), ..class.clone() })
    }

    /// The same with a change to each class that is placed by `best-fit`. `None` if there is none.
    fn best_fitting(&self, change: impl Fn(&Class) -> Class) -> Option<PodAllocator<'_>> {
        self.relaxed(|class| (class.placement == Some(Placement::BestFit)).then(|| change(class)))
    }

    fn place<E>(
        &self,
        ledger: &Ledger,
        request: &Request<'_>,
        prediction: &Prediction,
        run: &dyn Fn(Admission<'_>) -> Result<Allocation, E>,
    ) -> Result<Allocation, E> {
        let at = |grain| run(Admission::new(self, ledger, request, grain).following(prediction));
        // The kubelet counts the free threads of a broken core even under full-pcpus-only. That steers its choice
        // of nodes, so berth does the same unless it would end in giving such a thread away.
        let allocation = at(Grain::Threads)?;
        let is_allowed = |grant: &Grant| {
            let cpu = &self.of(&grant.container).cpu;
            cpu.grain() == Grain::Threads || cpu.is_whole_cores(&grant.cpus)
        };
        if allocation.grants.iter().skip(request.kept.grants.len()).all(is_allowed) {
            return Ok(allocation);
        }
        at(Grain::Cores)
    }

    /// The same with each class that `relax` changes. `None` if there is none.
    pub(crate) fn relaxed(&self, relax: impl Fn(&Class) -> Option<Class>) -> Option<PodAllocator<'_>> {
        fn changed(allocator: &Allocator, class: Option<Class>) -> Cow<'_, Allocator> {
            class.map_or(Cow::Borrowed(allocator), |class| Cow::Owned(allocator.derive(class)))
        }
        self.iter().any(|allocator| relax(&allocator.class).is_some()).then(|| PodAllocator {
            pod: changed(&self.pod, relax(&self.pod.class)),
            own: self.own.iter().map(|(&name, own)| (name, changed(own, relax(&own.class)))).collect(),
            prediction: self.prediction,
            lots: self.lots,
        })
    }
}

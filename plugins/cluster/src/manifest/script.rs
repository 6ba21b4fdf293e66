//! From objects to the pods that come and go when they are applied in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{fmt, iter};

use berth_model::{ContainerName, PodMetadata, PodName, PodSpec, PodUid};

use super::object::{Content, Key, Object};
use super::spec::Spec;

const MAX_PODS: usize = 10_000;

/// How many objects a note names before it only counts them.
const MAX_NAMED: usize = 5;

/// What some objects do to a node.
#[derive(Default)]
pub struct Script {
    steps: Vec<Step>,
    /// One for each step.
    metadata: Vec<Arc<PodMetadata>>,
    notes: BTreeMap<Remark, Vec<Key>>,
    arrivals: usize,
    /// The pods of each object that has not been deleted.
    live: BTreeMap<Key, Vec<PodName>>,
    /// The next number for names with each start.
    counters: BTreeMap<PodName, u64>,
    /// The names that Pods state or that were made up, so that no other pod is given them.
    taken: BTreeSet<PodName>,
}

/// An event on the node.
pub enum Step {
    /// A pod asks to be admitted.
    Arrive(PodSpec),
    /// An earlier pod goes, whether or not it was admitted.
    Leave(PodUid),
}

/// Objects that make more pods than berth plans.
#[derive(Debug, thiserror::Error)]
#[error("{0} takes the number of pods above {MAX_PODS}; give only as many as could come to one node")]
pub struct TooManyPods(String);

/// Why an object did not simply add its pods.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Remark {
    OtherKind,
    Owner,
    Finished,
    Deleted,
    NoReplicas,
    Repeated,
    ClassOnWorkload,
    ClassOnSharedPod,
    ClassOnNoContainer,
}

impl Script {
    /// Applies `objects` in order.
    pub fn new(objects: &[Object]) -> Result<Self, TooManyPods> {
        let named_pods = objects.iter().filter(|object| object.key.kind == "Pod" && !object.is_generated);
        let mut script =
            Self { taken: named_pods.map(|pod| pod.key.name.clone()).collect(), ..Self::default() };
        // `kubectl get all` lists a Deployment, its ReplicaSets and their pods, which must count only once.
        let workloads = objects.iter().filter(|object| !matches!(object.content, Content::Other));
        let owners: BTreeSet<_> = workloads.flat_map(|object| &object.owners).collect();
        for object in objects {
            match object.content {
                Content::Replicas { .. } if owners.contains(&object.key) => {
                    script.note(Remark::Owner, object)
                }
                _ => script.apply(object)?,
            }
            script.metadata.resize(script.steps.len(), object.metadata.clone());
        }
        Ok(script)
    }

    /// The events, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The same, each with the metadata of the pod that it brings.
    pub fn steps_with_metadata(&self) -> impl Iterator<Item = (&Step, &PodMetadata)> {
        self.steps.iter().zip(self.metadata.iter().map(Arc::as_ref))
    }

    /// A line for each reason why objects were skipped or replaced, or did not get their class.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.notes.iter().map(|(remark, keys)| {
            let named: Vec<_> = keys.iter().take(MAX_NAMED).map(Key::to_string).collect();
            match keys.len() - named.len() {
                0 => format!("{remark}: {}", named.join(", ")),
                more => format!("{remark}: {} and {more} more", named.join(", ")),
            }
        })
    }

    fn apply(&mut self, object: &Object) -> Result<(), TooManyPods> {
        let earlier = self.live.remove(&object.key).unwrap_or_default();
        self.steps.extend(earlier.iter().map(|name| Step::Leave(uid(name))));
        match &object.content {
            Content::Pod(spec) => return self.add(object, spec, 1, 0, earlier),
            &Content::Replicas { ref spec, count: count @ 1.., first } => {
                return self.add(object, spec, count, first, earlier);
            }
            Content::Deleted if !earlier.is_empty() => {}
            Content::Deleted => self.note(Remark::Deleted, object),
            Content::Replicas { .. } => self.note(Remark::NoReplicas, object),
            Content::Finished => self.note(Remark::Finished, object),
            Content::Other => self.note(Remark::OtherKind, object),
        }
        Ok(())
    }

    /// An object that is given again keeps the names that its pods had `earlier`.
    fn add(
        &mut self,
        object: &Object,
        spec: &Spec,
        count: usize,
        first: u64,
        earlier: Vec<PodName>,
    ) -> Result<(), TooManyPods> {
        self.arrivals = self.arrivals.saturating_add(count);
        if self.arrivals > MAX_PODS {
            return Err(TooManyPods(object.key.to_string()));
        }
        if !earlier.is_empty() {
            self.note(Remark::Repeated, object);
        }
        let fresh = iter::repeat_with(|| self.name_for(object, first));
        let names: Vec<_> = earlier.into_iter().chain(fresh).take(count).collect();
        self.steps.extend(names.iter().map(|name| Step::Arrive(spec.to_pod(uid(name), name.clone()))));
        self.note_idle_classes(object);
        if !object.is_generated {
            self.live.insert(object.key.clone(), names);
        }
        Ok(())
    }

    /// The object's last pod has just arrived.
    fn note_idle_classes(&mut self, object: &Object) {
        let Some(Step::Arrive(pod)) = self.steps.last() else { return };
        let is_declared =
            |name: &ContainerName| pod.containers.iter().any(|container| container.name == *name);
        let remarks = [
            (Remark::ClassOnWorkload, object.names_class_itself),
            (Remark::ClassOnSharedPod, object.metadata.names_class() && !pod.is_pinnable()),
            (Remark::ClassOnNoContainer, !object.metadata.container_classes.keys().all(is_declared)),
        ];
        remarks.into_iter().filter(|&(_, applies)| applies).for_each(|(remark, _)| self.note(remark, object));
    }

    /// A Pod's own name, or the object's name with the next unused number from `first` up.
    fn name_for(&mut self, object: &Object, first: u64) -> PodName {
        let mut stem = object.key.name.clone();
        match (object.is_generated, &object.content) {
            (false, Content::Pod(_)) => return stem,
            (false, _) => stem.name.push('-'),
            (true, _) => {}
        }
        let next = self.counters.entry(stem.clone()).or_default();
        *next = first.max(*next);
        loop {
            let name = PodName { namespace: stem.namespace.clone(), name: format!("{}{next}", stem.name) };
            *next += 1;
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }

    fn note(&mut self, remark: Remark, object: &Object) {
        self.notes.entry(remark).or_default().push(object.key.clone());
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherKind => "skipped, not a pod or a built-in workload",
            Self::Owner => "skipped, since what it owns is listed too",
            Self::Finished => "skipped, already finished",
            Self::Deleted => "skipped, being deleted",
            Self::NoReplicas => "skipped, scaled to zero",
            Self::Repeated => "given again, so its earlier pods are deleted first",
            Self::ClassOnWorkload => {
                "berth.dev/class has no effect there; move it to the pod template's annotations"
            }
            Self::ClassOnSharedPod => {
                "berth.dev/class has no effect, since the pod is not Guaranteed or sets spec.resources"
            }
            Self::ClassOnNoContainer => {
                "a berth.dev/class.CONTAINER annotation names a container that the pod lacks"
            }
        })
    }
}

/// No two pods have the same name at one time, so the name will do.
fn uid(name: &PodName) -> PodUid {
    name.to_string().as_str().into()
}

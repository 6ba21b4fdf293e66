//! From objects to the pods that come and go when they are applied in order.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::Arc;

use berth_model::{ContainerName, PodMetadata, PodName, PodSpec, PodUid};

use super::object::{Content, Key, Object};
use super::remark::Remark;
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
    notes: BTreeMap<Remark, Vec<String>>,
    arrivals: usize,
    /// The pods of each object that has not been deleted.
    live: BTreeMap<Key, Vec<PodName>>,
    /// The templates that each custom resource last had.
    parts: BTreeMap<Key, Arc<BTreeSet<Key>>>,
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
                Content::Replicas { .. } if owners.contains(object.whole.as_ref().unwrap_or(&object.key)) => {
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
            let named: Vec<_> = keys.iter().take(MAX_NAMED).map(String::as_str).collect();
            match keys.len() - named.len() {
                0 => format!("{remark}: {}", named.join(", ")),
                more => format!("{remark}: {} and {more} more", named.join(", ")),
            }
        })
    }

    fn apply(&mut self, object: &Object) -> Result<(), TooManyPods> {
        let had_more = self.drop_former_parts(object);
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
            Content::Other if had_more => {}
            Content::Other => self.note(Remark::OtherKind, object),
            Content::BadTemplate(error) => {
                self.notes.entry(Remark::BadTemplate).or_default().push(error.to_string())
            }
        }
        Ok(())
    }

    /// Deletes the pods of the templates that a custom resource no longer has, and returns whether there were any.
    fn drop_former_parts(&mut self, Object { key, whole, parts, .. }: &Object) -> bool {
        let whole = whole.as_ref().unwrap_or(key);
        let former = if parts.is_empty() {
            self.parts.remove(whole)
        } else {
            self.parts.insert(whole.clone(), parts.clone())
        };
        let Some(former) = former.filter(|former| !Arc::ptr_eq(former, parts)) else { return false };
        let gone: Vec<PodName> =
            former.difference(parts).filter_map(|part| self.live.remove(part)).flatten().collect();
        self.steps.extend(gone.iter().map(|name| Step::Leave(uid(name))));
        !gone.is_empty()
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
        self.note_doubts(object, spec);
        if !object.is_generated {
            self.live.insert(object.key.clone(), names);
        }
        Ok(())
    }

    fn note_doubts(&mut self, object: &Object, spec: &Spec) {
        if object.whole.is_some() {
            self.note(Remark::Custom, object);
        }
        let misplaced = spec.misplaced.as_ref().map(|path| path.escape_debug().to_string());
        for (remark, detail) in [(Remark::Misplaced, misplaced), (Remark::NotPinned, spec.why_not_pinned())] {
            if let Some(detail) = detail {
                self.notes.entry(remark).or_default().push(format!("{} ({detail})", object.key));
            }
        }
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
        self.notes.entry(remark).or_default().push(object.key.to_string());
    }
}

/// No two pods have the same name at one time, so the name will do.
fn uid(name: &PodName) -> PodUid {
    name.to_string().as_str().into()
}

//! Classes, drawn at random. The model tells by a class's name what cpuset its containers should have.
//!
//! A run keeps its classes while the node's policy changes under them. It has no static kubelet, which `handback`
//! would refuse most of its pods to.

use berth_engine::{Controller, NodeView};
use berth_managers::{
    Allocator, Class, ClassOffer, Classes, ContainerName, CpuOption, LabelRule, Placement, PodClasses,
    PodMetadata, PodSpec, Scope, TopologyPolicy,
};
use berth_topology::CpuSet;
use fastrand::Rng;

use crate::kubelet::Pod;
use crate::promises::{Breach, Promise, ensure, grant};
use crate::runtime::{Phase, Run};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Plain,
    OptedOut,
    IdleSiblings,
    WithPool,
    /// The pod names a class that it may not have.
    Forbidden,
}

const FORMS: [(&str, Form); 6] = [
    ("plain", Form::Plain),
    ("other", Form::Plain),
    ("out", Form::OptedOut),
    ("idle", Form::IdleSiblings),
    ("wide", Form::WithPool),
    ("forbidden", Form::Forbidden),
];

/// Each class selects the pods that have its name as this label.
const LABEL: &str = "class";

pub(crate) fn draw(rng: &mut Rng) -> Classes {
    let mut classes = Classes::default();
    classes.default.placement = rng.bool().then_some(Placement::BestFit);
    for (name, form) in FORMS {
        let mut class = Class::default();
        class.name = name.into();
        class.pins_cpus = (form == Form::OptedOut).then_some(false);
        (class.idles_siblings, class.shares_pool) = (form == Form::IdleSiblings, form == Form::WithPool);
        let option =
            rng.choice([CpuOption::FullCores, CpuOption::DistributeAcrossNodes, CpuOption::AlignByCache]);
        class.cpu_options.extend(option.map(|option| (option, class.idles_siblings || rng.bool())));
        class.pins_memory = (rng.u8(..4) == 0).then_some(false);
        class.topology = rng.choice(TopologyPolicy::ALL).filter(|_| rng.bool());
        class.scope = rng.choice([Scope::Container, Scope::Pod]).filter(|_| rng.bool());
        class.placement = rng.choice(Placement::ALL).filter(|_| rng.bool());
        let namespace = if form == Form::Forbidden { "elsewhere" } else { "*" };
        let selector = vec![LabelRule::new(LABEL.into(), vec![name.into()], false)];
        classes.offers.push(ClassOffer::new(class, vec![namespace.into()], Some(selector)));
    }
    classes
}

impl Pod {
    pub(crate) fn form(&self, container: &ContainerName) -> Form {
        let PodMetadata { labels, class, container_classes, .. } = &self.metadata;
        let name = container_classes.get(container).or(class.as_ref()).or(labels.get(LABEL));
        let form = |name: &str| FORMS.iter().find(|(known, _)| *known == name).unwrap().1;
        match class.as_deref().map(form) {
            Some(Form::Forbidden) => Form::Forbidden,
            _ => name.map_or(Form::Plain, |name| form(name)),
        }
    }

    pub(crate) fn classes(&self, view: NodeView<'_>) -> PodClasses {
        view.allocator().classes().choose_for(&self.spec, &self.metadata).unwrap_or_default()
    }

    pub(crate) fn allocator(&self, view: NodeView<'_>, container: &ContainerName) -> Allocator {
        view.allocator().under(self.classes(view).of(container)).into_owned()
    }
}

impl World {
    pub(crate) fn has_classes(&self) -> bool {
        !self.node.classes.offers.is_empty()
    }

    pub(crate) fn draw_metadata(&mut self, spec: &PodSpec) -> PodMetadata {
        let mut metadata = PodMetadata::default();
        let allowed = |rng: &mut Rng| FORMS[rng.usize(..FORMS.len() - 1)].0.to_owned();
        match self.rng.u8(..16) {
            _ if !self.has_classes() || !spec.is_pinnable() => return metadata,
            0 if !spec.node_critical => metadata.class = Some("forbidden".into()),
            0..4 => {}
            4..8 => drop(metadata.labels.insert(LABEL.into(), allowed(&mut self.rng))),
            _ => metadata.class = Some(allowed(&mut self.rng)),
        }
        for container in &spec.containers {
            if self.rng.u8(..5) == 0 {
                metadata.container_classes.insert(container.name.clone(), allowed(&mut self.rng));
            }
        }
        metadata
    }

    /// What the runtime's next call says of this pod, or of all.
    pub(crate) fn describe(&self, at: Option<usize>, controller: &mut Controller) {
        let pods = at.map_or(&self.pods[..], |at| &self.pods[at..=at]);
        controller.expect_metadata(pods.iter().map(|pod| (&pod.sandbox, pod.metadata.clone())));
    }

    /// Where a container that holds these online CPUs should run.
    pub(crate) fn cpuset_of(&self, form: Form, held: &CpuSet, pool: &CpuSet) -> CpuSet {
        match form {
            Form::IdleSiblings => {
                self.node.hardware.cores().iter().filter_map(|core| (&core.cpus & held).first()).collect()
            }
            Form::WithPool => held | pool,
            _ => held.clone(),
        }
    }

    /// The CPUs that a container keeps from others if it runs on `cpuset`, with all of them online.
    pub(crate) fn with_idle_siblings(&self, form: Form, cpuset: &CpuSet) -> CpuSet {
        let cores = self.node.hardware.cores().iter().map(|core| &core.cpus);
        cores.filter(|core| form == Form::IdleSiblings && core.intersects(cpuset)).chain([cpuset]).collect()
    }

    /// The number of CPUs that a container holds if it was given this cpuset.
    pub(crate) fn held_count(&self, pod: &Pod, index: usize, cpuset: &CpuSet) -> usize {
        let (view, form) = (self.view().unwrap(), pod.form(&pod.spec.containers[index].name));
        let whole = self.with_idle_siblings(form, cpuset);
        // A sibling that was offline at the time is not part of the grant.
        let held = grant(view.ledger(), pod, index).filter(|_| form == Form::IdleSiblings);
        held.map_or(whole.len(), |held| held.cpus.overlap(&whole))
    }

    /// Nobody runs on idle siblings, or on the own CPUs of a container that has the pool too.
    pub(crate) fn classes_are_kept(&mut self) -> Result<(), Breach> {
        let Some(view) = self.managing().filter(|_| self.has_classes()) else { return Ok(()) };
        let started = || self.runs().filter(|(_, run)| run.phase >= Phase::Started);
        let mut seen = Vec::new();
        for (pod, run) in self.runs() {
            let (id, form, held) =
                (&run.container.id, pod.form(&run.container.name), grant(view.ledger(), pod, run.index));
            let has_cpus = held.is_some_and(|held| !held.cpus.is_empty());
            let may_hold = !matches!(form, Form::OptedOut | Form::Forbidden);
            ensure!(may_hold || !has_cpus, ClassesAreKept, "{id} is {form:?}, and holds {held:?}");
            let is_judged = run.place.is_set && self.is_settled() && !self.lacks_pool();
            let Some(held) = held.filter(|_| has_cpus && is_judged && form != Form::Plain) else { continue };
            for (_, other) in started().filter(|(_, other): &(_, &Run)| other.container.id != *id) {
                let (other, cpus) = (&other.container.id, self.node.cgroups.effective_cpus(other.cgroup()));
                ensure!(
                    !cpus.intersects(&held.cpus),
                    ClassesAreKept,
                    "{id} holds {held}, and {other} runs on {cpus}"
                );
            }
            seen.push(form);
        }
        self.story.count("steps with idle siblings", seen.contains(&Form::IdleSiblings));
        self.story.count("steps with a pinned container on the pool too", seen.contains(&Form::WithPool));
        Ok(())
    }
}

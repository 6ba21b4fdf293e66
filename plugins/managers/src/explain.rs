//! The words of a refusal: what was needed, what would help, and what each NUMA node has free.
//!
//! Where the kubelet has a sentence for the same cause it is kept, for the sake of alerts and searches.

use std::cmp::Reverse;
use std::fmt;

use berth_topology::{Bytes, CpuSet, NodeSet};
use itertools::Itertools;

use crate::admission::{Admission, Demand};
use crate::memory::Shortage;
use crate::remedy::Remedy;
use crate::{
    Allocator, ContainerName, CpuOption, Ledger, MemoryKind, Placement, Reason, Refusal, TopologyPolicy,
    device,
};

/// What did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject<'a> {
    Pod,
    Container(&'a ContainerName),
}

#[derive(Debug)]
pub(crate) enum Problem {
    /// With the number of nodes that each resource needs on an idle machine, if it has a say.
    Unaligned {
        cpu_width: Option<usize>,
        memory_width: Option<usize>,
    },
    /// It would align on an idle machine, but not with the devices that it has.
    DevicesApart,
    PartOfCore,
    TooFewCores {
        available: usize,
    },
    TooFewCpus {
        available: usize,
    },
    LastCpu,
    Memory(Shortage),
    /// A running container could grow, but only further from these nodes than the topology policy allows.
    CpusStay(NodeSet),
    /// A running container's memory nodes have too little.
    MemoryStays(NodeSet),
    /// A running container could shrink only by giving back part of a core.
    SplitsOwnCore,
}

impl Problem {
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Unaligned { .. } | Self::DevicesApart | Self::CpusStay(_) => Reason::TopologyAffinity,
            Self::PartOfCore | Self::TooFewCores { .. } | Self::SplitsOwnCore => Reason::SmtAlignment,
            Self::TooFewCpus { .. } | Self::LastCpu | Self::Memory(_) | Self::MemoryStays(_) => {
                Reason::UnexpectedAdmission
            }
        }
    }
}

/// Where an admission stopped.
pub(crate) struct Failure<'a> {
    pub(crate) subject: Subject<'a>,
    pub(crate) demand: Demand,
    pub(crate) problem: Problem,
}

/// The most kinds of node that a message describes.
const MAX_LISTED: usize = 8;

impl Admission<'_> {
    /// `fits_alone` tells whether the pod would be admitted if there were no others, and `works` tries a remedy.
    pub(crate) fn refuse(
        &self,
        failure: &Failure<'_>,
        fits_alone: bool,
        works: &dyn Fn(Remedy) -> bool,
    ) -> Refusal {
        self.refusal(failure, &self.account(failure, fits_alone, works))
    }

    /// For a pod that fails on an idle machine too, where it meets the `lasting` failure. What other pods hold is
    /// then beside the point.
    pub(crate) fn refuse_for_good(
        &self,
        ledger: &Ledger,
        failure: &Failure<'_>,
        alone: &Self,
        lasting: &Failure<'_>,
    ) -> Refusal {
        match (&failure.problem, &lasting.problem) {
            // These have the kubelet's sentence, which counts what is available now.
            (Problem::TooFewCpus { .. }, Problem::TooFewCpus { .. })
            | (Problem::TooFewCores { .. }, Problem::TooFewCores { .. }) => {
                self.refuse(failure, false, &|it| self.is_admitted_after(it, failure.subject, Some(ledger)))
            }
            _ => {
                let works = |remedy| self.is_admitted_after(remedy, lasting.subject, None);
                self.refusal(failure, &alone.account(lasting, false, &works))
            }
        }
    }

    fn refusal(&self, failure: &Failure<'_>, account: &str) -> Refusal {
        // The longest part comes last, since the kubelet may cut a message short.
        Refusal {
            reason: failure.problem.reason(),
            message: format!("{account}. Free now: {}", self.free(failure)),
        }
    }

    /// What was needed, why it cannot be had, and what would help.
    fn account(&self, failure: &Failure<'_>, fits_alone: bool, works: &dyn Fn(Remedy) -> bool) -> String {
        let Failure { subject, demand, .. } = failure;
        let places = device::whereabouts(&self.devices(*subject));
        let near = if places.is_empty() { places } else { format!(" near {places}") };
        let (cause, candidates) =
            self.lack_of_kind(demand).unwrap_or_else(|| self.cause_and_remedies(failure));
        let remedies = Remedy::working(&candidates, works).iter().join(", or ");
        let (wait, joint) =
            if fits_alone { ("Wait until other pods end", ", or ") } else { ("Waiting will not help", "; ") };
        let joint = if remedies.is_empty() { "" } else { joint };
        format!("{subject}{} needs {demand}{near}: {cause}. {wait}{joint}{remedies}", self.of_class())
    }

    /// The class, with those of its fields that narrow the choice.
    fn of_class(&self) -> String {
        let class = &self.allocator.class;
        let limits = [
            class.core_type.map(|wanted| format!("{} cores only", wanted.name())),
            class.is_isolated.then(|| "isolated CPUs only".to_owned()),
            class.idles_siblings.then(|| "whole cores, for idle siblings".to_owned()),
            class.memory_type.map(|wanted| format!("{} memory only", wanted.name())),
        ];
        match (class.name.escape_debug(), limits.into_iter().flatten().join(", ")) {
            _ if class.name.is_empty() => String::new(),
            (name, limits) if limits.is_empty() => format!(" of class {name}"),
            (name, limits) => format!(" of class {name} ({limits})"),
        }
    }

    /// For a class that asks for what this machine does not have at all.
    fn lack_of_kind(&self, demand: &Demand) -> Option<(String, Vec<Remedy>)> {
        let Allocator { class, cpu, memory, .. } = self.allocator;
        if class.is_isolated && demand.cpus > 0 && cpu.on_offer(&CpuSet::new()).is_empty() {
            let cause = "the kernel has no isolated CPUs that it could be given";
            return Some((
                cause.into(),
                vec![Remedy::Provide("boot the node with isolcpus, or use another class")],
            ));
        }
        let wanted = class.memory_type.filter(|_| !demand.memory.is_empty() && memory.nodes().is_empty())?;
        let remedy = "have the class only prefer that type, or use another class";
        Some((format!("the machine has no {} memory", wanted.name()), vec![Remedy::Provide(remedy)]))
    }

    /// The remedies are those worth trying.
    fn cause_and_remedies(&self, failure: &Failure<'_>) -> (String, Vec<Remedy>) {
        use Remedy::{
            Anew, AtMost, BestFit, DevicesOfOneNode, Exactly, Fraction, Less, NoIdleSiblings, PartsOfCores,
        };
        const BEST_EFFORT: Remedy = Remedy::Policy(TopologyPolicy::BestEffort);
        let (requested, core) = (failure.demand.cpus, self.allocator.cpu.granule());
        let policy = self.allocator.policy.topology;
        let locality =
            |why: &str| format!("Resources cannot be allocated with Topology locality under {policy}: {why}");
        let fewer = |available: usize| {
            let at_most = (1..requested).contains(&available).then_some(AtMost(available));
            at_most.into_iter().chain([Less, Fraction]).collect()
        };
        match failure.problem {
            Problem::Unaligned { cpu_width, memory_width } => {
                let (why, mut remedies) = self.unaligned(failure, cpu_width, memory_width);
                remedies.extend([Less, Fraction, BEST_EFFORT]);
                (locality(&why), remedies)
            }
            Problem::DevicesApart => {
                let why =
                    format!("{}, and the kubelet does not pick them again", self.devices_apart(failure));
                let best_fit = self.is_as_kubelet().then_some(BestFit);
                (locality(&why), best_fit.into_iter().chain([BEST_EFFORT, DevicesOfOneNode]).collect())
            }
            Problem::PartOfCore => (
                format!("requested {requested} cpus not multiple cpus per core = {core}"),
                vec![
                    Exactly(requested.next_multiple_of(core)),
                    Less,
                    if self.allocator.class.idles_siblings { NoIdleSiblings } else { PartsOfCores },
                ],
            ),
            Problem::TooFewCores { available } => {
                let has_init = self.is_as_kubelet() && !self.own_cpus(failure.subject).is_empty();
                let cause = format!(
                    "not enough free physical CPUs: available physical CPUs = {available}, requested CPUs = \
                     {requested}, CPUs per core = {core}{}",
                    if has_init { " (those of its init containers do not count)" } else { "" },
                );
                (cause, fewer(available))
            }
            Problem::TooFewCpus { available } => (
                format!(
                    "not enough cpus available to satisfy request: requested={requested}, available={available}"
                ),
                fewer(available),
            ),
            Problem::LastCpu => (
                if self.allocator.cpu.has(CpuOption::StrictReservation) {
                    "under strict-cpu-reservation that would leave no CPU for shared containers".to_owned()
                } else {
                    "that would leave no CPU for shared containers".to_owned()
                },
                fewer(requested.saturating_sub(core)),
            ),
            Problem::Memory(shortage) => self.short_of_memory(&failure.demand, shortage),
            Problem::CpusStay(ref nodes) if nodes.is_empty() => (
                locality("the free CPUs are on too many NUMA nodes, or away from its devices"),
                vec![Less, BEST_EFFORT],
            ),
            Problem::CpusStay(ref nodes) => (
                locality(&format!("it runs on NUMA nodes {nodes}, and too few CPUs are free within reach")),
                vec![Less, Anew, BEST_EFFORT],
            ),
            Problem::MemoryStays(ref nodes) => (
                format!("while it runs its memory stays on NUMA nodes {nodes}, where too little is free"),
                vec![Less, Anew],
            ),
            Problem::SplitsOwnCore => {
                (format!("no whole cores of its own add up to {requested}"), vec![Anew])
            }
        }
    }

    /// With the remedies that are particular to the cause.
    fn unaligned(
        &self,
        failure: &Failure<'_>,
        cpu_width: Option<usize>,
        memory_width: Option<usize>,
    ) -> (String, Vec<Remedy>) {
        let (own, tying) = (self.own_cpus(failure.subject), self.tying_cpus(failure.subject));
        let width = cpu_width.max(memory_width).unwrap_or(1);
        match (cpu_width, memory_width) {
            _ if failure.demand.cpus > self.candidates(&own).len() => {
                ("the whole machine has too few free CPUs".into(), Vec::new())
            }
            _ if self.allocator.policy.topology == TopologyPolicy::SingleNode && width > 1 => {
                ("that is more than any one NUMA node has".into(), Vec::new())
            }
            (Some(cpus), Some(memory)) if cpus != memory && self.is_as_kubelet() => (
                format!(
                    "its CPUs fit on {} and its memory on {}, and the two must match",
                    Nodes(cpus),
                    Nodes(memory)
                ),
                vec![Remedy::BestFit],
            ),
            (Some(_), _) if !tying.is_empty() && failure.subject != Subject::Pod && self.is_as_kubelet() => (
                format!(
                    "it must share {} with the CPUs that an init container has on {}",
                    Nodes(width),
                    self.allocator.machine.nodes_of(&tying)
                ),
                vec![Remedy::PodScope, Remedy::BestFit],
            ),
            _ => (format!("it must fit on {}, and does not", Nodes(width)), Vec::new()),
        }
    }

    fn devices_apart(&self, Failure { subject, demand, .. }: &Failure<'_>) -> String {
        let (offer, devices) = (self.offer(*subject, demand, true), self.devices(*subject));
        let spread = device::hints(self.allocator.merger.nodes(), devices.values().flatten(), 0, &[]);
        let own = (offer.cpus.map(|hints| ("CPUs fit", hints.width)))
            .or(offer.memory.map(|hints| ("memory fits", hints.width)));
        match (own, spread) {
            (Some((part, width)), Some(spread)) if width != spread.width => {
                format!("its {part} on {} and its devices lie on {}", Nodes(width), spread.width)
            }
            _ => "its devices can never align".into(),
        }
    }

    fn is_as_kubelet(&self) -> bool {
        self.allocator.placement() == Placement::Kubelet
    }

    fn short_of_memory(&self, demand: &Demand, shortage: Shortage) -> (String, Vec<Remedy>) {
        let memory = &self.allocator.memory;
        let is_absent =
            |&&kind: &&MemoryKind| memory.nodes().iter().all(|node| memory.allocatable(node, kind) == 0);
        if let Some(kind) = demand.memory.keys().find(is_absent) {
            return (
                format!("no NUMA node has any {kind}"),
                vec![Remedy::Provide("set some up, or ask for another kind")],
            );
        }
        let cause = match shortage {
            Shortage::NoRoom if self.usage.groups.is_empty() => {
                "no NUMA nodes with enough memory are available"
            }
            Shortage::NoRoom => {
                "no NUMA nodes with enough memory are available, as nodes in use serve only in the same group"
            }
            Shortage::Elsewhere => {
                "the NUMA nodes that the topology policy chose have too little memory or serve another group, and \
                 it may not go to those that have enough"
            }
            Shortage::Misaligned => "its memory fits only on more NUMA nodes than the topology policy allows",
        };
        let largest =
            |kind| memory.nodes().iter().map(|node| memory.allocatable(node, kind)).max().unwrap_or(0);
        let excess = demand.memory.iter().find(|&(&kind, &bytes)| bytes > largest(kind));
        let excess = excess.map(|(&kind, _)| {
            format!("no one NUMA node has more than {}, and ", Memory(kind, largest(kind)))
        });
        let looser = [TopologyPolicy::BestEffort, TopologyPolicy::None].map(Remedy::Policy);
        let remedies =
            [Remedy::Less].into_iter().chain(looser.into_iter().filter(|_| shortage != Shortage::NoRoom));
        (excess.unwrap_or_default() + cause, remedies.collect())
    }

    /// Nodes with the same to offer are named together, and of too many kinds only those with most.
    fn free(&self, Failure { subject, demand, .. }: &Failure<'_>) -> String {
        let Allocator { machine, cpu, memory, merger, .. } = self.allocator;
        let candidates = cpu.usable(self.candidates(&self.own_cpus(*subject)), cpu.grain());
        let mut offers: Vec<(NodeSet, Demand, Option<&NodeSet>)> = Vec::new();
        for node in merger.nodes().iter().filter_map(|node| machine.node(node)) {
            let free = |&kind| (kind, memory.free(&self.usage, node.id, kind));
            let offer = Demand {
                cpus: node.cpus.overlap(&candidates),
                memory: demand.memory.keys().map(free).collect(),
            };
            let group =
                self.usage.groups.keys().find(|group| !offer.memory.is_empty() && group.contains(node.id));
            match offers.iter_mut().find(|(_, other, of)| (other, *of) == (&offer, group)) {
                Some((nodes, ..)) => nodes.insert(node.id),
                None => offers.push(([node.id].into_iter().collect(), offer, group)),
            }
        }
        let mut rest = String::new();
        if offers.len() > MAX_LISTED {
            offers.sort_by_key(|(_, offer, _)| {
                Reverse((offer.cpus.min(demand.cpus), offer.memory.values().next().copied()))
            });
            let others: usize = offers.drain(MAX_LISTED..).map(|(nodes, ..)| nodes.len()).sum();
            rest = format!("; {others} more with less");
        }
        let described = offers.iter().format_with("; ", |(nodes, offer, group), f| {
            let (noun, verb) = if nodes.len() == 1 { ("node", "has") } else { ("nodes", "each have") };
            f(&format_args!("{noun} {nodes} {verb} {}", Cpus(offer.cpus)))?;
            offer
                .memory
                .iter()
                .try_for_each(|(&kind, &bytes)| f(&format_args!(", {}", Memory(kind, bytes))))?;
            match group {
                Some(group) if group.len() > 1 => f(&format_args!(" (in use as group {group})")),
                Some(_) => f(&" (in use alone)"),
                None => Ok(()),
            }
        });
        format!("{described}{rest}")
    }
}

pub(crate) struct Cpus(pub(crate) usize);
struct Nodes(usize);
struct Memory(MemoryKind, u64);

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} NUMA node{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Bytes(self.1), self.0)
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod => f.write_str("the pod"),
            Self::Container(name) => write!(f, "container {name}"),
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = (self.cpus > 0).then(|| Cpus(self.cpus).to_string());
        let memory = self.memory.iter().map(|(&kind, &bytes)| Memory(kind, bytes).to_string());
        cpus.into_iter().chain(memory).format(", ").fmt(f)
    }
}

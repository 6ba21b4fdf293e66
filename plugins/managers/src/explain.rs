//! The words of a refusal: what was needed, what would help, and what each NUMA node has free.
//!
//! Where the kubelet has a sentence for the same cause it is kept, for the sake of alerts and searches.

use std::cmp::Reverse;
use std::fmt;

use berth_topology::{Bytes, CpuSet, NodeSet};
use itertools::Itertools;

use crate::admission::{Admission, Demand};
use crate::memory::Shortage;
use crate::{
    Allocator, ContainerName, CpuOption, MemoryKind, Placement, Reason, Refusal, TopologyPolicy, device,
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
    /// `fits_alone` tells whether the pod would be admitted if there were no others.
    pub(crate) fn refuse(&self, failure: &Failure<'_>, fits_alone: bool) -> Refusal {
        self.refusal(failure, &self.account(failure, fits_alone))
    }

    /// For a pod that fails on an idle machine too, where it meets the `lasting` failure. What other pods hold is
    /// then beside the point.
    pub(crate) fn refuse_for_good(
        &self,
        failure: &Failure<'_>,
        alone: &Self,
        lasting: &Failure<'_>,
    ) -> Refusal {
        match (&failure.problem, &lasting.problem) {
            // These have the kubelet's sentence, which counts what is available now.
            (Problem::TooFewCpus { .. }, Problem::TooFewCpus { .. })
            | (Problem::TooFewCores { .. }, Problem::TooFewCores { .. }) => self.refuse(failure, false),
            _ => self.refusal(failure, &alone.account(lasting, false)),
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
    fn account(&self, failure: &Failure<'_>, fits_alone: bool) -> String {
        let Failure { subject, demand, .. } = failure;
        let places = device::whereabouts(&self.devices(*subject));
        let near = if places.is_empty() { places } else { format!(" near {places}") };
        let (cause, remedy) = self.lack_of_kind(demand).unwrap_or_else(|| self.cause_and_remedy(failure));
        let wait = if fits_alone { "Wait until other pods end, or" } else { "Waiting will not help;" };
        format!("{subject}{} needs {demand}{near}: {cause}. {wait} {remedy}", self.of_class())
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
    fn lack_of_kind(&self, demand: &Demand) -> Option<(String, String)> {
        let Allocator { class, cpu, memory, .. } = self.allocator;
        if class.is_isolated && demand.cpus > 0 && cpu.on_offer(&CpuSet::new()).is_empty() {
            let cause = "the kernel has no isolated CPUs that it could be given";
            return Some((cause.into(), "boot the node with isolcpus, or use another class".into()));
        }
        let wanted = class.memory_type.filter(|_| !demand.memory.is_empty() && memory.nodes().is_empty())?;
        let remedy = "have the class only prefer that type, or use another class";
        Some((format!("the machine has no {} memory", wanted.name()), remedy.into()))
    }

    fn cause_and_remedy(&self, failure: &Failure<'_>) -> (String, String) {
        let (requested, core) = (failure.demand.cpus, self.allocator.cpu.granule());
        let policy = self.allocator.policy.topology;
        let locality =
            |why: &str| format!("Resources cannot be allocated with Topology locality under {policy}: {why}");
        let fewer = |available: usize| match available {
            0 => "ask for a fraction of a CPU, which runs shared".to_owned(),
            _ if available >= requested => "ask for a number that the free cores add up to".to_owned(),
            _ => format!("ask for at most {}", Cpus(available)),
        };
        match failure.problem {
            Problem::Unaligned { cpu_width, memory_width } => {
                let (why, remedy) = self.unaligned(failure, cpu_width, memory_width);
                (locality(&why), remedy.to_owned())
            }
            Problem::DevicesApart => (
                locality("its devices can never align, and the kubelet does not pick them again"),
                "delete the pod and create it anew. If no devices would do, ask for what one node has, or set the policy to best-effort".to_owned(),
            ),
            Problem::PartOfCore => (
                format!("requested {requested} cpus not multiple cpus per core = {core}"),
                format!(
                    "ask for {}, or turn {} off",
                    requested.next_multiple_of(core),
                    if self.allocator.class.idles_siblings { "siblingThreads" } else { "full-pcpus-only" }
                ),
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
                "ask for less, or set the policy to best-effort".to_owned(),
            ),
            Problem::CpusStay(ref nodes) => (
                locality(&format!("it runs on NUMA nodes {nodes}, and too few CPUs are free within reach")),
                "ask for less, create the pod anew, or set the policy to best-effort".to_owned(),
            ),
            Problem::MemoryStays(ref nodes) => (
                format!("while it runs its memory stays on NUMA nodes {nodes}, where too little is free"),
                "ask for less, or create the pod anew".to_owned(),
            ),
            Problem::SplitsOwnCore => (
                format!("no whole cores of its own add up to {requested}"),
                "ask for a number that they add up to, or create the pod anew".to_owned(),
            ),
        }
    }

    fn unaligned(
        &self,
        failure: &Failure<'_>,
        cpu_width: Option<usize>,
        memory_width: Option<usize>,
    ) -> (String, &'static str) {
        let (own, tying) = (self.own_cpus(failure.subject), self.tying_cpus(failure.subject));
        let width = cpu_width.max(memory_width).unwrap_or(1);
        match (cpu_width, memory_width) {
            _ if failure.demand.cpus > self.candidates(&own).len() => {
                ("the whole machine has too few free CPUs".into(), "ask for fewer")
            }
            _ if self.allocator.policy.topology == TopologyPolicy::SingleNode && width > 1 => (
                "that is more than any one NUMA node has".into(),
                "ask for less, or set the policy to best-effort",
            ),
            (Some(cpus), Some(memory)) if cpus != memory && self.is_as_kubelet() => (
                format!(
                    "its CPUs fit on {} and its memory on {}, and the two must match",
                    Nodes(cpus),
                    Nodes(memory)
                ),
                "ask for CPUs and memory in the proportion that a node has them, or set the policy to best-effort",
            ),
            (Some(_), _) if !tying.is_empty() && failure.subject != Subject::Pod && self.is_as_kubelet() => (
                format!(
                    "it must share {} with the CPUs that an init container has on {}",
                    Nodes(width),
                    self.allocator.machine.nodes_of(&tying)
                ),
                "set topologyManagerScope to pod, or ask for less",
            ),
            _ => (
                format!("it must fit on {}, and does not", Nodes(width)),
                "ask for less, or set the policy to best-effort",
            ),
        }
    }

    fn is_as_kubelet(&self) -> bool {
        self.allocator.placement() == Placement::Kubelet
    }

    fn short_of_memory(&self, demand: &Demand, shortage: Shortage) -> (String, String) {
        let memory = &self.allocator.memory;
        let is_absent =
            |&&kind: &&MemoryKind| memory.nodes().iter().all(|node| memory.allocatable(node, kind) == 0);
        if let Some(kind) = demand.memory.keys().find(is_absent) {
            return (format!("no NUMA node has any {kind}"), "set some up, or ask for another kind".into());
        }
        let cause = match shortage {
            Shortage::NoRoom if self.usage.groups.is_empty() => {
                "no NUMA nodes with enough memory are available"
            }
            Shortage::NoRoom => {
                "no NUMA nodes with enough memory are available, as nodes in use serve only in the same group"
            }
            Shortage::Misaligned => "its memory fits only on more NUMA nodes than the topology policy allows",
        };
        let largest =
            |kind| memory.nodes().iter().map(|node| memory.allocatable(node, kind)).max().unwrap_or(0);
        let excess = demand.memory.iter().find(|&(&kind, &bytes)| bytes > largest(kind));
        let excess = excess.map(|(&kind, _)| {
            format!("no one NUMA node has more than {}, and ", Memory(kind, largest(kind)))
        });
        (excess.unwrap_or_default() + cause, "ask for less".into())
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

struct Cpus(usize);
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

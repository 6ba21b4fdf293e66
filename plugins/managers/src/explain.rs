//! The words of a refusal: what was needed, what would help, and what each NUMA node has free.
//!
//! Where the kubelet has a sentence for the same cause it is kept, for the sake of alerts and searches.

use std::fmt;

use berth_topology::{Bytes, NodeSet};
use itertools::Itertools;

use crate::admission::{Admission, Demand};
use crate::memory::Shortage;
use crate::{ContainerName, MemoryKind, Reason, Refusal, TopologyPolicy};

/// What did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject<'a> {
    Pod,
    Container(&'a ContainerName),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Problem {
    /// With the number of nodes that each resource needs on an idle machine, if it has a say.
    Unaligned {
        cpu_width: Option<usize>,
        memory_width: Option<usize>,
    },
    PartOfCore,
    TooFewCores {
        available: usize,
    },
    TooFewCpus {
        available: usize,
    },
    LastCpu,
    Memory(Shortage),
}

impl Admission<'_> {
    pub(crate) fn refuse(&self, subject: Subject<'_>, demand: &Demand, problem: Problem) -> Refusal {
        let reason = match problem {
            Problem::Unaligned { .. } => Reason::TopologyAffinity,
            Problem::PartOfCore | Problem::TooFewCores { .. } => Reason::SmtAlignment,
            Problem::TooFewCpus { .. } | Problem::LastCpu | Problem::Memory(_) => Reason::UnexpectedAdmission,
        };
        let (cause, remedy) = self.cause_and_remedy(subject, demand, problem);
        // The longest part comes last, since the kubelet may cut a message short.
        let message =
            format!("{subject} needs {demand}: {cause}. {remedy}. Free now: {}", self.free(subject, demand));
        Refusal { reason, message }
    }

    fn cause_and_remedy(&self, subject: Subject<'_>, demand: &Demand, problem: Problem) -> (String, String) {
        let (requested, core) = (demand.cpus, self.allocator.cpu.granule());
        let fewer = |available: usize| match (requested.saturating_sub(available), available) {
            (0, _) => "Ask for a number that the free cores add up to".to_owned(),
            (short, 0) => format!("Wait until other pods give back {}", Cpus(short)),
            (short, _) => {
                format!("Wait until other pods give back {}, or ask for at most {available}", Cpus(short))
            }
        };
        match problem {
            Problem::Unaligned { cpu_width, memory_width } => {
                self.unaligned(subject, demand, cpu_width, memory_width)
            }
            Problem::PartOfCore => (
                format!("requested {requested} cpus not multiple cpus per core = {core}"),
                format!("Ask for {}, or turn full-pcpus-only off", requested.next_multiple_of(core)),
            ),
            Problem::TooFewCores { available } => (
                format!(
                    "not enough free physical CPUs: available physical CPUs = {available}, requested CPUs = \
                     {requested}, CPUs per core = {core}"
                ),
                fewer(available),
            ),
            Problem::TooFewCpus { available } => (
                format!(
                    "not enough cpus available to satisfy request: requested={requested}, available={available}"
                ),
                fewer(available),
            ),
            Problem::LastCpu => (
                "under strict-cpu-reservation that would leave no CPU for shared containers".to_owned(),
                fewer(requested.saturating_sub(core)),
            ),
            Problem::Memory(shortage) => {
                let cause = match shortage {
                    Shortage::NoRoom => "no NUMA nodes with enough memory are available to it",
                    Shortage::Misaligned => {
                        "its memory fits only on more NUMA nodes than the topology policy allows"
                    }
                };
                let groups =
                    "Nodes in use serve only in the same group; ask for less, or wait until other pods end";
                (
                    cause.to_owned(),
                    if self.usage.groups.is_empty() { "Ask for less" } else { groups }.to_owned(),
                )
            }
        }
    }

    fn unaligned(
        &self,
        subject: Subject<'_>,
        demand: &Demand,
        cpu_width: Option<usize>,
        memory_width: Option<usize>,
    ) -> (String, String) {
        let policy = self.allocator.policy.topology;
        let width = cpu_width.max(memory_width).unwrap_or(1);
        let tied = self.allocator.machine.nodes_of(&self.own_cpus(subject));
        let (why, remedy) = match (cpu_width, memory_width) {
            _ if demand.cpus > self.candidates(&self.own_cpus(subject)).len() => (
                "the whole machine has too few free CPUs".to_owned(),
                "Wait until other pods end, or ask for fewer",
            ),
            _ if policy == TopologyPolicy::SingleNode && width > 1 => (
                "that is more than any one NUMA node has".to_owned(),
                "Ask for no more than one node has, or set the policy to restricted or best-effort",
            ),
            (Some(cpus), Some(memory)) if cpus != memory => (
                format!(
                    "its CPUs fit on {} and its memory on {}, and the two must match",
                    Nodes(cpus),
                    Nodes(memory)
                ),
                "Ask for CPUs and memory in the proportion that a node has them, or set the policy to best-effort",
            ),
            (Some(_), _) if !tied.is_empty() && subject != Subject::Pod => (
                format!("it must share {} with the CPUs that an init container has on {tied}", Nodes(width)),
                "Set topologyManagerScope to pod, wait until other pods end, or ask for less",
            ),
            _ => (
                format!("that fits on {} of an idle machine, but not now", Nodes(width)),
                "Wait until other pods end, ask for less, or set the policy to best-effort",
            ),
        };
        (
            format!("Resources cannot be allocated with Topology locality under {policy}: {why}"),
            remedy.to_owned(),
        )
    }

    /// Nodes with the same to offer are named together, which keeps the text short on a large machine.
    fn free(&self, subject: Subject<'_>, demand: &Demand) -> String {
        let (allocator, candidates) = (self.allocator, self.candidates(&self.own_cpus(subject)));
        let mut offers: Vec<(NodeSet, Demand, Option<&NodeSet>)> = Vec::new();
        for node in allocator.merger.nodes().iter().filter_map(|node| allocator.machine.node(node)) {
            let free = |&kind| (kind, allocator.memory.free(&self.usage, node.id, kind));
            let offer = Demand {
                cpus: node.cpus.overlap(&candidates),
                memory: demand.memory.keys().map(free).collect(),
            };
            let group =
                self.usage.groups.keys().find(|group| !offer.memory.is_empty() && group.contains(node.id));
            match offers
                .iter_mut()
                .find(|(_, other, of)| (other.cpus, &other.memory, *of) == (offer.cpus, &offer.memory, group))
            {
                Some((nodes, ..)) => nodes.insert(node.id),
                None => offers.push(([node.id].into_iter().collect(), offer, group)),
            }
        }
        let described = offers.iter().format_with("; ", |(nodes, offer, group), f| {
            f(&format_args!("{} {nodes} ", if nodes.len() == 1 { "node" } else { "nodes" }))?;
            f(&format_args!("{} {}", if nodes.len() == 1 { "has" } else { "each have" }, Cpus(offer.cpus)))?;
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
        described.to_string()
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

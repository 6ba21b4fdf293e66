//! What would get a refused pod a place. A remedy is named only after the allocator has tried it.

use std::fmt;

use berth_topology::NodeSet;

use crate::admission::Admission;
use crate::explain::{Cpus, Subject};
use crate::{
    Allocator, Class, ContainerSpec, CpuOption, Ledger, MemoryKind, MilliCpu, Placement, Request, Scope,
    TopologyPolicy,
};

/// The least memory that a container is thought to run with.
const LEAST_MEMORY: u64 = 16 << 20;

/// The most NUMA nodes on which a pod's devices are tried.
const MAX_TRIED: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    Exactly(usize),
    AtMost(usize),
    Less,
    Fraction,
    Policy(TopologyPolicy),
    PodScope,
    BestFit,
    PartsOfCores,
    NoIdleSiblings,
    DevicesOfOneNode,
    /// For a running container, which cannot move.
    Anew,
    /// The machine lacks something altogether, so there is nothing to try.
    Provide(&'static str),
}

impl Remedy {
    /// Those of `candidates` that work. Of the changes of size, and of those of the policy, only the first.
    pub(crate) fn working(candidates: &[Self], works: &dyn Fn(Self) -> bool) -> Vec<Self> {
        let is_like = |one: Self, other: Self| {
            (one.is_size() && other.is_size()) || matches!((one, other), (Self::Policy(_), Self::Policy(_)))
        };
        let mut found: Vec<Self> = Vec::new();
        for &remedy in candidates {
            let is_new = !found.iter().any(|&earlier| is_like(earlier, remedy));
            if is_new && (matches!(remedy, Self::Provide(_)) || works(remedy)) {
                found.push(remedy);
            }
        }
        found
    }

    fn is_size(self) -> bool {
        matches!(self, Self::Exactly(_) | Self::AtMost(_) | Self::Less | Self::Fraction)
    }

    /// The class with this change, if it is one of settings.
    pub(crate) fn class(self, class: &Class) -> Option<Class> {
        let mut class = class.clone();
        match self {
            Self::Policy(policy) => class.topology = Some(policy),
            Self::PodScope => class.scope = Some(Scope::Pod),
            Self::BestFit => class.placement = Some(Placement::BestFit),
            Self::PartsOfCores => drop(class.cpu_options.insert(CpuOption::FullCores, false)),
            Self::NoIdleSiblings => class.idles_siblings = false,
            _ => return None,
        }
        Some(class)
    }

    /// Asking for less goes for the whole pod, and a number of CPUs for its `subject`.
    pub(crate) fn resize(self, container: &mut ContainerSpec, subject: Subject<'_>, allocator: &Allocator) {
        let whole = |count: usize| MilliCpu(count as u64 * 1000);
        match self {
            Self::Exactly(count) | Self::AtMost(count) if subject == Subject::Container(&container.name) => {
                container.cpu = whole(count);
            }
            Self::Fraction if subject == Subject::Pod || subject == Subject::Container(&container.name) => {
                container.cpu = MilliCpu(500);
            }
            Self::Less => {
                container.cpu = container.cpu.min(whole(allocator.cpu.granule()));
                for (kind, bytes) in &mut container.memory {
                    *bytes = (*bytes).min(if let MemoryKind::Hugepages(page) = kind {
                        *page
                    } else {
                        LEAST_MEMORY
                    });
                }
            }
            _ => {}
        }
    }
}

impl Admission<'_> {
    /// Whether the pod would be admitted after `remedy`: beside the pods of `ledger`, or with none on an idle machine.
    pub(crate) fn is_admitted_after(
        &self,
        remedy: Remedy,
        subject: Subject<'_>,
        ledger: Option<&Ledger>,
    ) -> bool {
        let mut containers = self.request.containers.to_vec();
        for container in &mut containers {
            let allocator = self.allocators.of(&container.name);
            remedy.resize(container, subject, allocator);
        }
        let request = Request {
            containers: &containers,
            totals: self.request.totals.filter(|_| !remedy.is_size()),
            free_hugepages: ledger.and(self.request.free_hugepages),
            ..self.request.clone()
        };
        let (changed, idle) = (self.allocators.relaxed(|class| remedy.class(class)), Ledger::default());
        let fits = |request: &Request<'_>| {
            changed.as_ref().unwrap_or(self.allocators).trial(ledger.unwrap_or(&idle), request).is_ok()
        };
        if remedy != Remedy::DevicesOfOneNode {
            return fits(&request);
        }
        let nodes: NodeSet = self.devices(subject).values().flatten().map(|device| &device.nodes).collect();
        nodes.iter().take(MAX_TRIED).any(|node| {
            let mut devices = request.devices.cloned().unwrap_or_default();
            let all = devices.values_mut().flat_map(|held| held.values_mut().flatten());
            all.for_each(|device| device.nodes = [node].into_iter().collect());
            fits(&Request { devices: Some(&devices), ..request.clone() })
        })
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exactly(count) => write!(f, "ask for {count}"),
            Self::AtMost(count) => write!(f, "ask for at most {}", Cpus(count)),
            Self::Less => f.write_str("ask for less"),
            Self::Fraction => f.write_str("ask for a fraction of a CPU, which runs shared"),
            Self::Policy(policy) => write!(f, "set the policy to {policy}"),
            Self::PodScope => f.write_str("set topologyManagerScope to pod"),
            Self::BestFit => f.write_str("set placement to best-fit"),
            Self::PartsOfCores => f.write_str("turn full-pcpus-only off"),
            Self::NoIdleSiblings => f.write_str("set siblingThreads to used"),
            Self::DevicesOfOneNode => {
                f.write_str("replace it with a pod whose devices are all on one NUMA node")
            }
            Self::Anew => f.write_str("create the pod anew"),
            Self::Provide(what) => f.write_str(what),
        }
    }
}

//! Classes: policies for single workloads, which the admin defines and hands out.

mod offer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_topology::{CoreType, CpuSet, Machine, MemoryType};
use serde::{Deserialize, Serialize};

pub use self::offer::{ClassOffer, Classes, LabelRule};
use crate::cpu::CLASHES;
use crate::{ContainerName, CpuOption, CpuPolicy, MemoryPolicy, Policy, Scope, TopologyPolicy};

/// How the containers of a class are placed. What it does not state is as on the node.
///
/// The state file and reports hold it in this form, so a field cannot be renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Class {
    /// Empty for that of the pods which have none.
    pub name: String,
    /// `cpuManagerPolicy` is `static`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pins_cpus: Option<bool>,
    /// The options that are turned on or off.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cpu_options: BTreeMap<CpuOption, bool>,
    /// `memoryManagerPolicy` is `Static`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pins_memory: Option<bool>,
    /// `topologyManagerPolicy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<TopologyPolicy>,
    /// `topologyManagerScope`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// The topology option `prefer-closest-numa-nodes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefer_closest: Option<bool>,
    /// `placement`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// A container holds whole cores, and runs on one thread of each.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub idles_siblings: bool,
    /// The cores that it may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core_type: Option<CoreType>,
    /// The memory that it is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_type: Option<MemoryType>,
    /// Other memory will do if there is too little of that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_memory_type_optional: bool,
    /// It runs on the shared pool beside its own CPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_pool: bool,
    /// Its CPUs are among the kernel's `isolcpus`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_isolated: bool,
    /// It is told its place, in variables and a file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_told: bool,
}

/// How to choose among the places that a policy allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Placement {
    /// Exactly as the kubelet does.
    #[default]
    Kubelet,
    /// Beside most devices, unsplit, and where it leaves the most useful room.
    BestFit,
}

/// The classes of one pod's containers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodClasses {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pod: Option<Arc<Class>>,
    /// Those that differ from the pod's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) containers: BTreeMap<ContainerName, Option<Arc<Class>>>,
}

impl Placement {
    /// Every placement.
    pub const ALL: [Self; 2] = [Self::Kubelet, Self::BestFit];

    /// Its value for `placement`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::BestFit => "best-fit",
        }
    }
}

impl Class {
    /// Whether a container's cpuset is just the CPUs that it holds.
    pub fn runs_as_held(&self) -> bool {
        !self.idles_siblings && !self.shares_pool
    }

    /// Whether a container that was pinned with no regard to the class would get another cpuset under it.
    pub fn changes_a_pin(&self) -> bool {
        !self.runs_as_held() || self.pins_cpus == Some(false)
    }

    /// The CPUs that a container holds if it was given this cpuset. `None` if the class never gives such a one, or if
    /// the cpuset does not tell.
    pub fn held_cpus(&self, machine: &Machine, cpuset: &CpuSet) -> Option<CpuSet> {
        if self.shares_pool || self.pins_cpus == Some(false) || self.running_cpus(machine, cpuset) != *cpuset
        {
            return None;
        }
        let cores = machine.cores().iter().map(|core| &core.cpus);
        let siblings = cores.filter(|core| self.idles_siblings && core.intersects(cpuset));
        Some(siblings.chain([cpuset]).collect())
    }

    /// Those of the CPUs that a container holds on which it runs.
    pub fn running_cpus(&self, machine: &Machine, held: &CpuSet) -> CpuSet {
        if !self.idles_siblings {
            return held.clone();
        }
        machine.cores().iter().filter_map(|core| (&core.cpus & held).first()).collect()
    }

    /// The class with what it leaves open taken from that of the node's other pods.
    pub(crate) fn over(&self, default: &Self) -> Self {
        Self {
            pins_cpus: self.pins_cpus.or(default.pins_cpus),
            pins_memory: self.pins_memory.or(default.pins_memory),
            placement: self.placement.or(default.placement),
            ..self.clone()
        }
    }

    /// The node's `policy` with the class's changes.
    pub(crate) fn policy(&self, policy: &Policy) -> Policy {
        let cpu = match &policy.cpu {
            CpuPolicy::Static { reserved, .. } if self.pins_cpus != Some(false) => {
                CpuPolicy::Static { reserved: reserved.clone(), options: self.options(policy) }
            }
            _ => CpuPolicy::None,
        };
        Policy {
            cpu,
            memory: if self.pins_memory == Some(false) { MemoryPolicy::None } else { policy.memory.clone() },
            topology: self.topology.unwrap_or(policy.topology),
            scope: self.scope.unwrap_or(policy.scope),
            prefer_closest: self.prefer_closest.unwrap_or(policy.prefer_closest),
        }
    }

    /// Those that it turns on, and those of the node that it neither turns off nor rules out.
    pub(crate) fn options(&self, policy: &Policy) -> BTreeSet<CpuOption> {
        let CpuPolicy::Static { options: inherited, .. } = &policy.cpu else { return BTreeSet::new() };
        let own = self.cpu_options.iter().filter_map(|(&option, &is_on)| is_on.then_some(option));
        let own: BTreeSet<CpuOption> =
            own.chain(self.idles_siblings.then_some(CpuOption::FullCores)).collect();
        let stays = |&option: &CpuOption| {
            let clashes =
                |&other: &CpuOption| CLASHES.contains(&(option, other)) || CLASHES.contains(&(other, option));
            let needs_width =
                option == CpuOption::AlignBySocket && self.topology == Some(TopologyPolicy::SingleNode);
            !self.cpu_options.contains_key(&option) && !own.iter().any(clashes) && !needs_width
        };
        &inherited.iter().copied().filter(stays).collect() | &own
    }
}

impl PodClasses {
    /// Those of a pod that has no class.
    pub const NONE: &Self = &Self { pod: None, containers: BTreeMap::new() };

    /// Whether no container has a class.
    pub fn is_empty(&self) -> bool {
        self.pod.is_none() && self.containers.is_empty()
    }

    /// A container's class.
    pub fn of(&self, container: &ContainerName) -> Option<&Class> {
        self.containers.get(container).unwrap_or(&self.pod).as_deref()
    }

    /// Leaves one container without a class.
    pub fn exempt(&mut self, container: &ContainerName) {
        if self.pod.is_some() {
            self.containers.insert(container.clone(), None);
        } else {
            self.containers.remove(container);
        }
    }
}

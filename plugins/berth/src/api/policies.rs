//! The policies in force, by the names that the settings give them.

use berth_managers::{Allocator, CpuPolicy, MemoryPolicy, Placement, Policy, Scope, TopologyPolicy};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Policies {
    pub(crate) cpu: String,
    pub(crate) cpu_options: Vec<String>,
    pub(crate) memory: String,
    pub(crate) topology: String,
    pub(crate) topology_options: Vec<String>,
    pub(crate) pod_scope: bool,
    #[serde(default)]
    pub(crate) placement: Placement,
    /// The names of those on offer.
    #[serde(default)]
    pub(crate) classes: Vec<String>,
}

impl Policies {
    /// Those of the pods that have no class.
    pub(crate) fn of(allocator: &Allocator) -> Self {
        let classes = allocator.classes().offers.iter().map(|offer| offer.class.name.clone()).collect();
        Self { classes, ..Self::placed_by(allocator.policy(), allocator.placement()) }
    }

    pub(crate) fn new(policy: &Policy) -> Self {
        Self::placed_by(policy, Placement::Kubelet)
    }

    fn placed_by(policy: &Policy, placement: Placement) -> Self {
        let aligns = policy.topology != TopologyPolicy::None || placement == Placement::BestFit;
        let (cpu, cpu_options) = match &policy.cpu {
            CpuPolicy::None => ("none", Vec::new()),
            CpuPolicy::Static { options, .. } => {
                ("static", options.iter().map(|one| one.name().into()).collect())
            }
        };
        let closest = (aligns && policy.prefer_closest).then(|| "prefer-closest-numa-nodes".into());
        Self {
            cpu: cpu.into(),
            cpu_options,
            memory: if policy.memory == MemoryPolicy::None { "None" } else { "Static" }.into(),
            topology: policy.topology.name().into(),
            topology_options: closest.into_iter().collect(),
            pod_scope: aligns && policy.scope == Scope::Pod,
            placement,
            classes: Vec::new(),
        }
    }
}

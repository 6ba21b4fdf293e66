//! The policies in force, by the names that the settings give them.

use berth_managers::{CpuPolicy, MemoryPolicy, Policy, Scope, TopologyPolicy};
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
}

impl Policies {
    pub(crate) fn new(policy: &Policy) -> Self {
        let (cpu, cpu_options) = match &policy.cpu {
            CpuPolicy::None => ("none", Vec::new()),
            CpuPolicy::Static { options, .. } => {
                ("static", options.iter().map(|one| one.name().into()).collect())
            }
        };
        let aligns = policy.topology != TopologyPolicy::None;
        let closest = (aligns && policy.prefer_closest).then(|| "prefer-closest-numa-nodes".into());
        Self {
            cpu: cpu.into(),
            cpu_options,
            memory: if policy.memory == MemoryPolicy::None { "None" } else { "Static" }.into(),
            topology: policy.topology.name().into(),
            topology_options: closest.into_iter().collect(),
            pod_scope: aligns && policy.scope == Scope::Pod,
        }
    }
}

//! The policies in force, by the names that the settings give them.

use berth_managers::{CpuPolicy, MemoryPolicy, Policy, Scope, TopologyPolicy};
use serde::{Deserialize, Serialize};

use super::Page;

/// Also a part of `berth status -o json`, which scripts depend on.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Policies {
    cpu: String,
    cpu_options: Vec<String>,
    memory: String,
    topology: String,
    topology_options: Vec<String>,
    pod_scope: bool,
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

    pub(crate) fn draw(&self) -> String {
        let with = |name: &str, options: &[String]| {
            if options.is_empty() { name.to_owned() } else { format!("{name} ({})", options.join(", ")) }
        };
        let scope = self.pod_scope.then(|| "pod scope".to_owned());
        let options: Vec<_> = scope.into_iter().chain(self.topology_options.clone()).collect();
        let (cpu, topology) = (with(&self.cpu, &self.cpu_options), with(&self.topology, &options));
        let mut page = Page::default();
        page.prose("Policies:", &format!("CPU {cpu}, memory {}, topology {topology}", self.memory));
        page.finish()
    }
}

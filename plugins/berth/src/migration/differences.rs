//! How berth's settings differ from those that the kubelet ran with.

use std::path::Path;

use berth_checkpoint::kubelet::{CpuState, MemoryState};
use berth_managers::{Allocator, CpuPolicy, MemoryKind, MemoryPolicy, Scope};
use itertools::Itertools;

use super::takeover::read_static;
use crate::settings;

const STATIC: [&str; 2] = ["static", "Static"];
const NONE: [&str; 2] = ["none", "None"];

/// A sentence for each field. The state files tell the two policies. The rest is known only if the kubelet's folder has
/// a `config.yaml` with those policies, as under kubeadm.
pub(crate) fn differences(kubelet_dir: &Path, berth: &Allocator) -> anyhow::Result<Vec<String>> {
    let ran =
        [read_static::<CpuState>(kubelet_dir)?.is_some(), read_static::<MemoryState>(kubelet_dir)?.is_some()];
    let config = settings::apply(Some(&kubelet_dir.join("config.yaml")), berth.machine().clone()).ok();
    let kubelets = match config.filter(|config| are_static(&config.allocator) == ran) {
        Some(config) => fields(&config.allocator),
        None => policies(ran).collect(),
    };
    let berths = fields(berth);
    let difference = |(name, theirs): (&str, String)| {
        let (_, ours) = berths.iter().find(|(own, ours)| *own == name && *ours != theirs)?;
        Some(format!(
            "the kubelet had {name} {theirs}, and berth has {ours}, so new pods will be placed differently"
        ))
    };
    Ok(kubelets.into_iter().filter_map(difference).collect())
}

fn are_static(allocator: &Allocator) -> [bool; 2] {
    [allocator.policy().cpu != CpuPolicy::None, allocator.policy().memory != MemoryPolicy::None]
}

fn policies(are_static: [bool; 2]) -> impl Iterator<Item = (&'static str, String)> {
    let names = ["cpuManagerPolicy", "memoryManagerPolicy"].into_iter().enumerate();
    names.map(move |(at, name)| (name, if are_static[at] { STATIC[at] } else { NONE[at] }.into()))
}

fn fields(allocator: &Allocator) -> Vec<(&'static str, String)> {
    let (policy, mut fields) = (allocator.policy(), Vec::from_iter(policies(are_static(allocator))));
    if let CpuPolicy::Static { options, .. } = &policy.cpu {
        fields.push(("the reserved CPUs", format!("[{}]", allocator.reserved_cpus())));
        fields.push(("cpuManagerPolicyOptions", format!("[{}]", options.iter().join(", "))));
    }
    if let MemoryPolicy::Static { reserved } = &policy.memory {
        let amount =
            |((node, kind), bytes): (&(_, MemoryKind), _)| format!("{bytes} bytes of {kind} on node {node}");
        fields.push(("reservedMemory", format!("[{}]", reserved.iter().map(amount).join(", "))));
    }
    fields.push(("topologyManagerPolicy", policy.topology.to_string()));
    fields
        .push(("topologyManagerScope", if policy.scope == Scope::Pod { "pod" } else { "container" }.into()));
    fields
}

#[cfg(test)]
mod tests {
    use std::fs;

    use berth_checkpoint::kubelet::StateFile;

    use super::*;

    #[test]
    fn each_field_that_is_known_to_differ_is_named() {
        let dir = tempfile::tempdir().unwrap();
        CpuState::new("0-7".parse().unwrap(), Default::default()).write(dir.path()).unwrap();
        let against = |own: &str| {
            let (file, machine) =
                (dir.path().join("berth.yaml"), crate::migration::tests::allocator(|_| {}).machine().clone());
            fs::write(&file, own).unwrap();
            let found =
                differences(dir.path(), &settings::apply(Some(&file), machine).unwrap().allocator).unwrap();
            found.iter().map(|it| it.split(", so").next().unwrap()).join("; ")
        };
        assert_eq!(against("reservedSystemCPUs: 0-1"), "");
        assert_eq!(
            against("cpuManagerPolicy: none"),
            "the kubelet had cpuManagerPolicy static, and berth has none"
        );

        let config = "kind: KubeletConfiguration\ncpuManagerPolicy: static\nreservedSystemCPUs: 0-1\n\
                      topologyManagerPolicy: restricted";
        fs::write(dir.path().join("config.yaml"), config).unwrap();
        assert_eq!(against(config), "");
        assert_eq!(
            against(""),
            "the kubelet had the reserved CPUs [0-1], and berth has [0]; \
             the kubelet had topologyManagerPolicy restricted, and berth has none"
        );
    }
}

//! What the daemon leaves on disk for strict mode's gate, and what the gate makes of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{MilliCpu, PodName, PodUid, Qos};

/// Which containers must wait for berth. The gate is upgraded apart from the daemon, so either may be the older:
/// unknown fields are ignored, and a missing one holds nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GateRules {
    /// Containers that ask for whole CPUs are pinned.
    pub pins_cpus: bool,
    /// Every container of a Guaranteed pod has its memory bound.
    pub pins_memory: bool,
    /// Guaranteed pods that are node-critical, or that berth does not pin.
    pub passed: BTreeSet<PodUid>,
    /// How the names of node-critical pods' replacements begin.
    pub passed_prefixes: BTreeSet<PodName>,
    /// Pods that could be taken for node-critical ones by their names, and are known not to be.
    pub held: BTreeSet<PodUid>,
}

/// A container that is being created without an answer from berth, as far as the runtime shows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unanswered<'a> {
    uid: &'a PodUid,
    pod: &'a PodName,
    qos: Qos,
    cpu: MilliCpu,
    /// Its pod comes from the kubelet's own files.
    pub is_static: bool,
    /// The kubelet's own managers have given it CPUs or memory nodes.
    pub has_cpuset: bool,
}

impl<'a> Unanswered<'a> {
    /// A container of an ordinary pod that requests `cpu`.
    pub fn new(uid: &'a PodUid, pod: &'a PodName, qos: Qos, cpu: MilliCpu) -> Self {
        Self { uid, pod, qos, cpu, is_static: false, has_cpuset: false }
    }
}

impl GateRules {
    /// Where the rules are, below the daemon's state folder.
    pub const FILE: &str = "gate/rules.json";

    /// The gate's file in the runtime's plugin folder. The number is its index, and above the daemon's.
    pub const PLUGIN: &str = "90-berth-gate";

    /// Whether the container must wait for berth.
    pub fn holds(&self, container: Unanswered<'_>) -> bool {
        let Unanswered { uid, pod, qos, cpu, is_static, has_cpuset } = container;
        let is_pinned = self.pins_memory || (self.pins_cpus && cpu.whole().is_some());
        qos == Qos::Guaranteed && is_pinned && !is_static && !has_cpuset && !self.is_exempt(uid, pod)
    }

    /// Whether a pod of this name gets the benefit of the doubt. The runtime does not tell a pod's priority.
    pub fn may_be_critical(&self, pod: &PodName) -> bool {
        let replaces =
            |prefix: &PodName| prefix.namespace == pod.namespace && pod.name.starts_with(&prefix.name);
        pod.namespace == "kube-system" || self.passed_prefixes.iter().any(replaces)
    }

    fn is_exempt(&self, uid: &PodUid, pod: &PodName) -> bool {
        self.passed.contains(uid) || (self.may_be_critical(pod) && !self.held.contains(uid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(namespace: &str, name: &str) -> PodName {
        PodName { namespace: namespace.into(), name: name.into() }
    }

    #[test]
    fn only_what_berth_would_pin_is_held() {
        let (uid, pod) = ("db".into(), name("default", "db"));
        let asking = |qos, milli| Unanswered::new(&uid, &pod, qos, MilliCpu(milli));
        let cpus = GateRules { pins_cpus: true, ..GateRules::default() };
        let memory = GateRules { pins_memory: true, ..GateRules::default() };
        let whole = asking(Qos::Guaranteed, 2000);
        for (container, expected) in [
            (whole, [true, true]),
            (asking(Qos::Guaranteed, 1500), [false, true]),
            (asking(Qos::Burstable, 2000), [false, false]),
            (Unanswered { is_static: true, ..whole }, [false, false]),
            (Unanswered { has_cpuset: true, ..whole }, [false, false]),
        ] {
            assert_eq!([cpus.holds(container), memory.holds(container)], expected, "{container:?}");
            assert!(!GateRules::default().holds(container));
        }
    }

    #[test]
    fn a_pod_that_is_or_may_be_node_critical_passes() {
        let rules = GateRules {
            pins_cpus: true,
            passed: ["known".into()].into(),
            passed_prefixes: [name("net", "cni-")].into(),
            held: ["ordinary".into()].into(),
            ..GateRules::default()
        };
        for (uid, pod, is_held) in [
            ("known", name("default", "any"), false),
            ("new", name("net", "cni-x7k2p"), false),
            ("new", name("default", "cni-x7k2p"), true),
            ("new", name("net", "router"), true),
            ("new", name("kube-system", "any"), false),
            ("ordinary", name("kube-system", "any"), true),
        ] {
            let uid = uid.into();
            assert_eq!(
                rules.holds(Unanswered::new(&uid, &pod, Qos::Guaranteed, MilliCpu(1000))),
                is_held,
                "{pod}"
            );
        }
    }
}

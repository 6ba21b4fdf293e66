//! Which containers strict mode's gate is to hold while berth does not answer.

use berth_managers::{Allocator, GateRules, MemoryKind, MilliCpu, PodAllocator, PodName, Qos, Requests};

use super::Planner;
use crate::Mode;
use crate::pods::Watched;

/// The API server cuts a generated name to this length before it adds the random part.
const MAX_GENERATED_PREFIX: usize = 58;

impl Planner<'_> {
    /// `None` if the gate is to hold nothing. Until the watch has listed, the pods are those of the `earlier` rules.
    pub(crate) fn gate_rules(&self, earlier: Option<&GateRules>) -> Option<GateRules> {
        if self.state.mode() != Mode::Enforce {
            return None;
        }
        let mut rules =
            if self.watch.has_listed() { self.exemptions() } else { earlier.cloned().unwrap_or_default() };
        // The gate cannot tell a new pod's class.
        let allocators = || self.allocator.classes().iter().map(|class| self.allocator.under(Some(class)));
        rules.pins_cpus = allocators().any(|allocator| pins_cpus(&allocator));
        rules.pins_memory = allocators().any(|allocator| pins_memory(&allocator));
        Some(rules)
    }

    fn exemptions(&self) -> GateRules {
        let guaranteed = self.watch.pods().filter(|pod| pod.spec.qos == Qos::Guaranteed && !pod.finished);
        let (passed, others): (Vec<&Watched>, Vec<&Watched>) = guaranteed
            .partition(|pod| pod.spec.node_critical || !pod.spec.is_pinnable() || self.has_opted_out(pod));
        let mut rules = GateRules::default();
        rules.passed = passed.iter().map(|pod| pod.spec.uid.clone()).collect();
        rules.passed_prefixes =
            passed.into_iter().filter(|pod| pod.spec.node_critical).filter_map(prefix).collect();
        let doubtful = others.into_iter().filter(|pod| rules.may_be_critical(&pod.spec.name));
        rules.held = doubtful.map(|pod| pod.spec.uid.clone()).collect();
        rules
    }

    /// Whether the pod's classes leave nothing of it to be pinned, whatever it is resized to.
    fn has_opted_out(&self, Watched { spec, .. }: &Watched) -> bool {
        let opts_out =
            |allocator: &Allocator| allocator.class().pins_cpus == Some(false) && !pins_memory(allocator);
        let is_unpinned =
            |all: &PodAllocator<'_>| spec.containers.iter().all(|it| opts_out(all.of(&it.name)));
        self.enters_all_pods()
            && self.classes(&spec.uid).is_ok()
            && self.ask_allocators(&spec.uid, is_unpinned)
    }
}

fn pins_cpus(allocator: &Allocator) -> bool {
    allocator.pins_requests(&Requests { cpu: MilliCpu(1000), ..Requests::default() })
}

fn pins_memory(allocator: &Allocator) -> bool {
    allocator.pins_requests(&Requests { memory: [(MemoryKind::Ordinary, 1)].into(), ..Requests::default() })
}

/// How the names of the pods that the same controller makes begin.
fn prefix(pod: &Watched) -> Option<PodName> {
    let name = pod.traits.owner.as_ref()?.name.chars().chain(['-']).take(MAX_GENERATED_PREFIX).collect();
    Some(PodName { namespace: pod.spec.name.namespace.clone(), name })
}

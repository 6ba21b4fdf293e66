//! Strict mode: the rules that the daemon leaves on disk, and the gate that goes by them while berth does not
//! answer. Here the rules reach the disk at once.

use berth_engine::{Container, Mode};
use berth_managers::{CpuPolicy, GateRules, Qos, Role, Unanswered};

use crate::classes::Form;
use crate::promises::{Breach, Promise, ensure};
use crate::world::{Safeguard, World};

#[derive(Default)]
pub(crate) struct Gate {
    rules: Option<GateRules>,
    /// When berth was last up, it enforced the static CPU policy.
    is_cpu_pinned: bool,
    was_enforcing: bool,
}

impl World {
    pub(crate) fn publish_gate_rules(&mut self) {
        let (Some(gate), Some(controller)) = (&mut self.gate, &self.controller) else { return };
        let view = controller.view();
        gate.rules = view.gate_rules(gate.rules.as_ref());
        gate.was_enforcing = view.mode() == Mode::Enforce;
        gate.is_cpu_pinned = gate.was_enforcing && view.allocator().policy().cpu != CpuPolicy::None;
    }

    /// For a creation that berth has not answered.
    pub(crate) fn gate_holds(&mut self, at: usize, container: &Container) -> bool {
        let Some(gate) = self.gate.as_ref().filter(|_| self.disabled != Some(Safeguard::Gate)) else {
            return false;
        };
        let (sandbox, is_critical) = (&self.pods[at].sandbox, self.pods[at].spec.node_critical);
        let mut shown = Unanswered::new(&sandbox.uid, &sandbox.name, sandbox.qos, container.figures.cpu);
        shown.is_static = sandbox.is_static;
        shown.has_cpuset = container.settings.cpus.is_some() || container.settings.mems.is_some();
        let holds = gate.rules.as_ref().is_some_and(|rules| rules.holds(shown));
        let must_pass =
            sandbox.qos != Qos::Guaranteed || sandbox.is_static || is_critical || !gate.was_enforcing;
        self.story.count("containers held by the gate", holds);
        self.story.tell(format_args!("    the gate {} it", if holds { "holds" } else { "passes" }));
        self.check(|_| {
            ensure!(!(holds && must_pass), OrdinaryPodsStart, "the gate holds {}", container.id);
            Ok(())
        });
        holds
    }

    /// For a container that the runtime goes on to create.
    pub(crate) fn starts_pinned(&self, at: usize, index: usize, container: &Container) -> Result<(), Breach> {
        let pod = &self.pods[at];
        // berth itself lets an init container that runs again start shared, if no CPUs are free.
        let may_share = self.connected().is_some() && pod.spec.containers[index].role == Role::Init;
        let is_due = self.gate.as_ref().is_some_and(|gate| gate.is_cpu_pinned)
            && pod.spec.qos == Qos::Guaranteed
            && container.figures.cpu.whole().is_some()
            && pod.form(&container.name) != Form::OptedOut
            && !(pod.sandbox.is_static || pod.spec.node_critical || may_share);
        ensure!(
            !is_due || container.settings.cpus.is_some(),
            NothingStartsUnpinned,
            "{} has no CPUs",
            container.id
        );
        Ok(())
    }
}

//! Finding out from the kubelet whether berth may manage the node.

use super::budget::Budget;
use super::{Controller, Host, Job, KubeletPolicies, Source};
use crate::Mode;

/// A kubelet that is starting answers before its managers have started, as if they were off. So that answer must
/// come this often in a row, unless the kubelet is known to be running containers.
const CONFIRMATIONS: u32 = 6;

#[derive(Debug, Default)]
pub(super) struct Belief {
    /// How many answers in a row have said that the kubelet pins nothing.
    all_off: u32,
}

impl Belief {
    /// The mode that the answers so far call for, if they settle it.
    fn update(&mut self, answer: Option<KubeletPolicies>, is_at_work: bool) -> Option<Mode> {
        if answer != Some(KubeletPolicies::None) {
            self.all_off = 0;
            return answer.map(|_| Mode::Observe);
        }
        self.all_off = self.all_off.saturating_add(if is_at_work { CONFIRMATIONS } else { 1 });
        (self.all_off >= CONFIRMATIONS).then_some(Mode::Enforce)
    }
}

impl Controller {
    pub(super) fn on_kubelet(&mut self, answer: Option<KubeletPolicies>, is_at_work: bool, host: &impl Host) {
        let ownership = self.node.state().ownership();
        let mode = self.belief.update(answer, is_at_work).filter(|_| !ownership.is_released());
        if let Some(mode) = mode.filter(|&mode| mode != ownership.mode()) {
            self.forget_ended(host);
            self.node.set_mode(mode, host.now());
            self.settling.restart_clearing();
        }
    }

    /// Asks at once, since a container contradicts the mode. An answer that is late comes as an event.
    pub(super) async fn ask_kubelet(&mut self, budget: Budget, host: &mut impl Host) {
        if self.node.state().ownership().is_released() {
            return;
        }
        // An answer that is already queued is older than the container.
        while self.wait(Source::Kubelet, host.now(), host).await {}
        host.start(Job::AskKubelet);
        self.wait(Source::Kubelet, host.now() + budget.step(host.now()), host).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFF: Option<KubeletPolicies> = Some(KubeletPolicies::None);

    #[test]
    fn a_static_policy_means_observing_at_once() {
        assert_eq!(Belief::default().update(Some(KubeletPolicies::Static), false), Some(Mode::Observe));
    }

    #[test]
    fn a_kubelet_that_may_be_starting_must_repeat_that_its_managers_are_off() {
        let mut belief = Belief::default();
        assert_eq!(belief.update(OFF, true), Some(Mode::Enforce));
        assert_eq!(belief.update(None, false), None);
        for _ in 1..CONFIRMATIONS {
            assert_eq!(belief.update(OFF, false), None);
        }
        assert_eq!(belief.update(OFF, false), Some(Mode::Enforce));
    }
}

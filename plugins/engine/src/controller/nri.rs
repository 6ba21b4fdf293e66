//! The answers to the container runtime. Each takes the `deadline` at which the runtime gives up on berth.

use std::time::Instant;

use berth_managers::{Allocation, ContainerId, Reason, Refusal};

use super::budget::Budget;
use super::{Controller, Host, Job, Source};
use crate::{Change, Container, Created, Denied, Listed, Lookups, Mode, Sandbox, Update};

impl Controller {
    /// `CreateContainer`. Whatever the answer grants is on disk before it is returned.
    pub async fn create_container(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        deadline: Instant,
        host: &mut impl Host,
    ) -> Result<Created, Denied> {
        let budget = Budget::until(deadline);
        // The kubelet's static CPU policy gives every container a cpuset, and its `none` gives none.
        if container.settings.cpus.is_some() == (self.node.state().mode() == Mode::Enforce) {
            self.ask_kubelet(budget, host).await;
        }
        let mut is_machine_known = true;
        if self.node.planner().may_pin(sandbox) {
            is_machine_known = self.await_machine(budget, host).await;
            self.await_manifest(sandbox, budget, host).await;
            self.withdraw_moves_of(&sandbox.uid);
        }

        // Most containers run shared, or find their grant waiting. The others need room.
        let mut lookups = Lookups::default();
        if !self.node.planner().is_decided(sandbox, &container) {
            self.await_claims(&sandbox.uid, budget, host).await;
            if self.node.planner().may_have_devices(sandbox) {
                lookups.devices = Some(self.list_devices(budget.long_step(host.now()), host).await);
            } else if self.node.planner().may_be_reserved(&sandbox.uid) {
                self.await_devices(budget.long_step(host.now()), host).await;
            }
            // What has ended must be free before anyone is placed or refused.
            if self.node.planner().depends_on_siblings(sandbox, &container) {
                self.node
                    .commit(self.node.planner().find_ended(&sandbox.uid, |cgroup| host.occupancy(cgroup)));
            }
            self.sweep(host);
            lookups.free_hugepages = host.free_hugepages();
        }

        self.node.begin_creation(sandbox, &container);
        let may_grant = is_machine_known || self.node.planner().is_critical(sandbox);
        let timeout = budget.admission_save(host.now());
        let confined_to = self.node.state().ledger().get(&sandbox.uid).map(Allocation::cpus);
        let mut admitted = self
            .decide(timeout, host, |planner| match planner.admit(sandbox, &container, &lookups)? {
                plan if plan.needs_disk() && !may_grant => Err(machine_is_changing()),
                plan => Ok((plan, ())),
            })
            .await;
        let can_fit = match &mut admitted {
            Err(Denied::Refused(refusal)) => {
                self.node.enqueue(sandbox, &container, &lookups, refusal, host.now())
            }
            _ => true,
        };
        if self.is_strict && admitted.is_ok() {
            admitted =
                self.node.planner().strict_refusal(sandbox, &container).map_or(Ok(()), |it| Err(it.into()));
        }
        let name = container.name.clone();
        let hands_out_grant = admitted.is_ok() && self.node.state().grant(&sandbox.uid, &name).is_some();
        if hands_out_grant && self.node.state().has_unsaved_grant(&sandbox.uid) {
            self.flush(budget.admission_save(host.now()), host).await;
        }

        let created = self.node.finish_creation(sandbox, container, admitted, can_fit, host.now());
        self.collect_notices(host.now());
        let created = created.inspect(|_| self.refusals.passed(&sandbox.uid, name))?;
        // As a rule the cgroups are set while the runtime creates the container, and `start_container` waits.
        if !created.updates.is_empty() || self.node.needs_wider_pod(sandbox, &created, confined_to.as_ref()) {
            self.settle(budget, host).await;
        }
        self.expect_updates(&created.updates, host.now());
        Ok(created)
    }

    /// `StartContainer`: the container's cgroup exists, and its program runs once this returns.
    pub async fn start_container(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        deadline: Instant,
        host: &mut impl Host,
    ) {
        let budget = Budget::until(deadline);
        let is_unseen = self.node.runtime().find(&container.id).is_none();
        let needs_grant = is_unseen && self.node.planner().needs_grant(sandbox, &container);
        self.node.starting(sandbox, container, host.now());
        if needs_grant {
            self.finish_moves(budget.save(host.now()), host).await;
        }
        if self.node.planner().may_pin(sandbox) {
            self.settle(budget, host).await;
        }
    }

    /// `UpdateContainer`, with the container as it is now. Growth is on disk before it is returned.
    pub async fn update_container(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        change: &Change,
        deadline: Instant,
        host: &mut impl Host,
    ) -> Result<Vec<Update>, Denied> {
        let budget = Budget::until(deadline);
        // Only the kubelet's static policy changes a cpuset.
        if change.settings.cpus.is_some() && self.node.state().mode() == Mode::Enforce {
            self.ask_kubelet(budget, host).await;
        }
        let may_resize = self.node.planner().may_pin(sandbox);
        let (mut lookups, mut is_machine_known) = (Lookups::default(), true);
        if may_resize {
            is_machine_known = self.await_machine(budget, host).await;
            if self.node.planner().may_have_devices(sandbox) {
                lookups.devices = Some(self.list_devices(budget.step(host.now()), host).await);
            }
            self.withdraw_moves_of(&sandbox.uid);
            self.sweep(host);
        }

        let requests = self.node.begin_resize(sandbox, &container, change);
        let grant = self
            .decide(budget.save(host.now()), host, |planner| {
                match planner.resize(sandbox, &container, &requests, &lookups)? {
                    (plan, _) if plan.needs_disk() && !is_machine_known => Err(machine_is_changing()),
                    planned => Ok(planned),
                }
            })
            .await;
        let (name, planned) = (container.name.clone(), grant.map(|grant| (requests, grant)));
        let updates = self.node.finish_resize(sandbox, container, change, planned, host.now());
        self.collect_notices(host.now());
        if may_resize {
            // The kubelet has put the pod's quota back, and neighbours must be off any new CPUs before the answer.
            host.start(Job::Recheck);
            self.settle(budget, host).await;
        } else if let Ok(updates) = &updates {
            self.settle_before(updates, budget, host).await;
        }
        updates.inspect(|_| self.refusals.passed(&sandbox.uid, name))
    }

    /// `StopContainer`: a container has ended, or its creation has failed.
    pub async fn stop_container(
        &mut self,
        id: &ContainerId,
        deadline: Instant,
        host: &mut impl Host,
    ) -> Vec<Update> {
        if let Some(uid) = self.node.runtime().find(id).map(|(pod, _)| pod.sandbox.uid.clone()) {
            self.node.ended(id);
            self.sweep_soon_for(&uid, host.now());
        }
        let updates = self.node.take_updates();
        self.settle_before(&updates, Budget::until(deadline), host).await;
        self.expect_updates(&updates, host.now());
        updates
    }

    /// `Synchronize`: the runtime has connected, and lists all that it has.
    pub async fn synchronize(
        &mut self,
        pods: Vec<Listed>,
        deadline: Instant,
        host: &mut impl Host,
    ) -> Vec<Update> {
        let budget = Budget::until(deadline);
        self.withdraw_moves();
        self.node.synchronize(pods, host.now());
        self.sweep(host);
        if self.node.planner().awaits_devices() {
            self.await_devices(budget.step(host.now()), host).await;
        }
        self.finish_moves(budget.save(host.now()), host).await;
        let state = self.node.state();
        if state.pods().any(|(uid, _)| state.has_unsaved_grant(uid)) {
            self.flush(budget.save(host.now()), host).await;
        }
        // A container must be widened only once its parents confine it.
        self.settle(budget, host).await;
        self.settling.retry_clearing();
        let updates = self.node.take_updates();
        self.expect_updates(&updates, host.now());
        updates
    }

    /// No event tells when the runtime has applied the updates that ride on a reply.
    fn expect_updates(&mut self, updates: &[Update], now: Instant) {
        if updates.iter().any(|update| update.settings.no_quota) {
            self.recheck_after_updates(updates.len(), now);
        }
    }

    /// Takes in a change of the hardware that the timer has yet to find, and returns whether that was in time.
    async fn await_machine(&mut self, budget: Budget, host: &mut impl Host) -> bool {
        let by = host.now() + budget.step(host.now());
        !host.is_reconfiguring() || (self.wait(Source::Settings, by, host).await && !host.is_reconfiguring())
    }

    /// A container that is moved outside its pod's cpuset gets all of that, with its siblings' CPUs.
    async fn settle_before(&mut self, updates: &[Update], budget: Budget, host: &mut impl Host) {
        if !updates.is_empty() {
            self.settle(budget, host).await;
        }
    }
}

fn machine_is_changing() -> Denied {
    Denied::Refused(Refusal {
        reason: Reason::UnexpectedAdmission,
        message: "the machine or the settings are changing; the kubelet will try again".into(),
    })
}

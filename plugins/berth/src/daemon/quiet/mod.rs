//! Isolation: states its goal from the ledger, and holds back a container's start until that is met.
//! See `docs/isolation.md`.

mod noise;
mod report;

use std::time::{Duration, Instant};

use anyhow::bail;
use berth_engine::{Exclusive, Mode, NodeView};
use berth_isolation::{Access, Cause, Goal, Holder, Isolator, Part, Unmet, Wishes};
use berth_managers::{ContainerName, PodUid};
use berth_topology::CpuSet;
use prometheus_client::registry::Registry;
use tokio::time::timeout_at;

pub(super) use self::noise::Noises;
use self::report::Reporter;
use super::events::Events;
use crate::api::status::ExclusiveContainer;
use crate::settings::Isolation;

/// Thousands of IRQs take longer than a reply may. They have had the container's creation to move, and go on moving.
const INTERRUPTS_PATIENCE: Duration = Duration::from_millis(5);

/// What a wait leaves of the runtime's time. A call may have lain unread on a busy node.
const MARGIN: Duration = Duration::from_millis(600);

/// An uninstall must end within the pod's grace period.
const UNDO_TIMEOUT: Duration = Duration::from_secs(4);

/// The least time between two looks at what the parts have achieved.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Quieting {
    isolator: Isolator,
    settings: Isolation,
    noises: Noises,
    reporter: Reporter,
    /// The version of the node that the goal is for.
    version: Option<u64>,
    review_at: Instant,
    is_uninstalled: bool,
}

/// The call of the runtime that is about to be answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Create,
    Start,
    Update,
}

impl Quieting {
    pub(super) fn new(access: Access, noises: Noises, events: Events, registry: &mut Registry) -> Self {
        Self {
            isolator: Isolator::new(access),
            settings: Isolation::default(),
            noises,
            reporter: Reporter::new(events, registry),
            version: None,
            review_at: Instant::now(),
            is_uninstalled: false,
        }
    }

    pub(super) fn settings(&self) -> &Isolation {
        &self.settings
    }

    pub(super) fn configure(&mut self, settings: Isolation) {
        (self.settings, self.version) = (settings, None);
    }

    /// From here on the goal is to undo everything, whatever becomes of the cpusets.
    pub(super) fn uninstall(&mut self) {
        (self.is_uninstalled, self.version) = (true, None);
    }

    /// Keeps the goal in step with the node, and tells what the parts lack.
    pub(super) fn follow(&mut self, node: NodeView<'_>) {
        if !self.is_needed() {
            return;
        }
        // A resize that times out changes a container's place, and not the node's version.
        let is_due = self.review_at <= Instant::now();
        if is_due || self.version != Some(node.version()) {
            self.aim(node);
        }
        if is_due {
            self.review_at = Instant::now() + REVIEW_INTERVAL;
            self.reporter.review(self.standings(node).collect(), self.problems());
        }
    }

    /// Says whose noise is to be measured.
    pub(super) fn publish(&self, node: NodeView<'_>) {
        self.noises.publish(node);
    }

    /// Waits for what must be in force before the call is answered, for half of the `time_left` at most. An error is
    /// why the container may not start.
    pub(super) async fn prepare(
        &mut self,
        call: Call,
        node: NodeView<'_>,
        (uid, name): (&PodUid, &ContainerName),
        time_left: Duration,
    ) -> Result<(), String> {
        let is_exclusive =
            || node.ledger().get(uid).and_then(|it| it.grant(name)).is_some_and(|it| !it.cpus.is_empty());
        if !self.is_needed() || !is_exclusive() {
            return Ok(());
        }
        let (began, longest) = (Instant::now(), (time_left / 2).min(time_left.saturating_sub(MARGIN)));
        self.aim(node);
        let Some(container) = node.exclusive().find(|it| it.uid == uid && it.name == name) else {
            return Ok(());
        };
        let (wishes, class) = (self.wishes(&container, node), container.place.class.as_deref());
        let required = |part| {
            call != Call::Update && wishes.has(part) && self.settings.of(class).required.contains(&part)
        };
        if call == Call::Start && wishes.has(Part::Partition) {
            self.isolator.retry(Part::Partition);
        }
        for part in Part::ALL {
            let patience = match part {
                // Its own, or that of an init container before it, which would be in the new cgroup's way.
                Part::Partition => longest,
                _ if required(part) => longest,
                _ if call == Call::Create || !wishes.has(part) => continue,
                Part::Interrupts => INTERRUPTS_PATIENCE.min(longest),
                _ => longest,
            };
            let unmet = timeout_at((began + patience).into(), self.isolator.settled(part)).await.ok();
            let blocks = |it: &&Unmet| {
                it.cpus.intersects(&held(&container))
                    && (it.cause == Cause::Failed || (it.cause == Cause::Pending && call == Call::Start))
            };
            let why = match &unmet {
                Some(unmet) => unmet.iter().find(blocks).map(|it| it.reason.as_str()),
                None => (call == Call::Start).then_some("it was not ready in time"),
            };
            if let Some(why) = why.filter(|_| required(part)) {
                let message = format!("class {} requires isolation.{part}: {why}", class.unwrap_or_default());
                self.reporter.refusal(&container, &message);
                return Err(message);
            }
        }
        Ok(())
    }

    /// After a command: if berth has left the node, waits until all is undone, and fails if it is not.
    pub(super) fn undone(&mut self, node: NodeView<'_>) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let has_left = self.is_needed() && !self.manages(node);
        if has_left {
            self.aim(node);
            Part::ALL.into_iter().for_each(|part| self.isolator.retry(part));
        }
        let parts =
            Part::ALL.into_iter().filter(|_| has_left).map(|part| (part, self.isolator.settled(part)));
        let (parts, deadline) = (Vec::from_iter(parts), Instant::now() + UNDO_TIMEOUT);
        async move {
            for (part, settled) in parts {
                match timeout_at(deadline.into(), settled).await.as_deref() {
                    Ok([]) => {}
                    Ok([unmet, ..]) => bail!("isolation.{part} is not undone yet: {}", unmet.reason),
                    Err(_) => bail!("isolation.{part} is not undone yet; berth keeps at it"),
                }
            }
            Ok(())
        }
    }

    /// For `berth status`.
    pub(super) fn containers(&self, node: NodeView<'_>) -> Vec<ExclusiveContainer> {
        self.standings(node).map(|standing| standing.into_status(&self.noises)).collect()
    }

    /// What concerns no container: it cannot be undone, or made to last.
    pub(super) fn problems(&self) -> Vec<String> {
        let problems = |part| {
            let (unmet, _) = self.isolator.unmet(part);
            report::summary(unmet.iter().filter(|it| it.cpus.is_empty()))
                .map(|why| format!("isolation.{part}: {why}"))
        };
        Part::ALL.into_iter().filter_map(problems).collect()
    }

    fn is_needed(&self) -> bool {
        self.settings.is_on() || self.isolator.is_in_use()
    }

    fn manages(&self, node: NodeView<'_>) -> bool {
        node.mode() == Mode::Enforce && !self.is_uninstalled
    }

    fn aim(&mut self, node: NodeView<'_>) {
        // Without the runtime's list, running containers would lose their partitions.
        if self.manages(node) && !node.is_synchronized() && self.settings.is_on() {
            return;
        }
        self.version = Some(node.version());
        let holders = node.exclusive().filter_map(|container| {
            let wishes = Some(self.wishes(&container, node)).filter(|wishes| *wishes != Wishes::default())?;
            let mut holder = Holder::new(held(&container), container.pod_cgroup.clone(), wishes);
            (holder.running, holder.cgroup) =
                (container.place.cpus, container.run.and_then(|run| run.cgroup.clone()));
            Some(holder)
        });
        let allocator = node.allocator();
        self.isolator.aim(&Goal::new(
            allocator.machine(),
            allocator.shared_pool(node.ledger()),
            holders.collect(),
        ));
    }

    fn wishes(&self, container: &Exclusive<'_>, node: NodeView<'_>) -> Wishes {
        let mut wishes = self.settings.of(container.place.class.as_deref()).wishes;
        // Its class may have been withdrawn, and the node's partition would take the pool from it.
        wishes.partition = wishes.partition.filter(|_| !container.place.shares_pool);
        if self.manages(node) { wishes } else { Wishes::default() }
    }

    fn standings<'a>(&self, node: NodeView<'a>) -> impl Iterator<Item = report::Standing<'a>> {
        let running = node.exclusive().filter(move |it| it.has_started && node.is_ledger_current());
        running.map(move |container| {
            let parts = self.wishes(&container, node).parts().map(|part| (part, self.isolator.unmet(part)));
            report::Standing::new(container, parts)
        })
    }
}

fn held(Exclusive { place, .. }: &Exclusive<'_>) -> CpuSet {
    [&place.cpus, &place.idle_cpus, &place.offline_cpus].into_iter().collect()
}

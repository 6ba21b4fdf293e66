//! The order of steps that keeps berth's promises.
//!
//! Only the answers to the runtime, in `nri`, are `async`. All other work starts a [`Job`] and goes on when the
//! job's [`Event`] comes, so nothing that is slow can get between the runtime and its answer.

mod budget;
mod cgroups;
mod devices;
mod disk;
mod handover;
mod host;
mod kubelet_files;
mod mode;
mod moves;
mod nri;
mod report;
mod throttle;
mod unplaced;
mod view;
mod watch;

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_managers::{
    Allocator, CgroupPath, ContainerId, DeviceId, Occupancy, PodMetadata, PodUid, Report, Token,
};

use self::cgroups::Settling;
use self::devices::Inquiries;
use self::disk::Writer;
use self::handover::Pending;
pub use self::handover::{Command, CommandError, Done};
pub use self::host::{Applied, Event, Host, Job, KubeletPolicies, Source};
use self::kubelet_files::KubeletFiles;
use self::mode::Belief;
use self::moves::Moves;
use self::report::Reporting;
use self::throttle::Unsaved;
use self::unplaced::Refusals;
pub use self::unplaced::Unplaced;
pub use self::view::{Exclusive, NodeView};
use self::watch::Question;
use crate::node::Node;
use crate::queue::Rescuer;
use crate::{ClaimAlignment, Mode, Nesting, Notice, QueueSettings, Rescue, Sandbox, Saved};

/// How often to sweep, in case an event was lost, and to look for drift, new settings and changed hardware.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// A sweep waits this long for more pods to end, so that one sweep and one save cover a burst. An admission does
/// not wait for it, and sweeps by itself.
const SWEEP_DELAY: Duration = Duration::from_millis(50);

/// For how long after each update, and how often, the cgroups are read again. The kubelet may set the pod's quota a moment
/// after it has resized the containers.
const UPDATE_AFTERMATH: Duration = Duration::from_secs(1);
const UPDATE_POLL: Duration = Duration::from_millis(250);

/// Runs one node.
///
/// Give it the runtime's calls and all [`Event`]s, one at a time. After each, and when the time that it returned
/// has come, call [`run_pending`](Self::run_pending) and [`take_outputs`](Self::take_outputs).
#[derive(Debug)]
pub struct Controller {
    node: Node,
    is_strict: bool,
    belief: Belief,
    writer: Writer,
    moves: Moves,
    inquiries: Inquiries,
    settling: Settling,
    kubelet_files: KubeletFiles,
    refusals: Refusals,
    rescuer: Rescuer,
    reporting: Option<Reporting>,
    question: Option<Question>,
    throttle: Option<Unsaved>,
    command: Option<Pending>,
    upkeep_at: Instant,
    sweep_at: Option<Instant>,
    /// When the first and the last of the recent resizes will have had their aftermath.
    recheck_at: Option<(Instant, Instant)>,
    outputs: Vec<Output>,
}

/// What the controller has to tell, or to answer.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// For the operator.
    Notice(Notice),
    /// The same refusal as before, in answer to one more try.
    Repeat(Notice),
    /// A warning that concerns no one pod.
    Warning(String),
    /// This many containers were found to have started without their place.
    Missed(u64),
    /// A sweep has run.
    Swept,
    /// A pod has waited too long, or can never fit.
    Rescue(Rescue),
    /// The throttle on this cgroup was undone.
    ThrottleEnded(CgroupPath),
    /// The answer to an [`Event::Throttle`]: `false` if the container is throttled already.
    Throttled(Result<bool, String>),
    /// The answer to an [`Event::DeviceQuestion`].
    Advice(Vec<DeviceId>),
    /// All the tokens that the kubelet is to know of, in place of the last.
    Tokens(Vec<Token>),
    /// What the scheduler is to know of the node, in place of the last.
    Report(Arc<Report>),
    /// The answer to an [`Event::Command`].
    Command(Result<Done, CommandError>),
}

impl Controller {
    /// Goes on from `saved`, in the mode that it was in.
    pub fn new(allocator: Allocator, nesting: Nesting, saved: Saved, now: Instant) -> Self {
        let mut node = Node::new(allocator, saved, now);
        node.set_nesting(nesting);
        Self {
            node,
            is_strict: false,
            belief: Belief::default(),
            writer: Writer::default(),
            moves: Moves::default(),
            inquiries: Inquiries::default(),
            settling: Settling::default(),
            kubelet_files: KubeletFiles::default(),
            refusals: Refusals::default(),
            rescuer: Rescuer::default(),
            reporting: None,
            question: None,
            throttle: None,
            command: None,
            upkeep_at: now,
            sweep_at: None,
            recheck_at: None,
            outputs: Vec::new(),
        }
    }

    /// What is on the node.
    pub fn view(&self) -> NodeView<'_> {
        NodeView::new(self)
    }

    /// In strict mode a container waits if berth cannot tell without its manifest whether it is to be pinned.
    pub fn set_strict(&mut self, is_strict: bool) {
        self.is_strict = is_strict;
    }

    /// Sets whether [`Output::Tokens`] are put out.
    pub fn set_steering(&mut self, steers: bool) {
        self.inquiries.set_steering(steers);
    }

    /// Sets whether [`Output::Report`]s are put out. If so, pods get room in the order in which they were bound, and
    /// where the scheduler expects them.
    pub fn set_reporting(&mut self, reports: bool) {
        self.reporting = reports.then(Reporting::default);
        self.node.set_replayed(reports);
    }

    /// Sets how claims bear on the pods that are placed from here on.
    pub fn set_claim_alignment(&mut self, alignment: ClaimAlignment) {
        self.node.set_claim_alignment(alignment);
    }

    /// Names those containers in the runtime's next call that an update would rob of their devices.
    pub fn expect_fragile(&mut self, containers: impl IntoIterator<Item = ContainerId>) {
        self.node.expect_fragile(containers.into_iter().collect());
    }

    /// Gives the metadata of the pods in the runtime's next call. Without a manifest, their classes go by that.
    pub fn expect_metadata<'a>(&mut self, pods: impl IntoIterator<Item = (&'a Sandbox, PodMetadata)>) {
        self.node.expect_metadata(pods.into_iter());
    }

    /// Sets how waiting pods are treated from here on.
    pub fn configure_queue(&mut self, settings: QueueSettings) {
        // A dry run's backoffs must not delay the real one.
        if settings.is_dry_run != self.node.queue().settings().is_dry_run {
            self.rescuer = Rescuer::default();
        }
        self.node.configure_queue(settings);
    }

    /// Takes in an event.
    pub fn handle(&mut self, event: Event, host: &mut impl Host) {
        let now = host.now();
        match event {
            Event::Started(started) => self.node.started(&started.0, started.1),
            Event::Resized(id) => {
                self.node.resized(&id, now);
                self.recheck_after_updates(1, now);
            }
            Event::Removed(id) => self.node.ended(&id),
            Event::SandboxStopped(sandbox) => {
                self.node.sandbox_stopped(&sandbox);
                self.sweep_soon_for(&sandbox.uid, now);
            }
            Event::Disconnected => self.node.disconnected(),
            Event::Pods(event) => self.on_pods(event, host),
            Event::KubeletPolicies { answer, is_at_work } => self.on_kubelet(answer, is_at_work, host),
            Event::Devices(lookup) => self.on_devices(lookup),
            Event::Allocatable(devices) => self.on_allocatable(devices),
            Event::Claims(uid, lookup) => self.on_claims(&uid, lookup, now),
            Event::Reconfigured(Some(allocator)) => self.node.reconfigure(*allocator, now),
            Event::Reconfigured(None) => {}
            Event::Saved(outcome) => self.on_saved(outcome, now),
            Event::Applied(applied) => self.on_applied(applied),
            Event::KubeletFiles(read) => self.on_kubelet_files(read, host),
            Event::KubeletFilesChanged(report) => self.on_kubelet_files_changed(report, host),
            Event::Restricted => self.on_restricted(host),
            Event::DeviceQuestion(ask, inventory) => self.question = Some(Question::new(ask, inventory, now)),
            Event::Throttle(cgroup, quota, duration) => self.begin_throttle(cgroup, quota, duration, host),
            Event::Command(command) => self.begin_command(command, host),
        }
    }

    /// Does the work that is due, and returns when more will be if nothing happens before.
    pub fn run_pending(&mut self, host: &mut impl Host) -> Instant {
        let now = host.now();
        if let Some((_, last)) = self.recheck_at.take_if(|(first, _)| *first <= now) {
            self.recheck_at = (last > now).then_some((last.min(now + UPDATE_POLL), last));
            host.start(Job::Recheck);
        }
        if self.upkeep_at <= now {
            self.upkeep(host);
        } else if self.sweep_at.is_some_and(|due| due <= now) {
            self.sweep(host);
        }
        self.answer_question(now);
        self.impose_throttle(host);
        self.start_moves(host);
        self.apply(host);
        self.start_clearing(host);
        self.advance_command(host);
        // A takeover that has just failed no longer holds the cgroups back.
        self.apply(host);
        self.start_save(host);
        self.inquire(host);
        self.report(host);
        self.collect_notices(now);

        let timeouts = [
            self.question.as_ref().map(Question::timeout),
            self.throttle.as_ref().map(Unsaved::timeout),
            self.command.as_ref().map(Pending::timeout),
            self.recheck_at.map(|(first, _)| first),
            self.reporting.as_ref().and_then(Reporting::due_at),
        ];
        timeouts.into_iter().chain([self.sweep_at]).flatten().fold(self.upkeep_at, Instant::min)
    }

    /// What there is to tell and to answer since the last call.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        mem::take(&mut self.outputs)
    }

    /// Ends every throttle, and waits at most `timeout` for what is not saved yet. Containers stay where they are.
    pub async fn stop(&mut self, timeout: Duration, host: &mut impl Host) {
        self.end_throttles(None, host);
        self.flush(timeout, host).await;
        self.collect_notices(host.now());
    }

    /// The runtime is applying updates, one by one. crun before 1.22 makes 1% of a CPU out of a lifted quota.
    fn recheck_after_updates(&mut self, count: usize, now: Instant) {
        let end = now + UPDATE_AFTERMATH.mul_f64(count as f64).min(UPKEEP_INTERVAL * 2);
        let (first, last) = self.recheck_at.unwrap_or((now, end));
        self.recheck_at = Some((first, last.max(end)));
    }

    /// Tries again all that has failed, and looks for what no event announces.
    fn upkeep(&mut self, host: &mut impl Host) {
        let now = host.now();
        self.upkeep_at = now + UPKEEP_INTERVAL;
        host.start(Job::CheckSettings);
        self.end_throttles(Some(now).filter(|_| self.node.state().mode() == Mode::Enforce), host);
        self.sweep(host);
        if self.writer.is_stalled(now) {
            self.node.tell_unsaved(disk::TOO_SLOW);
        }
        // An answer that has waited for the disk may lack pods that have come since.
        self.moves.take_devices();
        self.inquiries.wake();
        self.node.reconcile(now);
        self.observe_kubelet_files(host);
        self.settling.retry_clearing();
        self.writer.retry();
        self.refusals.expire(now);
        self.node.expire_queue(now);
        self.rescue(host);
        self.reporting.iter_mut().for_each(Reporting::outdate);
        if self.counts_devices() {
            host.start(Job::ListAllocatable);
        }
        host.start(Job::Recheck);
    }

    fn rescue(&mut self, host: &impl Host) {
        let (queue, now) = (self.node.queue(), host.now());
        self.rescuer.retain(|uid| queue.get(uid).is_some());
        let is_wanted = queue.settings().rescue_after.is_some() && queue.in_order().next().is_some();
        // A pod that only seems stranded, because berth has not heard that room was freed, must not be evicted.
        if is_wanted && self.node.knows_all_pods() {
            let stranded = self.node.planner().stranded(&host.free_hugepages(), now);
            let rescues = self.rescuer.decide(stranded, queue.settings().is_dry_run, now);
            self.outputs.extend(rescues.into_iter().map(Output::Rescue));
        }
    }

    fn sweep(&mut self, host: &impl Host) {
        self.sweep_at = None;
        let mut survey = self.node.planner().survey(host.now());
        survey.look(|cgroup| host.occupancy(cgroup));
        self.node.sweep(survey, host.now());
        self.outputs.push(Output::Swept);
    }

    /// A container whose end is reported late must not be adopted, least of all in place of its successor.
    fn forget_ended(&mut self, host: &impl Host) {
        // berth's own container runs, so if no cgroup is found they are not where berth looks.
        let is_found = |cgroup: &CgroupPath| host.occupancy(cgroup) == Some(Occupancy::Populated);
        if !self.node.running().any(|(_, container)| container.cgroup.as_ref().is_some_and(is_found)) {
            return;
        }
        for uid in self.node.runtime().pods().map(|pod| pod.sandbox.uid.clone()).collect::<Vec<PodUid>>() {
            self.node.commit(self.node.planner().find_ended(&uid, |cgroup| host.occupancy(cgroup)));
        }
    }

    /// The pod may have ended.
    fn sweep_soon_for(&mut self, uid: &PodUid, now: Instant) {
        if self.node.state().pod(uid).is_some() {
            self.sweep_at.get_or_insert(now + SWEEP_DELAY);
        }
    }

    fn collect_notices(&mut self, now: Instant) {
        self.outputs.extend(Some(self.node.take_missed()).filter(|&count| count > 0).map(Output::Missed));
        for notice in self.node.take_notices() {
            let is_new = self.refusals.on_notice(&notice, now);
            self.outputs.push(if is_new { Output::Notice(notice) } else { Output::Repeat(notice) });
        }
    }

    /// Takes in the next event from `source`, and returns whether there was one before `by`.
    async fn wait(&mut self, source: Source, by: Instant, host: &mut impl Host) -> bool {
        host.wait(source, by).await.map(|event| self.handle(event, host)).is_some()
    }
}

//! The one task that owns the controller: it takes one input at a time, and passes on what comes of it.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use berth_device::{ClaimsByPod, PlacementsAsk};
use berth_engine::{Command, Controller, Event, Output};
use berth_managers::{DeviceId, Report, Token};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep_until;
use tracing::{debug, info, warn};

use super::cpi::{Measuring, ThrottleAsk};
use super::devices::{self, Inquiry};
use super::exposure::Exposure;
use super::gate::Gate;
use super::handover::{self, CommandAsk};
use super::host::LinuxHost;
use super::quiet::Quieting;
use super::reporter::Reporter;
use super::rescue::Rescues;
use super::runtime;
use super::status::{self, StatusAsk};
use super::uninstall::Stop;
use crate::service::Health;
use crate::settings::Admission;

/// Changes reach the gauges and the CPI targets together after this long, so that a burst of pods costs one list.
const PUBLISH_DELAY: Duration = Duration::from_millis(500);

/// How long berth waits for the disk when it stops.
const LAST_SAVE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct MainLoop {
    controller: Controller,
    host: LinuxHost,
    out: Outlets,
    askers: Askers,
    /// Where the host's `/dev` is mounted.
    dev_root: PathBuf,
    /// The version of the node that was last published, and when to publish a newer one.
    published: u64,
    publish_at: Option<Instant>,
}

/// Those to whom the main loop passes on what the controller has done.
pub(super) struct Outlets {
    pub(super) reporter: Reporter,
    pub(super) measuring: Measuring,
    pub(super) quieting: Quieting,
    pub(super) health: Health,
    pub(super) gate: Gate,
    pub(super) exposure: Exposure,
    pub(super) rescues: Rescues,
    pub(super) tokens: watch::Sender<Vec<Token>>,
    pub(super) reports: watch::Sender<Option<Arc<Report>>>,
}

/// The queues that only the main loop reads.
pub(super) struct Inboxes {
    pub(super) runtime: mpsc::Receiver<berth_nri::Event>,
    pub(super) inquiries: mpsc::Receiver<Inquiry>,
    pub(super) throttles: mpsc::Receiver<ThrottleAsk>,
    pub(super) commands: mpsc::Receiver<CommandAsk>,
    pub(super) statuses: mpsc::Receiver<StatusAsk>,
    pub(super) placements: mpsc::Receiver<PlacementsAsk>,
    pub(super) claims: mpsc::Receiver<oneshot::Sender<ClaimsByPod>>,
    pub(super) stop: JoinHandle<Stop>,
}

/// Those who wait for an [`Output`]. The controller takes one question of each kind at a time.
#[derive(Default)]
struct Askers {
    advice: Option<oneshot::Sender<Vec<DeviceId>>>,
    throttle: Option<oneshot::Sender<Result<bool, String>>>,
    command: Option<oneshot::Sender<anyhow::Result<String>>>,
}

impl MainLoop {
    pub(super) fn new(controller: Controller, host: LinuxHost, out: Outlets, dev_root: PathBuf) -> Self {
        Self { controller, host, out, askers: Askers::default(), dev_root, published: 0, publish_at: None }
    }

    /// However this ends, no throttle outlasts it.
    pub(super) async fn run(mut self, inboxes: Inboxes) -> anyhow::Result<()> {
        self.publish();
        let outcome = self.serve(inboxes).await;
        self.controller.stop(LAST_SAVE_TIMEOUT, &mut self.host).await;
        self.pass_on_outputs();
        outcome
    }

    async fn serve(&mut self, mut inboxes: Inboxes) -> anyhow::Result<()> {
        let mut timer = pin!(sleep_until(Instant::now().into()));
        let mut is_uninstalled = false;
        let mut uninstalling: Option<oneshot::Receiver<anyhow::Result<String>>> = None;
        loop {
            let wake_at = self.run_pending().into();
            if timer.deadline() != wake_at {
                timer.as_mut().reset(wake_at);
            }
            let Askers { advice, throttle, command } = &mut self.askers;
            let event = tokio::select! {
                // The watch goes before the runtime, so that a list is dated before any creation that came after it
                // was asked for. Taking in an event never waits.
                biased;
                event = self.host.next_event() => event,
                event = inboxes.runtime.recv() => {
                    let event = event.context("the NRI task has ended")?;
                    runtime::handle(event, &self.dev_root, &mut self.controller, &mut self.host, &mut self.out).await;
                    // Let the reply go out before the work that it does not depend on.
                    tokio::task::yield_now().await;
                    continue;
                }
                () = &mut timer => continue,
                stop = &mut inboxes.stop, if !is_uninstalled => {
                    if stop? == Stop::Restart {
                        return Ok(());
                    }
                    info!("berth is being uninstalled");
                    self.out.quieting.uninstall();
                    is_uninstalled = true;
                    continue;
                }
                () = async {}, if is_uninstalled && command.is_none() && uninstalling.is_none() => {
                    let (reply, outcome) = oneshot::channel();
                    (*command, uninstalling) = (Some(reply), Some(outcome));
                    Event::Command(Command::Release)
                }
                Some(report) = async { uninstalling.as_mut()?.await.ok() } => {
                    self.host.settings.forget();
                    return report.map(|report| info!("{}", report.trim_end()));
                }
                Some(inquiry) = inboxes.inquiries.recv(), if advice.is_none() => {
                    *advice = Some(inquiry.reply);
                    Event::DeviceQuestion(inquiry.ask, inquiry.inventory)
                }
                Some(ask) = inboxes.throttles.recv(), if throttle.is_none() => {
                    *throttle = Some(ask.reply);
                    Event::Throttle(ask.cgroup, ask.quota, ask.duration)
                }
                Some(ask) = inboxes.commands.recv(), if command.is_none() => {
                    *command = Some(ask.reply);
                    Event::Command(ask.command)
                }
                Some(ask) = inboxes.statuses.recv() => {
                    status::answer(ask, self.controller.view(), &self.host.settings, &self.out);
                    continue;
                }
                Some(()) = self.out.rescues.answered() => {
                    self.out.rescues.note_departures(self.host.watch.traits());
                    continue;
                }
                Some(ask) = inboxes.placements.recv() => {
                    let _ = ask.send(devices::placements(self.controller.view()));
                    continue;
                }
                Some(ask) = inboxes.claims.recv() => {
                    let _ = ask.send(devices::claims(self.controller.view()));
                    continue;
                }
            };
            self.controller.handle(event, &mut self.host);
        }
    }

    /// Does the work that is due, and returns when more will be.
    fn run_pending(&mut self) -> Instant {
        if let Some(Admission { queue, claims }) = self.host.settings.take_admission() {
            self.controller.configure_queue(queue);
            self.controller.set_claim_alignment(claims);
        }
        if let Some(isolation) = self.host.settings.take_isolation() {
            self.out.quieting.configure(isolation);
        }
        let wake_at = self.controller.run_pending(&mut self.host);
        self.pass_on_outputs();
        let node = self.controller.view();
        self.out.health.set_synchronized(node.is_synchronized());
        self.out.exposure.publish(node);
        self.out.quieting.follow(node);
        self.host.cgroups.take_repairs().iter().for_each(|cgroup| self.out.reporter.repair(cgroup, node));
        if let Some(cpi) = self.host.settings.take_cpi() {
            self.out
                .measuring
                .configure(cpi, node.allocator().machine())
                .unwrap_or_else(|error| warn!("{error:#}"));
        }

        if self.version() != self.published {
            let now = Instant::now();
            if *self.publish_at.get_or_insert(now + PUBLISH_DELAY) <= now {
                self.publish();
            }
        }
        self.publish_at.map_or(wake_at, |publish_at| publish_at.min(wake_at))
    }

    fn pass_on_outputs(&mut self) {
        for output in self.controller.take_outputs() {
            let node = self.controller.view();
            match output {
                Output::Notice(notice) => self.out.reporter.notice(&notice, false, node),
                Output::Repeat(notice) => self.out.reporter.notice(&notice, true, node),
                Output::Warning(warning) => warn!("{warning}"),
                Output::Missed(count) => _ = self.out.reporter.metrics.missed.inc_by(count),
                Output::Swept => _ = self.out.reporter.metrics.sweeps.inc(),
                Output::Rescue(rescue) => self.out.rescues.begin(rescue),
                Output::ThrottleEnded(cgroup) => self.out.measuring.throttle_ended(&cgroup),
                Output::Throttled(outcome) => answer(&mut self.askers.throttle, outcome),
                Output::Advice(devices) => {
                    debug!("advising {devices:?}");
                    answer(&mut self.askers.advice, devices);
                }
                Output::Tokens(tokens) => _ = self.out.tokens.send_replace(tokens),
                Output::Report(report) => _ = self.out.reports.send_replace(Some(report)),
                Output::Command(outcome) => {
                    let report = handover::report(outcome, node, self.host.kubelet_files.dir());
                    // berth may be stopped as soon as it has answered, and the gate must know the new mode by then.
                    self.out.gate.publish(node);
                    let (mut asker, written) = (self.askers.command.take(), self.out.gate.written());
                    let undone = self.out.quieting.undone(node);
                    tokio::spawn(async move {
                        written.await;
                        let report = match (report, undone.await) {
                            (Ok(report), Err(error)) => Err(anyhow!("{} But {error}", report.trim_end())),
                            (report, _) => report,
                        };
                        answer(&mut asker, report);
                    });
                }
                other => debug!("{other:?}"),
            }
        }
    }

    fn version(&self) -> u64 {
        self.controller.view().version() + self.host.watch.version()
    }

    fn publish(&mut self) {
        (self.published, self.publish_at) = (self.version(), None);
        self.out.measuring.publish(
            self.controller.view(),
            self.host.watch.traits(),
            self.out.quieting.settings(),
        );
        self.out.quieting.publish(self.controller.view());
        self.out.reporter.metrics.gauges.publish(self.controller.view());
        self.out.gate.publish(self.controller.view());
        self.out.rescues.note_departures(self.host.watch.traits());
    }
}

fn answer<T>(asker: &mut Option<oneshot::Sender<T>>, answer: T) {
    // The asker may have stopped waiting.
    let _ = asker.take().map(|reply| reply.send(answer));
}

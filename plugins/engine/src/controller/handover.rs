//! The commands that pass the node between the kubelet and berth. See `docs/migration.md`.
//!
//! A command is a series of [`Step`]s. Each starts a job and ends with its event, and the runtime is answered
//! between them.

use std::mem;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::mode::Belief;
use super::{Applied, Controller, Host, Job, Output};
use crate::state::Version;
use crate::{Denied, KubeletPlacements, Mode, Successor};

/// With the kubelet stopped, no new container waits for the outcome.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(50);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(20);

/// An uninstall releases the node, and must end within the pod's grace period.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// What the operator can ask for. The kubelet rewrites its files as it likes, so a handover needs it stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Command {
    /// Begin to enforce, with the kubelet's placements.
    Takeover {
        /// Nothing listened on the kubelet's socket just now.
        is_kubelet_stopped: bool,
    },
    /// Write the kubelet's state files, and observe.
    Handback {
        /// Nothing listened on the kubelet's socket just now.
        is_kubelet_stopped: bool,
        /// The configuration that the kubelet is going to start with, if it differs from berth's settings.
        kubelet_config: Option<PathBuf>,
    },
    /// Observe, and let shared containers use every CPU.
    Release,
}

/// A command has succeeded.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Done {
    /// The kubelet has no state file of a static policy, and nothing was changed.
    NothingToTakeOver,
    /// berth has the node.
    TookOver {
        /// The host's report on the kubelet's files.
        report: String,
        /// Whether every cgroup has its settings.
        is_applied: bool,
    },
    /// The kubelet can have the node. With the host's report on its files.
    HandedBack(String),
    /// berth has left the node.
    Released,
}

/// Why a command has failed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum CommandError {
    #[error(
        "the kubelet is running; stop it first, as with `systemctl stop kubelet`. Containers run on meanwhile"
    )]
    KubeletRunning,
    #[error("berth is not synchronized with the container runtime; is NRI enabled?")]
    NotSynchronized,
    #[error("cannot tell whether the kubelet would admit every pod again: the API server is not reachable")]
    PodsUnknown,
    #[error("the kubelet has the node already")]
    KubeletHasNode,
    #[error("{0}")]
    KubeletFiles(String),
    #[error(transparent)]
    Unsaved(Denied),
    #[error("not all of berth's cpusets are lifted yet; its log says why. Try again")]
    NotCleared,
    #[error("gave up waiting for {0}. Try again")]
    TimedOut(&'static str),
}

/// A command under way.
#[derive(Debug)]
pub(super) struct Pending {
    command: Command,
    step: Step,
    /// What the host has said of the kubelet's files.
    report: String,
    timeout: Instant,
}

/// What a command is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// An observer's read of the kubelet's files to end, which may be older than the kubelet's stop.
    Queued,
    Reading,
    /// Takeover: the placements must be berth's own before the kubelet's files go.
    Saving(Version),
    SettingAside,
    Applying,
    /// Handback: the kubelet's files must be there before berth lets go.
    Writing,
    /// Each shared container gets the pool itself, so that none strays while its parents are opened.
    Restricting,
    /// Handback and release.
    Clearing,
}

impl Pending {
    pub(super) fn timeout(&self) -> Instant {
        self.timeout
    }
}

impl Controller {
    pub(super) fn begin_command(&mut self, command: Command, host: &mut impl Host) {
        if let Err(error) = self.check(&command) {
            return self.outputs.push(Output::Command(Err(error)));
        }
        let (is_release, now) = (matches!(command, Command::Release), host.now());
        let timeout = now + if is_release { RELEASE_TIMEOUT } else { HANDOVER_TIMEOUT };
        self.command = Some(Pending { command, step: Step::Queued, report: String::new(), timeout });
        self.writer.retry();
        if is_release {
            self.node.release(now);
            self.clear(host);
        } else {
            // The next kubelet is a new one, however soon it answers.
            self.belief = Belief::default();
            self.withdraw_moves();
        }
    }

    /// Nothing may be placed that the kubelet's files would lack.
    pub(super) fn is_handing_back(&self) -> bool {
        matches!(self.command, Some(Pending { command: Command::Handback { .. }, .. }))
    }

    pub(super) fn is_saving_takeover(&self) -> bool {
        let is_unsaved = |version| !self.node.state().is_saved(version);
        matches!(self.command, Some(Pending { step: Step::Saving(version), .. }) if is_unsaved(version))
    }

    /// Ends the steps that wait for a condition, and not for an event of their own.
    pub(super) fn advance_command(&mut self, host: &mut impl Host) {
        let Some(pending) = &mut self.command else { return };
        let state = self.node.state();
        let saved = |version| {
            let outcome = self.writer.outcome(state, version);
            outcome.map(|saved| saved.map_err(|why| CommandError::Unsaved(Denied::Unsaved(why))))
        };
        let outcome = match pending.step {
            Step::Queued if !self.kubelet_files.is_busy() => {
                pending.step = Step::Reading;
                return self.kubelet_files.start(Job::ReadKubeletFiles, host);
            }
            Step::Saving(version) if let Some(saved) = saved(version) => match saved {
                Ok(()) => {
                    pending.step = Step::SettingAside;
                    let job = Job::SetAsideKubeletFiles(self.node.allocator().clone());
                    return self.kubelet_files.start(job, host);
                }
                Err(error) => Err(error),
            },
            Step::Applying if let Some(applied) = self.settling.outcome() => Ok(Done::TookOver {
                report: mem::take(&mut pending.report),
                is_applied: applied != Applied::No,
            }),
            Step::Clearing
                if (!self.node.is_clearing() || self.settling.has_clearing_ended())
                    && let Some(saved) = saved(state.version()) =>
            {
                saved.and(match pending.command {
                    _ if state.mode() == Mode::Enforce || state.ownership().is_clearing() => {
                        Err(CommandError::NotCleared)
                    }
                    Command::Release => Ok(Done::Released),
                    _ => Ok(Done::HandedBack(mem::take(&mut pending.report))),
                })
            }
            step if pending.timeout <= host.now() => Err(CommandError::TimedOut(match step {
                Step::Queued | Step::Reading | Step::SettingAside | Step::Writing => {
                    "the kubelet's state files"
                }
                Step::Saving(_) => "the disk",
                Step::Applying | Step::Restricting => "the cgroups",
                Step::Clearing => "the cgroups and the disk",
            })),
            _ => return,
        };
        self.finish_command(outcome);
    }

    pub(super) fn continue_with_files(
        &mut self,
        read: Result<Option<KubeletPlacements>, String>,
        host: &mut impl Host,
    ) {
        self.forget_ended(host);
        let Some(pending) = self.command.as_mut().filter(|pending| pending.step == Step::Reading) else {
            return;
        };
        let ownership = self.node.state().ownership();
        let is_observer = ownership.mode() == Mode::Observe && !ownership.is_clearing();
        match (&pending.command, read) {
            // A record of the kubelet's placements lacks what it keeps for pods that are not running.
            (Command::Handback { .. }, Ok(Some(_))) if is_observer => {
                self.finish_command(Err(CommandError::KubeletHasNode))
            }
            _ if !self.node.runtime().is_synchronized() => {
                self.finish_command(Err(CommandError::NotSynchronized))
            }
            (Command::Handback { kubelet_config, .. }, _) => {
                let job = Job::WriteKubeletFiles {
                    allocator: self.node.allocator().clone(),
                    kubelet_config: kubelet_config.clone(),
                    residents: self.node.planner().residents(),
                    classes: self.node.planner().classes_in_force(),
                };
                pending.step = Step::Writing;
                self.kubelet_files.start(job, host);
            }
            (_, Ok(Some(placements))) => {
                self.node.take_over(&placements, host.now());
                self.settling.restart_clearing();
                pending.step = Step::Saving(self.node.state().version());
            }
            (_, Ok(None)) => self.finish_command(Ok(Done::NothingToTakeOver)),
            (_, Err(why)) => self.finish_command(Err(CommandError::KubeletFiles(why))),
        }
    }

    pub(super) fn continue_with_report(&mut self, report: Result<String, String>, host: &mut impl Host) {
        let is_waiting = |pending: &&mut Pending| matches!(pending.step, Step::SettingAside | Step::Writing);
        let Some(pending) = self.command.as_mut().filter(is_waiting) else { return };
        match report {
            Ok(report) => pending.report = report,
            Err(why) => return self.finish_command(Err(CommandError::KubeletFiles(why))),
        }
        if pending.step == Step::SettingAside {
            pending.step = Step::Applying;
            return self.start_settling(SETTLE_TIMEOUT, host);
        }
        pending.step = Step::Restricting;
        let state = self.node.state();
        let shared = self.node.running().filter(|(sandbox, container)| {
            state.grant(&sandbox.uid, &container.name).is_none_or(|grant| grant.cpus.is_empty())
        });
        let cgroups = shared.filter_map(|(_, container)| container.cgroup.clone()).collect();
        host.start(Job::Restrict(cgroups, self.node.allocator().shared_pool(state.ledger())));
    }

    pub(super) fn on_restricted(&mut self, host: &mut impl Host) {
        if self.command.as_ref().is_some_and(|pending| pending.step == Step::Restricting) {
            self.node.leave(Successor::Kubelet, host.now());
            self.clear(host);
        }
    }

    fn check(&self, command: &Command) -> Result<(), CommandError> {
        match command {
            Command::Takeover { is_kubelet_stopped: false }
            | Command::Handback { is_kubelet_stopped: false, .. } => Err(CommandError::KubeletRunning),
            _ if !self.node.runtime().is_synchronized() => Err(CommandError::NotSynchronized),
            Command::Handback { .. } if !self.node.knows_all_pods() => Err(CommandError::PodsUnknown),
            _ => Ok(()),
        }
    }

    /// berth has begun to leave the node.
    fn clear(&mut self, host: &mut impl Host) {
        self.end_throttles(None, host);
        self.settling.restart_clearing();
        if let Some(pending) = &mut self.command {
            pending.step = Step::Clearing;
        }
    }

    fn finish_command(&mut self, outcome: Result<Done, CommandError>) {
        self.command = None;
        self.outputs.push(Output::Command(outcome));
    }
}

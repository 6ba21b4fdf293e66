//! The dispatcher's part in passing the node between the kubelet and berth. See `docs/migration.md`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use berth_device::AskError;
use berth_engine::{Mode, Successor};
use tracing::{debug, warn};

use super::dispatch::Dispatcher;
use crate::migration;
use crate::settings;

const ASK_LIMIT: Duration = Duration::from_secs(1);

/// With the kubelet stopped, no container waits for berth.
const STOPPED_LIMIT: Duration = Duration::from_secs(20);

const SYSTEMD_POLL: Duration = Duration::from_millis(10);

/// What the dispatcher keeps for this.
pub(super) struct Handover {
    kubelet_dir: PathBuf,
    /// Why the kubelet's files could not be read last time, so that it is said once.
    complaint: Option<String>,
    /// The ledger is a record of those files, as of the last look.
    pub(super) is_recording: bool,
    /// berth was told to leave the node alone, whatever the kubelet's policies are.
    pub(super) is_released: bool,
}

impl Handover {
    pub(super) fn new(kubelet_dir: PathBuf) -> Self {
        Self { kubelet_dir, complaint: None, is_recording: false, is_released: false }
    }
}

impl Dispatcher {
    /// An observer's upkeep: lifts what berth had set, and keeps up with the kubelet's placements.
    pub(super) async fn observe(&mut self, patience: Duration) {
        if self.engine.mode() == Mode::Enforce {
            return;
        }
        self.finish_lifting(patience).await;
        let read = migration::read(&self.handover.kubelet_dir);
        self.handover.is_recording = matches!(read, Ok(Some(_)));
        match read {
            Ok(placements) => {
                self.handover.complaint = None;
                placements.inspect(|placements| self.engine.record(placements));
            }
            Err(error) => {
                let complaint = format!("{error:#}");
                if self.handover.complaint.replace(complaint.clone()).as_ref() != Some(&complaint) {
                    warn!("cannot record the kubelet's placements: {complaint}");
                }
            }
        }
    }

    pub(super) async fn take_over(&mut self) -> anyhow::Result<String> {
        self.ensure_ready().await?;
        let dir = self.handover.kubelet_dir.clone();
        let Some(placements) = migration::read(&dir)? else {
            return Ok(format!(
                "There is no state file of a static policy in {}. {START_WITH_NONE}\n",
                dir.display()
            ));
        };
        self.handover.is_released = false;
        self.engine.take_over(&placements, Instant::now())?;
        self.measuring.note_change();
        let aside = migration::set_aside(&dir)?;

        let mut report = String::new();
        if !self.settle(STOPPED_LIMIT).await {
            writeln!(report, "warning: some cgroups could not be set; berth's log says which")?;
        }
        for (pod, allocation) in self.engine.allocations() {
            allocation.grants.iter().try_for_each(|grant| writeln!(report, "pod {pod}: {grant}"))?;
        }
        self.engine.audit().iter().try_for_each(|conflict| writeln!(report, "warning: {conflict}"))?;
        aside
            .iter()
            .try_for_each(|path| writeln!(report, "kept the kubelet's file as {}", path.display()))?;
        writeln!(report, "berth has the node. {START_WITH_NONE}")?;
        Ok(report)
    }

    pub(super) async fn hand_back(&mut self, kubelet_config: Option<&Path>) -> anyhow::Result<String> {
        self.ensure_ready().await?;
        ensure!(
            self.engine.knows_all_pods(),
            "cannot tell whether the kubelet would admit every pod again: the API server is not reachable"
        );
        let dir = self.handover.kubelet_dir.clone();
        // A record of the kubelet's placements lacks what it keeps for pods that are not running.
        if self.engine.mode() == Mode::Observe
            && migration::read(&dir).is_ok_and(|own| own.is_some())
            && !self.engine.is_lifting()
        {
            bail!("the kubelet has the node already, and its state files are in {}; start it", dir.display());
        }
        let machine = || self.engine.allocator().machine().clone();
        let stated = kubelet_config.map(|path| settings::apply(Some(path), machine())).transpose()?;
        let allocator = stated.as_ref().map_or(self.engine.allocator(), |stated| &stated.allocator);
        let files = migration::prepare(allocator, &self.engine.residents()).context("nothing was changed")?;

        let mut report = String::new();
        files.warnings().iter().try_for_each(|warning| writeln!(report, "warning: {warning}"))?;
        files.write(&dir)?.iter().try_for_each(|path| writeln!(report, "wrote {}", path.display()))?;
        writeln!(
            report,
            "berth only observes now. Start the kubelet with its static policies and the same reservations: CPUs [{}].",
            allocator.reserved_cpus()
        )?;
        self.confine_shared_containers();
        self.leave(Successor::Kubelet, STOPPED_LIMIT).await?;
        Ok(report)
    }

    pub(super) async fn release(&mut self, limit: Duration) -> anyhow::Result<String> {
        ensure!(self.health.is_synchronized(), NOT_SYNCHRONIZED);
        self.handover.is_released = true;
        if self.engine.mode() == Mode::Enforce || self.engine.is_lifting() {
            self.leave(Successor::Nobody, limit).await?;
        }
        Ok("berth confines no shared container, and places nothing more until it is restarted.\n".into())
    }

    async fn leave(&mut self, successor: Successor, limit: Duration) -> anyhow::Result<()> {
        self.engine.storage().allow(limit / 4);
        let saved = self.engine.leave(successor, Instant::now());
        self.lift_throttles(None);
        self.measuring.note_change();
        self.finish_lifting(limit / 2).await;
        saved?;
        ensure!(
            !self.engine.is_lifting(),
            "not all of berth's cpusets are lifted yet; its log says why. Try again"
        );
        Ok(())
    }

    /// Puts the pool on each shared container itself, so that none strays while its parents are opened.
    fn confine_shared_containers(&self) {
        let pool = self.engine.allocator().shared_pool(self.engine.ledger());
        for (sandbox, container) in self.engine.running() {
            let grant = self.engine.ledger().get(&sandbox.uid).and_then(|held| held.grant(&container.name));
            if let Some(cgroup) =
                container.cgroup.as_ref().filter(|_| grant.is_none_or(|grant| grant.cpus.is_empty()))
                && let Err(error) = self.hierarchy.set_cpuset(cgroup, pool.clone(), None)
            {
                // The goals that follow try again, and report it.
                debug!("{:#}", anyhow::Error::new(error));
            }
        }
    }

    async fn finish_lifting(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        if !self.engine.is_lifting() || !self.settle(limit / 2).await {
            return;
        }
        while self.enforcer.owes_systemd() && Instant::now() < deadline {
            tokio::time::sleep(SYSTEMD_POLL).await;
        }
        self.engine.parted();
        // Otherwise systemd's next reload would bring the cpusets back.
        if !self.enforcer.owes_systemd() {
            self.engine.storage().allow(limit / 2);
            self.engine.lifted();
        }
    }

    /// The kubelet rewrites its files as it likes, so it must be stopped.
    async fn ensure_ready(&mut self) -> anyhow::Result<()> {
        let answer = self.pod_resources.kubelet_manages(ASK_LIMIT).await;
        ensure!(
            matches!(answer, Err(AskError::Connect { .. })),
            "the kubelet is running; stop it first, as with `systemctl stop kubelet`. Containers run on meanwhile"
        );
        ensure!(self.health.is_synchronized(), NOT_SYNCHRONIZED);
        self.engine.storage().allow(STOPPED_LIMIT);
        Ok(())
    }
}

const START_WITH_NONE: &str =
    "Start the kubelet with `cpuManagerPolicy: none` and `memoryManagerPolicy: None`.";
const NOT_SYNCHRONIZED: &str = "berth is not synchronized with the container runtime; is NRI enabled?";

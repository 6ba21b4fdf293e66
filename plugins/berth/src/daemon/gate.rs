//! The daemon's part of strict mode: it keeps the gate's rules on disk, and looks whether the gate is in place.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::NodeView;
use berth_managers::GateRules;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use super::files;
use super::metrics::add;
use crate::api::status::Strict;

/// How often the rules are written again if they have gone, and the gate is looked for.
const INTERVAL: Duration = Duration::from_secs(5);

/// How long a command's answer waits for the disk.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Gate {
    is_strict: bool,
    /// What the file is to hold. `None` is no file.
    rules: watch::Sender<Option<GateRules>>,
    found: watch::Receiver<Found>,
}

/// How things stood after the file was last brought to hold `rules`, or that was tried.
#[derive(Default)]
struct Found {
    rules: Option<GateRules>,
    strict: Strict,
}

struct Files {
    rules: PathBuf,
    /// `None` unless strict mode is on.
    plugin_dir: Option<PathBuf>,
}

impl Gate {
    /// Strict mode is on if there is a `plugin_dir`. The rules stay as they are until the first publication.
    pub(super) fn start(state_dir: &Path, plugin_dir: Option<PathBuf>, registry: &mut Registry) -> Self {
        let files = Files { rules: state_dir.join(GateRules::FILE), plugin_dir };
        let earlier = fs::read(&files.rules).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let gauges = [
            add(
                registry,
                "berth_reboot_covered",
                "Whether strict mode would hold pinned containers after a reboot",
            ),
            add(registry, "berth_gate_running", "Whether strict mode's gate is connected to the runtime"),
        ];
        let (is_strict, rules) = (files.plugin_dir.is_some(), watch::Sender::new(earlier));
        add::<Gauge>(registry, "berth_strict", "Whether strict mode is on").set(is_strict.into());
        let (sender, found) = watch::channel(Found::default());
        tokio::spawn(keep(Arc::new(files), rules.subscribe(), sender, gauges));
        Self { is_strict, rules, found }
    }

    /// Whether answers to the runtime are to be marked for the gate.
    pub(super) fn is_strict(&self) -> bool {
        self.is_strict
    }

    pub(super) fn status(&self) -> Strict {
        Strict { enabled: self.is_strict, ..self.found.borrow().strict.clone() }
    }

    pub(super) fn publish(&self, node: NodeView<'_>) {
        self.rules.send_if_modified(|rules| {
            let new = self.is_strict.then(|| node.gate_rules(rules.as_ref())).flatten();
            std::mem::replace(rules, new) != *rules
        });
    }

    /// Ends when the disk has what was published last, or has failed to take it.
    pub(super) fn written(&self) -> impl Future<Output = ()> + use<> {
        let (rules, mut found) = (self.rules.subscribe(), self.found.clone());
        async move { drop(timeout(WRITE_TIMEOUT, found.wait_for(|found| found.rules == *rules.borrow())).await) }
    }
}

async fn keep(
    files: Arc<Files>,
    mut wanted: watch::Receiver<Option<GateRules>>,
    found: watch::Sender<Found>,
    [covered, running]: [Gauge; 2],
) {
    loop {
        let (rules, on_thread) = (wanted.borrow_and_update().clone(), files.clone());
        let Ok(now) = spawn_blocking(move || Found { strict: on_thread.update(rules.as_ref()), rules }).await
        else {
            return;
        };
        covered.set(now.strict.reboot_covered.into());
        running.set(now.strict.gate_running.into());
        if now.strict.problem != found.borrow().strict.problem {
            match &now.strict.problem {
                Some(problem) => warn!("strict mode: {problem}"),
                None if now.strict.reboot_covered => info!("strict mode: the gate is in place"),
                None => {}
            }
        }
        let is_idle = files.plugin_dir.is_none() && now.strict.problem.is_none();
        found.send_replace(now);
        let pause = if is_idle { Duration::MAX } else { INTERVAL };
        if let Ok(Err(_)) = timeout(pause, wanted.changed()).await {
            return;
        }
    }
}

impl Files {
    fn update(&self, rules: Option<&GateRules>) -> Strict {
        let written =
            self.write(rules).map_err(|error| format!("cannot update {}: {error}", self.rules.display()));
        let Some(folder) = &self.plugin_dir else {
            return Strict { problem: written.err(), ..Strict::default() };
        };
        let is_installed = folder.join(GateRules::PLUGIN).exists();
        // Whichever gate serves holds a shared lock on the folder.
        let gate_running =
            File::open(folder).is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)));
        let reboot_covered = rules.is_some() && written.is_ok() && is_installed;
        let problem = written.err().or_else(|| match (rules, is_installed, gate_running) {
            (None, ..) => Some("the gate holds nothing while berth only observes".into()),
            (_, false, _) => {
                Some("the gate is not installed; read the log of its pod, or restart that".into())
            }
            (_, true, false) => {
                Some("no gate is running until the runtime restarts; look at the gate's pod".into())
            }
            (_, true, true) => None,
        });
        Strict { enabled: true, reboot_covered, gate_running, problem }
    }

    fn write(&self, rules: Option<&GateRules>) -> io::Result<()> {
        let Some(rules) = rules else { return files::remove(&self.rules) };
        let bytes = serde_json::to_vec(rules)?;
        if fs::read(&self.rules).is_ok_and(|present| present == bytes) {
            return Ok(());
        }
        if let Some(folder) = self.rules.parent().filter(|folder| !folder.exists()) {
            fs::create_dir(folder)?;
            files::sync_folder(folder)?;
        }
        files::replace(&self.rules, &bytes)
    }
}

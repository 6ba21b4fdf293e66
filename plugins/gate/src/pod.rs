//! The gate as a pod: it installs itself, serves while the runtime has launched no gate, and removes itself at an
//! uninstall.
//!
//! Whichever gate serves holds a shared lock on the plugin folder. The pod's gate waits for that lock to go.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use berth_model::GateRules;
use nix::sys::signal::{SigSet, Signal};

use crate::install::{self, Installed};
use crate::serve::Gate;
use crate::{PluginDir, say};

/// Containers go unchecked while no gate is connected.
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);
const INSTALL_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: PluginDir,
    /// The container runtime's NRI socket
    #[arg(long, value_name = "PATH", default_value = "/var/run/nri/nri.sock")]
    nri_socket: PathBuf,
    /// A command to run when told to stop. If it succeeds, the gate removes itself from the node
    #[arg(last = true, value_name = "IS_UNINSTALLED")]
    is_uninstalled: Vec<String>,
}

/// Runs until it is told to stop.
pub(crate) fn run(Args { dir, nri_socket, is_uninstalled }: Args, rules: PathBuf) -> anyhow::Result<()> {
    let signals: SigSet = [Signal::SIGTERM, Signal::SIGINT].into_iter().collect();
    signals.thread_block().context("cannot listen for signals")?;
    let plugin = dir.nri_plugin_dir.join(GateRules::PLUGIN);
    let gate = Gate { plugin: plugin.clone(), rules };
    let installed = Arc::new(OnceLock::new());
    let slot = installed.clone();
    let work = move || {
        let file = persist(INSTALL_PAUSE, || Installed::new(&gate.plugin, connect(&nri_socket)?));
        slot.get_or_init(|| file);
        say(&format!("installed {}", gate.plugin.display()));
        persist(RECONNECT_PAUSE, || stand_in(&gate, &dir.nri_plugin_dir, &nri_socket))
    };
    thread::Builder::new().spawn(work).context("cannot start a thread")?;

    signals.wait().context("cannot wait for signals")?;
    let [program, args @ ..] = is_uninstalled.as_slice() else { return Ok(()) };
    let status =
        Command::new(program).args(args).status().with_context(|| format!("cannot run {program}"))?;
    if status.success() {
        install::remove(&plugin, installed.get()).context("cannot remove the gate from the node")?;
        say("uninstalled");
    }
    Ok(())
}

/// Succeeds if the gate is installed, and one is serving.
pub(crate) fn check(folder: &Path) -> anyhow::Result<()> {
    let plugin = folder.join(GateRules::PLUGIN);
    ensure!(plugin.exists(), "{} is not installed", plugin.display());
    ensure!(matches!(open(folder)?.try_lock(), Err(TryLockError::WouldBlock)), "no gate is serving");
    Ok(())
}

/// Waits until no other gate serves, and then does.
fn stand_in(gate: &Gate, folder: &Path, socket: &Path) -> anyhow::Result<Infallible> {
    open(folder)?.lock().context("cannot wait for the launched gate")?;
    let (connection, serving) = (connect(socket)?, open(folder)?);
    // A runtime that has just restarted launches its plugins before it listens.
    if serving.try_lock().is_err() {
        bail!("standing by, since another gate serves");
    }
    serving.lock_shared().context("cannot lock the plugin folder")?;
    say("serving, since the runtime has launched no gate");
    Ok(gate.serve(connection)?)
}

/// Tries until `attempt` succeeds. The same failure is told once.
fn persist<T>(pause: Duration, attempt: impl Fn() -> anyhow::Result<T>) -> T {
    let mut told = String::new();
    loop {
        let failure = match attempt() {
            Ok(outcome) => return outcome,
            Err(error) => format!("{error:#}"),
        };
        if failure != told {
            say(&failure);
            told = failure;
        }
        thread::sleep(pause);
    }
}

fn connect(socket: &Path) -> anyhow::Result<UnixStream> {
    UnixStream::connect(socket)
        .with_context(|| format!("cannot connect to {}; is NRI enabled?", socket.display()))
}

fn open(folder: &Path) -> anyhow::Result<File> {
    File::open(folder).with_context(|| format!("cannot open {}", folder.display()))
}

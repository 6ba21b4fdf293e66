//! Child processes, none of which outlives the harness.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

/// A command that the kernel kills when the thread that starts it ends, even by SIGKILL.
pub(crate) fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command
}

/// Runs a command to its end and returns its output. Any status but 0 is an error.
pub(crate) trait Run {
    fn run(&mut self) -> Result<String>;
    fn run_with(&mut self, input: &[u8]) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        let output = self.output();
        checked(self, output)
    }

    fn run_with(&mut self, input: &[u8]) -> Result<String> {
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let output = child.and_then(|mut child| {
            let stdin = child.stdin.take();
            thread::scope(|scope| {
                // A child that stops reading has failed, and its own message says more than EPIPE.
                scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
                child.wait_with_output()
            })
        });
        checked(self, output)
    }
}

/// A long-running child with its output in a log file. Dropping it kills it.
pub(crate) struct Service {
    name: &'static str,
    log: PathBuf,
    command: Command,
    child: Child,
}

impl Service {
    /// Starts a [`tethered`] command in `folder`, logging to `NAME.log` there.
    pub(crate) fn start(name: &'static str, folder: &Path, mut command: Command) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let file = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        command.current_dir(folder).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, log, command, child })
    }

    pub(crate) fn kill(&mut self) {
        // Either fails only if the child is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Starts a killed service, which carries on in the same log.
    pub(crate) fn start_again(mut self) -> Result<Self> {
        self.child = self.command.spawn().with_context(|| format!("cannot start {} again", self.name))?;
        Ok(self)
    }

    pub(crate) fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let last_words = log.lines().last().unwrap_or_default();
        bail!("{} ended with {status}: {last_words} (see {})", self.name, self.log.display())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Services that are kept together, and found by name.
#[derive(Default)]
pub(crate) struct Services(Mutex<Vec<Service>>);

impl Services {
    pub(crate) fn add(&self, service: Service) {
        self.list().push(service);
    }

    pub(crate) fn take(&self, name: &str) -> Option<Service> {
        self.list().extract_if(.., |service| service.name == name).next()
    }

    pub(crate) fn ensure_running(&self) -> Result<()> {
        self.list().iter_mut().try_for_each(Service::ensure_running)
    }

    fn list(&self) -> MutexGuard<'_, Vec<Service>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn checked(command: &Command, output: std::io::Result<Output>) -> Result<String> {
    let Output { status, stdout, stderr } =
        output.with_context(|| format!("cannot start `{}`", spelled(command)))?;
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(status.success(), "`{}` ended with {status}\n{stdout}{}", spelled(command), stderr.trim_end());
    Ok(stdout.into_owned())
}

fn spelled(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

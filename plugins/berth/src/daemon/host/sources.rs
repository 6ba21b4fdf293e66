//! The two things that the daemon is configured from, the settings file and the machine, and their changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Context;
use berth_topology::{CpuSet, Machine};
use tokio::sync::oneshot;
use tracing::warn;

use crate::args::MachineArgs;
use crate::daemon::files;
use crate::settings::{self, DEFAULT_CONFIG, Settings, Text};

/// A copy of the last good settings, in the state folder, so that a restart under bad ones changes nothing either.
const LAST_GOOD: &str = "settings.yaml";

/// Settings for the machine as it is.
pub(super) struct Loaded {
    pub(super) settings: Settings,
    /// The file that they are from.
    pub(super) text: Text,
    /// Why the present file is not that one.
    pub(super) trouble: Option<Trouble>,
    /// Where the machine no longer allows what they say.
    pub(super) adjustments: Vec<String>,
}

/// What is wrong with the settings file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Trouble {
    #[error("{DEFAULT_CONFIG} is missing")]
    Missing,
    #[error("{0}")]
    Refused(String),
}

/// The file is read apart from the rest, so that one that hangs does not keep berth from following the machine.
pub(in crate::daemon) struct Sources {
    paths: Arc<Paths>,
    last_good: Option<Good>,
    /// The file as it was last read.
    text: Option<Result<Text, Trouble>>,
    /// What the settings in force were loaded from.
    seen: Option<Look>,
    /// The hardware at the last load, whether or not that succeeded.
    tried: String,
    reading: Option<oneshot::Receiver<Result<Text, Trouble>>>,
    loading: Option<(Look, oneshot::Receiver<anyhow::Result<Loaded>>)>,
}

/// What the other threads need.
struct Paths {
    config: Option<PathBuf>,
    machine: MachineArgs,
    copy: PathBuf,
    /// Held while the copy is written.
    copying: Mutex<Copied>,
}

#[derive(Default)]
struct Copied {
    bytes: Option<Vec<u8>>,
    has_complained: bool,
}

/// Settings that have been in force.
#[derive(Clone)]
struct Good {
    text: Text,
    /// The CPUs that they reserved when this run first applied them.
    reserved: Option<CpuSet>,
}

/// A look at both that is cheap enough to take often.
#[derive(Clone)]
struct Look {
    text: Result<Text, Trouble>,
    hardware: String,
}

impl Sources {
    pub(in crate::daemon) fn new(config: Option<PathBuf>, machine: MachineArgs, state_dir: &Path) -> Self {
        let copy = state_dir.join(LAST_GOOD);
        let last_good = Text::read(Some(&copy)).ok().map(|text| Good { text, reserved: None });
        let paths = Arc::new(Paths { config, machine, copy, copying: Mutex::default() });
        Self { paths, last_good, text: None, seen: None, tried: String::new(), reading: None, loading: None }
    }

    pub(super) fn is_live(&self) -> bool {
        self.paths.machine.is_live()
    }

    /// So that a later install does not start on these settings.
    pub(super) fn remove_copy(&self) {
        if let Err(error) = files::remove(&self.paths.copy) {
            warn!("cannot remove {}: {error}", self.paths.copy.display());
        }
    }

    /// Begins to look for new settings and a changed machine.
    pub(super) fn check(&mut self) {
        self.keep_copy();
        if self.reading.is_some() {
            return self.load_if_changed();
        }
        let paths = self.paths.clone();
        self.reading = Some(on_a_thread(move || {
            let path = settings::locate(paths.config.as_deref()).ok_or(Trouble::Missing)?;
            Text::read(Some(path)).map_err(Trouble::from)
        }));
    }

    /// Whether the hardware has changed since the last load. If so, a load follows.
    pub(super) fn is_outdated(&mut self) -> bool {
        let is_outdated = self.tried != self.paths.hardware();
        if is_outdated {
            self.load_if_changed();
        }
        is_outdated
    }

    /// Waits for a load to end. A load that fails is tried again at the next check. Loses nothing when cancelled.
    pub(super) async fn loaded(&mut self) -> anyhow::Result<Loaded> {
        loop {
            if let Some((look, loading)) = &mut self.loading {
                let loaded = loading.await.context("cannot load the settings").flatten();
                let look = look.clone();
                (self.loading, self.tried) = (None, look.hardware.clone());
                return loaded.inspect(|loaded| self.remember(look, loaded));
            }
            let Some(reading) = &mut self.reading else { return std::future::pending().await };
            let text = reading.await;
            self.reading = None;
            self.text = Some(text.context("cannot read the settings")?);
            self.load_if_changed();
        }
    }

    fn load_if_changed(&mut self) {
        let Some(text) = self.text.clone().filter(|_| self.loading.is_none()) else { return };
        let look = Look { text: text.clone(), hardware: self.paths.hardware() };
        if self.seen.as_ref().is_some_and(|seen| seen.is_same_as(&look)) {
            self.tried = look.hardware;
            return;
        }
        let (paths, last_good) = (self.paths.clone(), self.last_good.clone());
        let load = move || choose(text, last_good.as_ref(), paths.machine.load()?);
        self.loading = Some((look, on_a_thread(load)));
    }

    fn keep_copy(&self) {
        if let Some(Good { text, .. }) = self.last_good.clone().filter(|_| self.seen.is_some()) {
            let paths = self.paths.clone();
            tokio::task::spawn_blocking(move || paths.keep_copy(&text));
        }
    }

    fn remember(&mut self, look: Look, Loaded { settings, text, .. }: &Loaded) {
        let same = self.last_good.take().filter(|good| good.text.bytes == text.bytes);
        let reserved =
            same.and_then(|good| good.reserved).unwrap_or_else(|| settings.allocator.reserved_cpus().clone());
        self.last_good = Some(Good { text: text.clone(), reserved: Some(reserved) });
        self.seen = Some(look);
        self.keep_copy();
    }
}

impl Paths {
    /// Writes the copy if the settings have changed or it is lost, unless an earlier write is still under way. A
    /// copy that only differs may be that of a second daemon, which has taken a new folder.
    fn keep_copy(&self, text: &Text) {
        let Ok(mut copied) = self.copying.try_lock() else { return };
        if copied.bytes.as_ref() == Some(&text.bytes) && self.copy.exists() {
            return;
        }
        let is_there = Text::read(Some(&self.copy)).is_ok_and(|copy| copy.bytes == text.bytes);
        let kept = if is_there { Ok(()) } else { files::replace(&self.copy, &text.bytes) };
        if let (Err(error), false) = (&kept, copied.has_complained) {
            warn!("cannot keep a copy of the settings in {}: {error}", self.copy.display());
        }
        *copied = Copied { bytes: kept.is_ok().then(|| text.bytes.clone()), has_complained: kept.is_err() };
    }

    /// The online CPUs, and the sizes of memory and of the hugepage pools.
    fn hardware(&self) -> String {
        let read = |path: &str| {
            if self.machine.is_live() { fs::read_to_string(path).unwrap_or_default() } else { String::new() }
        };
        let memory = read("/proc/meminfo");
        let sizes =
            memory.lines().filter(|line| line.starts_with("MemTotal:") || line.starts_with("Hugetlb:"));
        sizes.fold(read("/sys/devices/system/cpu/online"), |all, line| all + line)
    }
}

impl Look {
    fn is_same_as(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|look| (look.text.as_ref().map(|text| &text.bytes), &look.hardware));
        own == others
    }
}

fn on_a_thread<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (reply, outcome) = oneshot::channel();
    tokio::task::spawn_blocking(move || drop(reply.send(job())));
    outcome
}

/// The present settings if they are good, and else the last that were.
fn choose(
    present: Result<Text, Trouble>,
    last_good: Option<&Good>,
    machine: Machine,
) -> anyhow::Result<Loaded> {
    let present = match present {
        Err(Trouble::Missing) if last_good.is_none_or(|good| good.text.bytes.is_empty()) => {
            Ok(Text::read(None)?)
        }
        present => present,
    };
    let (good, trouble) = match (present, last_good) {
        // If the file is as it was, it is not at fault, whatever has become of the machine.
        (Ok(text), Some(good)) if text.bytes == good.text.bytes => (Good { text, ..good.clone() }, None),
        (present, last_good) => {
            match (present.and_then(|text| Ok((text.apply(machine.clone())?, text))), last_good) {
                (Ok((settings, text)), _) => {
                    return Ok(Loaded { settings, text, trouble: None, adjustments: Vec::new() });
                }
                (Err(trouble), Some(good)) => (good.clone(), Some(trouble)),
                (Err(trouble), None) => return Err(trouble.into()),
            }
        }
    };
    let (settings, adjustments) = good.text.adapt(machine, good.reserved)?;
    Ok(Loaded { settings, text: good.text, trouble, adjustments })
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(format!("{error:#}"))
    }
}

#[cfg(test)]
mod tests {
    use berth_topology::Shape;

    use super::*;

    fn text(yaml: &str) -> Text {
        Text { origin: "the settings".into(), bytes: yaml.into() }
    }

    fn machine(cores: u16) -> Machine {
        let shape = Shape {
            sockets: 1,
            nodes_per_socket: 1,
            caches_per_node: 1,
            threads_per_core: 1,
            ..Shape::default()
        };
        Machine::uniform(Shape { cores_per_cache: cores, ..shape }).unwrap()
    }

    #[test]
    fn bad_settings_give_way_to_the_last_good_ones_and_without_any_are_an_error() {
        let (good, bad) =
            (Good { text: text("reservedSystemCPUs: 2-3"), reserved: None }, text("reservedSystemCPU: 1"));
        let loaded = choose(Ok(bad.clone()), Some(&good), machine(8)).unwrap();
        assert_eq!(loaded.settings.allocator.reserved_cpus().to_string(), "2-3");
        assert!(loaded.trouble.unwrap().to_string().contains("reservedSystemCPU"));
        assert!(choose(Ok(bad), None, machine(8)).is_err());
    }

    #[test]
    fn a_missing_file_keeps_the_last_good_settings_and_an_empty_one_does_not() {
        let good = |yaml| Some(Good { text: text(yaml), reserved: None });
        for (present, last_good, reserved, trouble) in [
            (Err(Trouble::Missing), good("reservedSystemCPUs: 2-3"), "2-3", Some(Trouble::Missing)),
            (Ok(text("")), good("reservedSystemCPUs: 2-3"), "0", None),
            (Err(Trouble::Missing), good(""), "0", None),
            (Err(Trouble::Missing), None, "0", None),
        ] {
            let loaded = choose(present, last_good.as_ref(), machine(8)).unwrap();
            assert_eq!(loaded.settings.allocator.reserved_cpus().to_string(), reserved);
            assert_eq!(loaded.trouble, trouble);
        }
    }

    #[tokio::test]
    async fn a_changed_machine_is_loaded_although_the_settings_file_hangs() {
        #[derive(clap::Parser)]
        struct Args {
            #[command(flatten)]
            machine: MachineArgs,
        }
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("config.yaml");
        fs::write(&config, "").unwrap();
        let Args { machine } = clap::Parser::parse_from(["berth"]);
        let mut sources = Sources::new(Some(config), machine, folder.path());
        sources.check();
        sources.loaded().await.unwrap();

        let (_never, hanging) = oneshot::channel();
        sources.reading = Some(hanging);
        sources.tried = "other hardware".into();
        sources.seen.as_mut().unwrap().hardware = sources.tried.clone();
        assert!(sources.is_outdated());
        sources.loaded().await.unwrap();
        assert!(!sources.is_outdated());
    }

    #[test]
    fn good_settings_bend_to_a_machine_that_has_shrunk() {
        let good = Good { text: text("reservedSystemCPUs: 1,7"), reserved: None };
        let loaded = choose(Ok(good.text.clone()), Some(&good), machine(4)).unwrap();
        assert_eq!(loaded.settings.allocator.reserved_cpus().to_string(), "1");
        assert_eq!((loaded.trouble, loaded.adjustments.len()), (None, 1));
    }

    #[test]
    fn a_number_of_reserved_cpus_is_not_picked_again_when_the_machine_changes() {
        let good = Good { text: text(""), reserved: "3".parse().ok() };
        let loaded = choose(Ok(good.text.clone()), Some(&good), machine(8)).unwrap();
        assert_eq!(loaded.settings.allocator.reserved_cpus().to_string(), "3");
    }
}

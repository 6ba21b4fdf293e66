//! The two things that the daemon is configured from, the settings file and the machine, and their changes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Context;
use berth_topology::{CpuSet, Machine};
use tokio::sync::oneshot;
use tracing::warn;

use crate::args::MachineArgs;
use crate::settings::{self, Settings, Text};

/// A copy of the last good settings, in the state folder, so that a restart under bad ones changes nothing either.
const LAST_GOOD: &str = "settings.yaml";

/// Settings for the machine as it is.
pub(super) struct Loaded {
    pub(super) settings: Settings,
    /// The file that they are from.
    pub(super) text: Text,
    /// Why the present file is not that one.
    pub(super) refusal: Option<String>,
    /// Where the machine no longer allows what they say.
    pub(super) adjustments: Vec<String>,
}

pub(in crate::daemon) struct Sources {
    paths: Arc<Paths>,
    last_good: Option<Good>,
    /// What the settings in force were loaded from.
    seen: Option<Look>,
    checking: Option<oneshot::Receiver<Checked>>,
    /// The hardware was found changed, perhaps after the check under way had looked.
    is_check_due: bool,
}

/// What a check needs on its own thread.
struct Paths {
    config: Option<PathBuf>,
    machine: MachineArgs,
    copy: PathBuf,
    /// Held while the copy is written. It tells whether a failure to write it has been reported.
    copying: Mutex<bool>,
}

/// `None` if nothing has changed.
type Checked = Option<(Look, anyhow::Result<Loaded>)>;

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
    text: Result<Text, String>,
    hardware: String,
}

impl Sources {
    pub(in crate::daemon) fn new(config: Option<PathBuf>, machine: MachineArgs, state_dir: &Path) -> Self {
        let copy = state_dir.join(LAST_GOOD);
        let last_good = Text::read(Some(&copy)).ok().map(|text| Good { text, reserved: None });
        let paths = Arc::new(Paths { config, machine, copy, copying: Mutex::default() });
        Self { paths, last_good, seen: None, checking: None, is_check_due: false }
    }

    pub(super) fn is_live(&self) -> bool {
        self.paths.machine.is_live()
    }

    /// Begins to load, on another thread, if the settings or the machine have changed.
    pub(super) fn check(&mut self) {
        if self.checking.is_some() {
            return;
        }
        let (paths, seen, last_good) = (self.paths.clone(), self.seen.clone(), self.last_good.clone());
        let (reply, checked) = oneshot::channel();
        (self.checking, self.is_check_due) = (Some(checked), false);
        tokio::task::spawn_blocking(move || {
            let checked = paths.load_if_changed(seen.as_ref(), last_good.as_ref());
            let loaded = checked.as_ref().and_then(|(_, loaded)| loaded.as_ref().ok());
            let in_force = loaded.map(|loaded| loaded.text.clone()).or(last_good.map(|good| good.text));
            // The answer goes first, since the copy may have to wait for the disk.
            let _ = reply.send(checked);
            in_force.inspect(|text| paths.keep_copy(text));
        });
    }

    /// Whether the hardware is no longer what the settings in force were applied to. If so, a load follows.
    pub(super) fn is_outdated(&mut self) -> bool {
        let is_outdated = self.seen.as_ref().is_some_and(|seen| seen.hardware != self.paths.hardware());
        if is_outdated {
            self.is_check_due = true;
            self.check();
        }
        is_outdated
    }

    /// Waits for a load to end. A load that fails is tried again at the next check.
    pub(super) async fn loaded(&mut self) -> anyhow::Result<Loaded> {
        loop {
            let Some(checking) = &mut self.checking else { return std::future::pending().await };
            let checked = checking.await.context("cannot load the settings");
            self.checking = None;
            if let Some((look, loaded)) = checked? {
                return loaded.inspect(|loaded| self.remember(look, loaded));
            }
            if self.is_check_due {
                self.check();
            }
        }
    }

    fn remember(&mut self, look: Look, Loaded { settings, text, .. }: &Loaded) {
        let same = self.last_good.take().filter(|good| good.text.bytes == text.bytes);
        let reserved =
            same.and_then(|good| good.reserved).unwrap_or_else(|| settings.allocator.reserved_cpus().clone());
        self.last_good = Some(Good { text: text.clone(), reserved: Some(reserved) });
        self.seen = Some(look);
    }
}

impl Paths {
    fn load_if_changed(&self, seen: Option<&Look>, last_good: Option<&Good>) -> Checked {
        let text = Text::read(settings::locate(self.config.as_deref())).map_err(|error| format!("{error:#}"));
        let look = Look { text, hardware: self.hardware() };
        if seen.is_some_and(|seen| seen.is_same_as(&look)) {
            return None;
        }
        let loaded = self.machine.load().and_then(|machine| choose(look.text.clone(), last_good, machine));
        Some((look, loaded))
    }

    /// Writes the copy if it is outdated or lost, unless an earlier write is still under way.
    fn keep_copy(&self, text: &Text) {
        let Ok(mut has_complained) = self.copying.try_lock() else { return };
        if Text::read(Some(&self.copy)).is_ok_and(|copy| copy.bytes == text.bytes) {
            return;
        }
        let kept = replace(&self.copy, &text.bytes);
        if let (Err(error), false) = (&kept, *has_complained) {
            warn!("cannot keep a copy of the settings in {}: {error}", self.copy.display());
        }
        *has_complained = kept.is_err();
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

/// The present settings if they are good, and else the last that were.
fn choose(
    present: Result<Text, String>,
    last_good: Option<&Good>,
    machine: Machine,
) -> anyhow::Result<Loaded> {
    let (good, refusal) = match (present, last_good) {
        // If the file is as it was, it is not at fault, whatever has become of the machine.
        (Ok(text), Some(good)) if text.bytes == good.text.bytes => (Good { text, ..good.clone() }, None),
        (present, last_good) => {
            let applied =
                present.map_err(anyhow::Error::msg).and_then(|text| Ok((text.apply(machine.clone())?, text)));
            match (applied, last_good) {
                (Ok((settings, text)), _) => {
                    return Ok(Loaded { settings, text, refusal: None, adjustments: Vec::new() });
                }
                (Err(error), Some(good)) => (good.clone(), Some(format!("{error:#}"))),
                (Err(error), None) => return Err(error),
            }
        }
    };
    let (settings, adjustments) = good.text.adapt(machine, good.reserved)?;
    Ok(Loaded { settings, text: good.text, refusal, adjustments })
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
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
        assert!(loaded.refusal.unwrap().contains("reservedSystemCPU"));
        assert!(choose(Ok(bad), None, machine(8)).is_err());
    }

    #[test]
    fn good_settings_bend_to_a_machine_that_has_shrunk() {
        let good = Good { text: text("reservedSystemCPUs: 1,7"), reserved: None };
        let loaded = choose(Ok(good.text.clone()), Some(&good), machine(4)).unwrap();
        assert_eq!(loaded.settings.allocator.reserved_cpus().to_string(), "1");
        assert_eq!((loaded.refusal, loaded.adjustments.len()), (None, 1));
    }

    #[test]
    fn a_number_of_reserved_cpus_is_not_picked_again_when_the_machine_changes() {
        let good = Good { text: text(""), reserved: "3".parse().ok() };
        let loaded = choose(Ok(good.text.clone()), Some(&good), machine(8)).unwrap();
        assert_eq!(loaded.settings.allocator.reserved_cpus().to_string(), "3");
    }
}

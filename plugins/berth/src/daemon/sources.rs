//! The two things that the daemon is configured from, the settings file and the machine, and their changes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use berth_topology::{CpuSet, Machine};
use tokio::task::JoinHandle;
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

pub(super) struct Sources {
    config: Option<PathBuf>,
    machine: MachineArgs,
    last_good_file: PathBuf,
    last_good: Option<Good>,
    /// What the latest load began from.
    seen: Option<Look>,
    loading: Option<JoinHandle<anyhow::Result<Loaded>>>,
}

/// Settings that have been in force.
#[derive(Clone)]
struct Good {
    text: Text,
    /// The CPUs that they reserved when this run first applied them.
    reserved: Option<CpuSet>,
}

/// A look at both that is cheap enough to take often.
struct Look {
    text: Result<Text, String>,
    hardware: String,
}

impl Sources {
    pub(super) fn new(config: Option<PathBuf>, machine: MachineArgs, state_dir: &Path) -> Self {
        let last_good_file = state_dir.join(LAST_GOOD);
        let last_good = Text::read(Some(&last_good_file)).ok().map(|text| Good { text, reserved: None });
        Self { config, machine, last_good_file, last_good, seen: None, loading: None }
    }

    pub(super) fn is_live(&self) -> bool {
        self.machine.is_live()
    }

    /// Begins to load, on another thread, if the settings or the machine have changed.
    pub(super) fn look(&mut self) {
        if self.loading.is_some() {
            return;
        }
        let text = Text::read(settings::locate(self.config.as_deref())).map_err(|error| format!("{error:#}"));
        let look = Look { text, hardware: self.hardware() };
        if self.seen.as_ref().is_some_and(|seen| seen.is_same_as(&look)) {
            return;
        }
        let (text, last_good) = (look.text.clone(), self.last_good.clone());
        let (machine, copy) = (self.machine.clone(), self.last_good_file.clone());
        self.seen = Some(look);
        self.loading = Some(tokio::task::spawn_blocking(move || {
            let loaded = choose(text, last_good.as_ref(), machine.load()?)?;
            if last_good.is_none_or(|old| old.text.bytes != loaded.text.bytes)
                && let Err(error) = keep(&loaded.text, &copy)
            {
                warn!("cannot keep a copy of the settings in {}: {error}", copy.display());
            }
            Ok(loaded)
        }));
    }

    /// Whether the hardware is no longer what the settings in force were applied to, or may not be.
    pub(super) fn is_outdated(&mut self) -> bool {
        if self.seen.as_ref().is_some_and(|seen| seen.hardware != self.hardware()) {
            self.look();
        }
        self.loading.is_some()
    }

    /// Waits for a load to end. One that fails is tried again at the next look.
    pub(super) async fn loaded(&mut self) -> anyhow::Result<Loaded> {
        let Some(loading) = &mut self.loading else { return std::future::pending().await };
        let outcome = loading.await.context("cannot load the settings").flatten();
        self.loading = None;
        match &outcome {
            Ok(Loaded { settings, text, .. }) => {
                let same = self.last_good.take().filter(|good| good.text.bytes == text.bytes);
                let reserved = same
                    .and_then(|good| good.reserved)
                    .unwrap_or_else(|| settings.allocator.reserved_cpus().clone());
                self.last_good = Some(Good { text: text.clone(), reserved: Some(reserved) });
            }
            Err(_) => self.seen = None,
        }
        outcome
    }

    /// The same, if it ends within `limit`.
    pub(super) async fn loaded_within(&mut self, limit: Duration) -> Option<anyhow::Result<Loaded>> {
        tokio::time::timeout(limit, self.loaded()).await.ok()
    }

    /// The online CPUs, and the sizes of memory and of the hugepage pools.
    fn hardware(&self) -> String {
        let read = |path: &str| {
            if self.is_live() { fs::read_to_string(path).unwrap_or_default() } else { String::new() }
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

fn keep(text: &Text, path: &Path) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&text.bytes)?;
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

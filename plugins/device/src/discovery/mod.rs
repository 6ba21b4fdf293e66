//! Finds each resource's devices in sysfs and `/dev`. Everything here blocks.

mod dev;
#[cfg(test)]
pub(crate) mod fake;
mod pci;
mod sysfs;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use berth_topology::NodeSet;

use self::dev::Dev;
use self::sysfs::Sysfs;
use crate::{Resource, Selector};

/// One physical device, however many times it is offered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unit {
    /// Its PCI address, or its path below `/dev`. Either outlives a restart.
    pub(crate) name: String,
    /// With none its locality is unknown.
    pub(crate) nodes: NodeSet,
    /// Its own device files, below `/dev`.
    pub(crate) files: Vec<String>,
    /// Device files that it is no use without, but that serve other devices too.
    pub(crate) helpers: Vec<String>,
    /// Why it is unhealthy.
    pub(crate) fault: Option<String>,
}

/// One look at the machine.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// For each resource, its devices by name.
    pub(crate) units: Vec<Vec<Unit>>,
    /// What an operator would want to know.
    pub(crate) warnings: BTreeSet<String>,
}

/// Looks at the machine. Of two devices that have a file in common, only the first is offered.
pub(crate) fn survey(resources: &[Resource], sysfs: &Path, dev: &Path) -> Survey {
    let (sysfs, dev) = (Sysfs(sysfs), Dev(dev));
    let bus = LazyCell::new(|| pci::Bus::read(sysfs, dev));
    let mut holders: HashMap<PathBuf, String> = HashMap::new();
    let mut survey = Survey::default();
    for resource in resources {
        let mut warn = |what: String| survey.warnings.insert(format!("{}: {what}", resource.name));
        let mut units = match &resource.selector {
            Selector::Paths(patterns) => dev.units(patterns, sysfs),
            Selector::Pci(_) => bus.as_ref().map(|bus| bus.units(resource)).unwrap_or_else(|error| {
                warn(format!("cannot list the PCI devices in {}: {error}", sysfs.0.display()));
                Vec::new()
            }),
        };
        if units.is_empty() {
            warn("no device matches".into());
        }
        units.sort_by(|a, b| a.name.cmp(&b.name));
        units.dedup_by(|a, b| a.name == b.name);
        units.retain(|unit| {
            let files: Vec<PathBuf> = unit.files.iter().filter_map(|file| dev.resolve(file)).collect();
            if let Some(holder) = files.iter().find_map(|file| holders.get(file)) {
                warn(format!(
                    "{} is left out, since it has a device file in common with {holder}",
                    unit.name
                ));
                return false;
            }
            holders
                .extend(files.into_iter().map(|file| (file, format!("{} of {}", unit.name, resource.name))));
            true
        });
        if units.len() > resource.max_devices() {
            units.truncate(resource.max_devices());
            warn(format!("only the first {} devices are offered; lower its share", units.len()));
        }
        survey.units.push(units);
    }
    survey
}

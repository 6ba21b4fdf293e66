//! Finds each resource's devices in sysfs and `/dev`. Everything here blocks.

mod dev;
#[cfg(test)]
pub(crate) mod fake;
mod locality;
mod pci;
mod sysfs;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use berth_topology::NodeSet;

use self::dev::Dev;
pub use self::locality::{node_of_function, node_of_root_bus};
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

/// Devices that are on offer, each as its resource's position and its name.
pub(crate) type Offered = BTreeSet<(usize, String)>;

impl Survey {
    pub(crate) fn offered(&self) -> Offered {
        let all = self.units.iter().enumerate();
        all.flat_map(|(resource, units)| units.iter().map(move |unit| (resource, unit.name.clone())))
            .collect()
    }
}

/// Looks at the machine. Of two devices that have a file in common only one is offered: one that was `before`,
/// since a pod may hold it, or else the first.
pub(crate) fn survey(resources: &[Resource], sysfs: &Path, dev: &Path, before: &Offered) -> Survey {
    let (sysfs, dev) = (Sysfs(sysfs), Dev(dev));
    let bus = LazyCell::new(|| pci::Bus::read(sysfs, dev));
    let mut survey = Survey { units: vec![Vec::new(); resources.len()], ..Survey::default() };
    let mut warn =
        |resource: &Resource, what: String| survey.warnings.insert(format!("{}: {what}", resource.name));

    let mut found: Vec<(usize, Unit)> = Vec::new();
    for (position, resource) in resources.iter().enumerate() {
        let units = match &resource.selector {
            Selector::Paths(patterns) => dev.units(patterns, sysfs),
            Selector::Pci(_) => bus.as_ref().map(|bus| bus.units(resource)).unwrap_or_else(|error| {
                warn(resource, format!("cannot list the PCI devices in {}: {error}", sysfs.0.display()));
                Vec::new()
            }),
        };
        if units.is_empty() {
            warn(resource, "no device matches".into());
        }
        found.extend(units.into_iter().map(|unit| (position, unit)));
    }
    found.sort_by_cached_key(|(position, unit)| {
        let key = (*position, unit.name.clone());
        (!before.contains(&key), key)
    });
    found.dedup_by(|a, b| (a.0, &a.1.name) == (b.0, &b.1.name));

    let mut holders: HashMap<PathBuf, String> = HashMap::new();
    for (position, unit) in found {
        let (resource, units) = (&resources[position], &mut survey.units[position]);
        let files: Vec<PathBuf> = unit.files.iter().filter_map(|file| dev.resolve(file)).collect();
        if let Some(holder) = files.iter().find_map(|file| holders.get(file)) {
            warn(
                resource,
                format!("{} is left out, since it has a device file in common with {holder}", unit.name),
            );
        } else if units.len() == resource.max_devices() {
            warn(resource, format!("only the first {} devices are offered; lower its share", units.len()));
        } else {
            holders
                .extend(files.into_iter().map(|file| (file, format!("{} of {}", unit.name, resource.name))));
            units.push(unit);
        }
    }
    survey.units.iter_mut().for_each(|units| units.sort_by(|a, b| a.name.cmp(&b.name)));
    survey
}

//! One resource's devices, as last seen, and the ids that stand for them.

use std::collections::BTreeMap;

use berth_managers::DeviceId;

use crate::Resource;
use crate::discovery::Unit;
use crate::resource::id;

#[derive(Default)]
pub(super) struct Stock {
    /// By name.
    units: Vec<Unit>,
    /// Each id's place in `units`.
    ids: BTreeMap<DeviceId, usize>,
}

impl Stock {
    pub(super) fn get(&self, id: &DeviceId) -> Option<&Unit> {
        self.units.get(*self.ids.get(id)?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&DeviceId, &Unit)> {
        self.ids.iter().filter_map(|(id, &place)| Some((id, self.units.get(place)?)))
    }

    /// Takes in what was found, and returns whether anything changed.
    ///
    /// A device that is gone stays, as unhealthy. The node's capacity then shows the loss, and the kubelet can
    /// tell the pod that holds it.
    pub(super) fn update(&mut self, resource: &Resource, mut units: Vec<Unit>) -> bool {
        let gone = self.units.iter().filter(|old| find(&units, &old.name).is_none());
        let gone = gone.map(|old| Unit { fault: Some("it is gone".into()), ..old.clone() });
        let gone: Vec<Unit> = gone.take(resource.max_devices().saturating_sub(units.len())).collect();
        units.extend(gone);
        units.sort_by(|a, b| a.name.cmp(&b.name));
        if units == self.units {
            return false;
        }
        self.log_changes(resource, &units);
        let shares = |(place, unit): (usize, &Unit)| {
            (1..=resource.share).map(|share| (id(&unit.name, share), place)).collect::<Vec<_>>()
        };
        self.ids = units.iter().enumerate().flat_map(shares).collect();
        self.units = units;
        true
    }

    fn log_changes(&self, resource: &Resource, units: &[Unit]) {
        let mut is_news = false;
        for Unit { name, fault, .. } in units {
            if find(&self.units, name).is_none_or(|old| old.fault != *fault) {
                is_news = true;
                if let Some(fault) = fault {
                    tracing::warn!("{}: {name} is unhealthy: {fault}", resource.name);
                }
            }
        }
        if is_news {
            let healthy = units.iter().filter(|unit| unit.fault.is_none()).count();
            tracing::info!("{}: {healthy} of {} devices are healthy", resource.name, units.len());
        }
    }
}

fn find<'a>(sorted: &'a [Unit], name: &str) -> Option<&'a Unit> {
    sorted.get(sorted.binary_search_by_key(&name, |unit| &unit.name).ok()?)
}

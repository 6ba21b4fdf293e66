//! Devices that a pod still holds under another resource's name, as after a change of the settings.
//!
//! The kubelet keeps its books by resource, so it would give such a device to a second pod.

use std::time::Duration;

use berth_managers::{DeviceId, DeviceListing, PodDevices};

use crate::discovery::Unit;
use crate::resource::id;
use crate::{PodResources, Resource};

/// Registration waits for the first answer.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Renamed {
    kubelet: PodResources,
    listing: DeviceListing,
    /// The kubelet has shown that there are none. No more can come about, so it is not asked again.
    is_over: bool,
}

impl Renamed {
    pub(super) fn new(kubelet: PodResources) -> Self {
        Self { kubelet, listing: DeviceListing::new(), is_over: false }
    }

    /// Marks them as unhealthy in `units`, which has each resource's.
    pub(super) async fn withhold(&mut self, resources: &[Resource], units: &mut [Vec<Unit>]) {
        if self.is_over {
            return;
        }
        let answer = self.kubelet.held_devices(ASK_TIMEOUT).await;
        let is_fresh = answer.map(|listing| self.listing = listing).is_ok();
        self.is_over = !mark(&self.listing, resources, units) && is_fresh;
    }
}

/// Returns whether there was any.
fn mark(listing: &DeviceListing, resources: &[Resource], units: &mut [Vec<Unit>]) -> bool {
    let mut is_any = false;
    for (resource, units) in resources.iter().zip(units).filter(|(resource, _)| resource.share == 1) {
        for unit in units {
            let mut held = listing.values().flat_map(PodDevices::values).flatten();
            let other = held.find(|(name, devices)| {
                **name != resource.name && devices.iter().any(|device| stands_for(&device.id, &unit.name))
            });
            if let Some((name, _)) = other {
                unit.fault = Some(format!("a pod still holds it as {name}"));
                is_any = true;
            }
        }
    }
    is_any
}

/// Whether `held` is the id of any share of the device called `name`.
fn stands_for(held: &DeviceId, name: &str) -> bool {
    let rest = held.as_str().strip_prefix(id(name, 1).as_str());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use berth_managers::{Device, PodName};

    use super::*;
    use crate::Selector;
    use crate::resource::tests::resource;

    #[test]
    fn only_a_device_that_is_held_under_another_name_is_withheld() {
        let held = |name: &str, unit, share| {
            (name.into(), vec![Device { id: id(unit, share), nodes: Default::default() }])
        };
        let devices = [
            held("example.com/old", "a", 1),
            held("example.com/older", "b", 3),
            held("example.com/new", "c", 1),
        ];
        let pod = PodName { namespace: "default".into(), name: "db".into() };
        let listing = [(pod, [("app".into(), devices.into())].into())].into();
        let unit = |name: &str| Unit {
            name: name.into(),
            nodes: Default::default(),
            files: vec![],
            helpers: vec![],
            fault: None,
        };
        let mut units = [["a", "b", "c", "d"].map(unit).to_vec()];
        let resources = [resource("example.com/new", Selector::Paths(Vec::new()))];

        assert!(!mark(&DeviceListing::new(), &resources, &mut units));
        assert!(mark(&listing, &resources, &mut units));
        assert_eq!(
            units[0].iter().map(|unit| unit.fault.is_some()).collect::<Vec<_>>(),
            [true, true, false, false]
        );
    }
}

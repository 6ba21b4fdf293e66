//! Where ResourceSlices say that their devices are. Drivers agree on little here; `docs/devices.md` has the table.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::api::{Cause, list_keeping};
use crate::filter::Keep;

/// A device's driver, pool and name.
pub(super) type DeviceKey = (String, String, String);

/// What a driver has published of a device's locality. None of it has been checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceAttributes {
    /// Its PCI address, or that of the device that it is a part of.
    pub pci_address: Option<String>,
    /// From each attribute that names a NUMA node, the most standard first.
    pub numa_nodes: Vec<u16>,
    /// Its root bus, such as `pci0000:40`.
    pub pcie_root: Option<String>,
}

/// A name without a domain is in the driver's own.
const PCI_ADDRESS: [&str; 7] = [
    "resource.kubernetes.io/pciBusID",
    "dra.net/pciAddress",
    "pciAddress",
    "pciBusID",
    "pcieBusID",
    "pciAddr",
    "parentPciAddr",
];
const NUMA_NODE: [&str; 5] =
    ["resource.kubernetes.io/numaNode", "dra.net/numaNode", "numaNode", "numa", "numaNodeID"];
const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

pub(super) const LIST: Keep = Keep::Fields(&list_keeping(Keep::Items(&Keep::Fields(&[("spec", SPEC)]))));

const SPEC: Keep = Keep::Fields(&[
    ("driver", Keep::SHORT),
    ("pool", Keep::Fields(&[("name", Keep::SHORT), ("generation", Keep::SHORT)])),
    // The API's limits keep a slice below this.
    ("devices", Keep::UpTo(900 << 10, &Keep::Fields(&[("name", Keep::All), ("attributes", Keep::All)]))),
]);

/// The devices of each pool's highest generation, by driver and pool.
#[derive(Default)]
pub(super) struct Pools(BTreeMap<(String, String), Pool>);

#[derive(Default)]
struct Pool {
    generation: i64,
    devices: Vec<(String, DeviceAttributes)>,
}

#[derive(Deserialize)]
struct Slice {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    driver: String,
    pool: PoolRef,
    devices: Option<Vec<Device>>,
}

#[derive(Deserialize)]
struct PoolRef {
    name: String,
    #[serde(default)]
    generation: i64,
}

#[derive(Deserialize)]
struct Device {
    name: String,
    attributes: Option<BTreeMap<String, Value>>,
}

impl Pools {
    pub(super) fn add(&mut self, slice: &[u8]) -> Result<(), Cause> {
        let Slice { spec: Spec { driver, pool: PoolRef { name, generation }, devices } } =
            serde_json::from_slice(slice)?;
        let pool = self.0.entry((driver.clone(), name)).or_default();
        if generation > pool.generation {
            *pool = Pool { generation, devices: Vec::new() };
        }
        if generation == pool.generation {
            pool.devices.extend(
                devices.iter().flatten().map(|device| (device.name.clone(), device.locality(&driver))),
            );
        }
        Ok(())
    }

    pub(super) fn into_devices(self) -> impl Iterator<Item = (DeviceKey, DeviceAttributes)> {
        self.0.into_iter().flat_map(|((driver, name), pool)| {
            pool.devices
                .into_iter()
                .map(move |(device, attributes)| ((driver.clone(), name.clone(), device), attributes))
        })
    }
}

impl Device {
    fn locality(&self, driver: &str) -> DeviceAttributes {
        let attribute = |name: &str| {
            let all = self.attributes.as_ref()?;
            all.get(name).or_else(|| all.get(&format!("{driver}/{name}")))
        };
        // Of a list, the first is the device's own.
        let value = |name: &str, one: &str, list: &str| {
            attribute(name).and_then(|it| it.get(one).or(it[list].get(0)))
        };
        let text = |name: &str| value(name, "string", "strings")?.as_str().map(String::from);
        // Some drivers pass on the kernel's -1 for an unknown node.
        let node = |name: &str| value(name, "int", "ints")?.as_u64()?.try_into().ok();
        DeviceAttributes {
            pci_address: PCI_ADDRESS.into_iter().find_map(text),
            numa_nodes: NUMA_NODE.into_iter().filter_map(node).collect(),
            pcie_root: text(PCIE_ROOT),
        }
    }
}

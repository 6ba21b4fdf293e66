//! The PCI devices that pods may ask for, one row for each model.

use std::collections::BTreeMap;

use berth_topology::{NodeSet, PciDevice};

pub(super) const LEGEND: &str =
    "Devices are listed by vendor:device and class, each with its address and (names).";

/// ASPEED and Matrox make the display adapters of servers' management controllers.
const CONSOLE_VENDORS: [u16; 2] = [0x1a03, 0x102b];

/// A label, and the cells that flow after it.
pub(super) type Row = (String, Vec<String>);

/// The rows for each set of nodes that has devices near it.
pub(super) fn rows(devices: &[PciDevice]) -> BTreeMap<NodeSet, Vec<Row>> {
    let mut models = BTreeMap::<_, Vec<String>>::new();
    for device in devices {
        let Some(kind) = Kind::of(device) else { continue };
        let model = (&device.nodes, kind, label(kind, device), &device.driver);
        models.entry(model).or_default().push(cell(device));
    }
    let mut rows = BTreeMap::<_, Vec<Row>>::new();
    for ((nodes, _, label, driver), mut cells) in models {
        cells.extend(driver.iter().map(|driver| format!("driver {}", driver.escape_default())));
        rows.entry(nodes.clone()).or_default().push((label, cells));
    }
    rows
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Gpu,
    Accelerator,
    Network,
    Storage,
}

impl Kind {
    /// `None` for bridges and the functions of the chipset.
    fn of(device: &PciDevice) -> Option<Self> {
        let [_, class, subclass, _] = device.class.to_be_bytes();
        match (class, subclass) {
            (0x03, _) if CONSOLE_VENDORS.contains(&device.vendor) => None,
            (0x03, _) => Some(Self::Gpu),
            // Coprocessors, encryption engines and processing accelerators.
            (0x0b, 0x40) | (0x10 | 0x12, _) => Some(Self::Accelerator),
            // InfiniBand and Fibre Channel can also be serial buses, of class 0c.
            (0x02, _) | (0x0c, 0x06) => Some(Self::Network),
            // Chipsets have IDE and SATA controllers whether or not there is a disk.
            (0x01, 0x01 | 0x06) if device.names.is_empty() => None,
            (0x01, _) | (0x0c, 0x04) => Some(Self::Storage),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Accelerator => "accel.",
            Self::Network => "network",
            Self::Storage => "storage",
        }
    }
}

fn label(kind: Kind, device: &PciDevice) -> String {
    format!("{:7}  {:04x}:{:04x} class {:04x} ", kind.name(), device.vendor, device.device, device.class >> 8)
}

fn cell(device: &PciDevice) -> String {
    if device.names.is_empty() {
        return device.address.clone();
    }
    format!("{} ({})", device.address, device.names.join(",").escape_default())
}

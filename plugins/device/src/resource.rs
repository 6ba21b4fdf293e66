//! One resource's settings, and the ids under which its devices are offered.

use std::collections::BTreeMap;

use berth_managers::{Device, DeviceId, ResourceName};
use berth_topology::PciDevice;
use glob::Pattern;

/// The most ids that one resource lists. Such a list takes about a quarter of gRPC's 4 MiB.
const MAX_IDS: usize = 10_000;

/// The kubelet's API allows 63 bytes, and the number of a share takes up to five.
const MAX_NAME: usize = 58;

/// An extended resource that berth serves. See `docs/device-plugin.md`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// What pods ask for.
    pub name: ResourceName,
    /// Which devices it has.
    pub selector: Selector,
    /// The selectors of the resources before it, which keep the PCI devices that they match.
    pub yields_to: Vec<PciSelector>,
    /// How many times each device is offered, from 1 to [`Self::MAX_SHARE`].
    pub share: usize,
    /// What a container may do with the device files: some of `r`, `w` and `m`.
    pub permissions: String,
    /// Given to each container that gets a device.
    pub mounts: Vec<Mount>,
    /// Likewise.
    pub env: BTreeMap<String, String>,
    /// The kind, such as `vendor.com/class`, of the CDI name to add for each device.
    pub cdi: Option<String>,
}

/// How a resource finds its devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// Each matching PCI function is a device.
    Pci(PciSelector),
    /// Each matching device file is one. The patterns are relative to `/dev`.
    Paths(Vec<Pattern>),
}

/// Matches the PCI functions that have one of the values in each list. An empty list allows any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PciSelector {
    /// Vendor ids.
    pub vendors: Vec<u16>,
    /// Device ids.
    pub devices: Vec<u16>,
    /// The leading digits of class codes, in lower-case hex.
    pub classes: Vec<String>,
    /// Kernel drivers.
    pub drivers: Vec<String>,
    /// Patterns for addresses such as `0000:41:00.0`.
    pub addresses: Vec<Pattern>,
}

/// A path of the host that containers see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where it is.
    pub host_path: String,
    /// Where they see it.
    pub container_path: String,
    /// Whether they are kept from writing to it.
    pub read_only: bool,
}

impl Resource {
    /// The highest [`Self::share`].
    pub const MAX_SHARE: usize = 1000;

    /// What the resource offers of `pci`, in order of preference: every device once before any is shared, and by
    /// address. A device whose driver is unknown matches any driver.
    pub fn offer(&self, pci: &[PciDevice]) -> Vec<Device> {
        let mut matches: Vec<&PciDevice> = pci.iter().filter(|device| self.selects(device)).collect();
        matches.sort_by_key(|device| &device.address);
        matches.truncate(self.max_devices());
        let round = |share| {
            let offer =
                move |pci: &&PciDevice| Device { id: id(&pci.address, share), nodes: pci.nodes.clone() };
            matches.iter().map(offer)
        };
        (1..=self.share).flat_map(round).collect()
    }

    /// The environment variable that tells a container which devices it got.
    pub fn variable(&self) -> String {
        let prefix = match self.selector {
            Selector::Pci(_) => "PCIDEVICE",
            Selector::Paths(_) => "DEVICES",
        };
        let name = self.name.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("{prefix}_{}", name.to_ascii_uppercase())
    }

    pub(crate) fn selects(&self, device: &PciDevice) -> bool {
        matches!(&self.selector, Selector::Pci(own) if own.matches(device))
            && !self.yields_to.iter().any(|earlier| earlier.matches(device))
    }

    pub(crate) fn max_devices(&self) -> usize {
        MAX_IDS / self.share.max(1)
    }
}

impl Selector {
    /// A device's name as [`Resource::variable`] lists it.
    pub(crate) fn spell(&self, name: &str) -> String {
        match self {
            Self::Pci(_) => name.to_owned(),
            Self::Paths(_) => format!("/dev/{name}"),
        }
    }
}

impl PciSelector {
    fn matches(&self, pci: &PciDevice) -> bool {
        fn allows<T>(values: &[T], test: impl Fn(&T) -> bool) -> bool {
            values.is_empty() || values.iter().any(test)
        }
        allows(&self.vendors, |&vendor| vendor == pci.vendor)
            && allows(&self.devices, |&device| device == pci.device)
            && allows(&self.classes, |class| format!("{:06x}", pci.class).starts_with(class))
            && allows(&self.drivers, |driver| pci.driver.as_ref().is_none_or(|bound| bound == driver))
            && allows(&self.addresses, |address| address.matches(&pci.address))
    }
}

/// The id of a device's `share`th offer. The first has no number, so that sharing a device renames nothing.
pub(crate) fn id(name: &str, share: usize) -> DeviceId {
    let name = shortened(name, MAX_NAME);
    if share == 1 { name } else { format!("{name}#{share}") }.as_str().into()
}

/// `text` if it has at most `limit` bytes, and else its start with a checksum of the whole.
pub(crate) fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let checksum = format!("-{:08x}", crc32fast::hash(text.as_bytes()));
    format!("{}{checksum}", &text[..text.floor_char_boundary(limit.saturating_sub(checksum.len()))])
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn resource(name: &str, selector: Selector) -> Resource {
        Resource {
            name: name.into(),
            selector,
            yields_to: Vec::new(),
            share: 1,
            permissions: "rw".into(),
            mounts: Vec::new(),
            env: BTreeMap::new(),
            cdi: None,
        }
    }

    fn selecting(selector: PciSelector) -> Resource {
        resource("example.com/a", Selector::Pci(selector))
    }

    fn offered(resource: &Resource) -> Vec<String> {
        let pci = [
            ("c", 0x8086, 0x02_0000, None),
            ("b", 0x1b36, 0x01_0802, Some("nvme")),
            ("a", 0x8086, 0x01_0601, Some("ahci")),
        ];
        let pci = pci.map(|(address, vendor, class, driver)| PciDevice {
            address: address.into(),
            vendor,
            device: 0x10,
            class,
            driver: driver.map(Into::into),
            nodes: Default::default(),
            names: Vec::new(),
        });
        resource.offer(&pci).iter().map(|device| device.id.to_string()).collect()
    }

    #[test]
    fn a_device_must_have_one_value_of_each_field() {
        let vendors = PciSelector { vendors: vec![0x8086, 0x10de], ..PciSelector::default() };
        assert_eq!(offered(&selecting(vendors.clone())), ["a", "c"]);
        assert_eq!(offered(&selecting(PciSelector { classes: vec!["01".into()], ..vendors.clone() })), ["a"]);
        let addresses = vec![Pattern::new("[bc]").unwrap()];
        assert_eq!(offered(&selecting(PciSelector { addresses, ..vendors.clone() })), ["c"]);
        assert!(offered(&selecting(PciSelector { devices: vec![0x11], ..vendors })).is_empty());
    }

    #[test]
    fn an_unknown_driver_matches_any() {
        let selector = PciSelector { drivers: vec!["nvme".into()], ..PciSelector::default() };
        assert_eq!(offered(&selecting(selector)), ["b", "c"]);
    }

    #[test]
    fn an_earlier_resource_keeps_its_devices() {
        let yields_to = vec![PciSelector { vendors: vec![0x8086], ..PciSelector::default() }];
        assert_eq!(offered(&Resource { yields_to, ..selecting(PciSelector::default()) }), ["b"]);
    }

    #[test]
    fn every_device_is_offered_once_before_any_is_shared() {
        let shared = Resource { share: 2, ..selecting(PciSelector::default()) };
        assert_eq!(offered(&shared), ["a", "b", "c", "a#2", "b#2", "c#2"]);
    }

    #[test]
    fn long_names_give_distinct_ids_that_the_kubelet_allows() {
        let ids = ["1", "2"].map(|end| id(&("é".repeat(40) + end), Resource::MAX_SHARE));
        assert_ne!(ids[0], ids[1]);
        assert!(ids.iter().all(|id| id.as_str().len() <= 63));
    }
}

//! PCI functions, with their device files and their health.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use berth_topology::{NodeSet, PciDevice};

use super::Unit;
use super::dev::Dev;
use super::sysfs::{self, Sysfs};
use crate::Resource;

/// The driver of a function that has none. Unlike an unknown one, it matches no selector's.
const UNBOUND: &str = "";

const VFIO_CONTAINER: &str = "vfio/vfio";
const RDMA_CONNECTIONS: &str = "infiniband/rdma_cm";

/// All of the machine's functions, read only as far as selecting among them takes.
pub(super) struct Bus<'a> {
    folder: PathBuf,
    dev: Dev<'a>,
    functions: Vec<PciDevice>,
    /// By address, the folders below a function that have a device file.
    numbered: HashMap<String, Vec<PathBuf>>,
}

impl<'a> Bus<'a> {
    pub(super) fn read(sysfs: Sysfs<'_>, dev: Dev<'a>) -> io::Result<Self> {
        let folder = sysfs.0.join("bus/pci/devices");
        let functions: Vec<_> =
            fs::read_dir(&folder)?.filter_map(|entry| function(&entry.ok()?.path())).collect();
        let mut numbered: HashMap<_, _> =
            functions.iter().map(|pci| (pci.address.clone(), Vec::new())).collect();
        for device in sysfs.all_numbered() {
            for home in sysfs::homes(&device) {
                // Only the nearest function has it, not the bridges above.
                let nearest = home.ancestors().map(sysfs::name).find(|name| numbered.contains_key(*name));
                if let Some(folders) = nearest.and_then(|address| numbered.get_mut(address)) {
                    folders.push(device.clone());
                }
            }
        }
        Ok(Self { folder, dev, functions, numbered })
    }

    pub(super) fn units(&self, resource: &Resource) -> Vec<Unit> {
        let units = self.functions.iter().filter(|pci| resource.selects(pci)).map(|pci| self.unit(pci));
        // A function that was unplugged while it was being read would pass for a healthy one on no known node.
        units.filter(|unit| self.folder.join(&unit.name).exists()).collect()
    }

    fn unit(&self, pci: &PciDevice) -> Unit {
        let folder = self.folder.join(&pci.address);
        let driver = pci.driver.as_deref().unwrap_or(UNBOUND);
        let numbered = self.numbered.get(&pci.address).into_iter().flatten();
        let mut files: Vec<String> = numbered.filter_map(|folder| device_file(folder)).collect();
        let mut helpers = Vec::new();
        let mut fault = if driver == UNBOUND { Some("it has no driver".into()) } else { nvme_fault(&folder) };

        // Variants such as mlx5_vfio_pci count too.
        if driver.contains("vfio") {
            match self.vfio_group(&folder) {
                Some(group) => files.push(group),
                None => fault = Some("it has no group in /dev/vfio".into()),
            }
            helpers.push(VFIO_CONTAINER.to_owned());
        }
        if files.iter().any(|file| file.starts_with("infiniband/")) && self.exists(RDMA_CONNECTIONS) {
            helpers.push(RDMA_CONNECTIONS.to_owned());
        }
        files.sort();
        let missing = files.iter().chain(&helpers).find(|file| !self.exists(file));
        let fault =
            fault.or_else(|| missing.map(|file| format!("{} is missing", self.dev.0.join(file).display())));
        let nodes = sysfs::numa_node(&folder).into_iter().collect();
        Unit { name: pci.address.clone(), nodes, files, helpers, fault }
    }

    fn vfio_group(&self, folder: &Path) -> Option<String> {
        let link = fs::read_link(folder.join("iommu_group")).ok()?;
        let group = sysfs::name(&link);
        [format!("vfio/{group}"), format!("vfio/noiommu-{group}")].into_iter().find(|file| self.exists(file))
    }

    fn exists(&self, file: &str) -> bool {
        self.dev.resolve(file).is_some()
    }
}

/// `uevent` has all that a selector asks about, in one read that does not touch the hardware.
fn function(folder: &Path) -> Option<PciDevice> {
    let uevent = sysfs::text(&folder.join("uevent"))?;
    let (vendor, device) = sysfs::field(&uevent, "PCI_ID")?.split_once(':')?;
    Some(PciDevice {
        address: sysfs::name(folder).to_owned(),
        vendor: u16::from_str_radix(vendor, 16).ok()?,
        device: u16::from_str_radix(device, 16).ok()?,
        class: u32::from_str_radix(sysfs::field(&uevent, "PCI_CLASS")?, 16).ok()?,
        driver: Some(sysfs::field(&uevent, "DRIVER").unwrap_or(UNBOUND).to_owned()),
        nodes: NodeSet::new(),
        names: Vec::new(),
    })
}

fn device_file(folder: &Path) -> Option<String> {
    sysfs::field(&sysfs::text(&folder.join("uevent"))?, "DEVNAME").map(str::to_owned)
}

/// A failed NVMe controller keeps its driver and its device file.
fn nvme_fault(folder: &Path) -> Option<String> {
    let mut states = sysfs::entries(folder.join("nvme")).filter_map(|nvme| sysfs::text(&nvme.join("state")));
    states.find(|state| state != "live").map(|state| format!("its controller is {state}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::discovery::fake::{Host, bound_to};

    #[test]
    fn a_function_that_is_unplugged_during_a_survey_is_left_out() {
        let host = Host::new();
        host.plug("a", "nvme", 1);
        let (sysfs, dev) = (host.path("sys"), host.path("dev"));
        let bus = Bus::read(Sysfs(&sysfs), Dev(&dev)).unwrap();
        assert_eq!(bus.units(&bound_to("nvme")).len(), 1);
        host.unplug("a");
        assert!(bus.units(&bound_to("nvme")).is_empty());
    }
}

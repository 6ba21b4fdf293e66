//! Reads PCI devices straight from an XML topology, so that hwloc need not be trusted with that part of a file.

use std::fs;
use std::path::Path;

use roxmltree::{Document, Node};

use super::xml::{Fault, children, fault};
use crate::{CpuId, Machine, NodeSet, PciDevice};

/// Bridges nest below the levels that hold CPUs.
const MAX_DEPTH: usize = 64;

const SYSFS_DEVICES: &str = "/sys/bus/pci/devices";

/// The devices in the document that `machine` came from, by address. Like hwloc, this lets a file repeat one.
pub(super) fn devices(document: &Document, machine: &Machine) -> Result<Vec<PciDevice>, Fault> {
    let mut search = Search { machine, found: Vec::new() };
    search.below(document.root_element(), &NodeSet::new(), 0)?;
    search.found.sort_by(|a, b| a.address.cmp(&b.address));
    Ok(search.found)
}

/// The driver that is bound to a device of this machine.
pub(super) fn live_driver(address: &str) -> Option<String> {
    let driver = fs::read_link(Path::new(SYSFS_DEVICES).join(address).join("driver")).ok()?;
    Some(driver.file_name()?.to_str()?.to_owned())
}

struct Search<'a> {
    machine: &'a Machine,
    found: Vec<PciDevice>,
}

impl Search<'_> {
    /// Gathers what hangs off `parent`, which is `near` some nodes.
    fn below(&mut self, parent: Node, near: &NodeSet, depth: usize) -> Result<(), Fault> {
        if depth > MAX_DEPTH {
            return Err(fault(parent, format!("objects are nested more than {MAX_DEPTH} deep")));
        }
        for child in children(parent, "object") {
            match child.attribute("type") {
                Some("PCIDev") => self.add(child, near)?,
                Some("Bridge") => self.below(child, near, depth + 1)?,
                _ => self.below(child, &self.locality(child), depth + 1)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, element: Node, near: &NodeSet) -> Result<(), Fault> {
        let address = element.attribute("pci_busid").and_then(address);
        let address =
            address.ok_or_else(|| fault(element, "pci_busid must be an address such as 0000:41:00.0"))?;
        let [class, vendor, device] = element.attribute("pci_type").and_then(identity).ok_or_else(|| {
            fault(element, "pci_type must start with a class and ids, such as 0302 [10de:1eb8]")
        })?;
        let names = children(element, "object")
            .filter(|child| child.attribute("type") == Some("OSDev"))
            .filter_map(|child| child.attribute("name"));
        self.found.push(PciDevice {
            address,
            vendor,
            device,
            class: u32::from(class) << 8,
            driver: None,
            nodes: near.clone(),
            names: names.map(str::to_owned).collect(),
        });
        Ok(())
    }

    /// The nodes that own an object's CPUs. hwloc hangs a device off the whole machine when the firmware does not
    /// say where it is, so all of several nodes means none that is known.
    fn locality(&self, object: Node) -> NodeSet {
        let threads = object.descendants().filter(|inner| inner.attribute("type") == Some("PU"));
        let cpus =
            threads.filter_map(|thread| thread.attribute("os_index")?.parse().ok()).map(CpuId).collect();
        let nodes = self.machine.nodes_of(&cpus);
        let is_everywhere = nodes.len() > 1 && nodes == self.machine.nodes_of(self.machine.cpus());
        if is_everywhere { NodeSet::new() } else { nodes }
    }
}

/// The address as the kernel spells it.
fn address(text: &str) -> Option<String> {
    let (domain, rest) = text.split_once(':')?;
    let (bus, rest) = rest.split_once(':')?;
    let (slot, function) = rest.split_once('.')?;
    let [domain, bus, slot, function] =
        [domain, bus, slot, function].map(|part| u32::from_str_radix(part, 16).ok());
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", domain?, bus?, slot?, function?))
}

/// The class, vendor and device in `0302 [10de:1eb8] [10de:12a2] a1`.
fn identity(text: &str) -> Option<[u16; 3]> {
    let (class, rest) = text.split_once(" [")?;
    let (vendor, device) = rest.split_once(']')?.0.split_once(':')?;
    let [class, vendor, device] = [class, vendor, device].map(|part| u16::from_str_radix(part, 16).ok());
    Some([class?, vendor?, device?])
}

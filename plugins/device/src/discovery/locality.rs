//! The NUMA nodes of PCI functions and buses that others name. The names are outside text, and become paths.

use std::path::Path;

use berth_topology::NodeId;

use super::sysfs;

/// The node of the function with an address such as `0000:41:00.0`, if sysfs states one.
pub fn node_of_function(sysfs: &Path, address: &str) -> Option<NodeId> {
    let (bus, place) = address.rsplit_once(':')?;
    let (slot, function) = place.split_once('.')?;
    let address = format!("{}:{:02x}.{:x}", bus_name(bus)?, hex(slot)?, hex(function)?);
    own_node(&sysfs.join("bus/pci/devices").join(address))
}

/// The node of a root bus such as `pci0000:40`. The bus states none, but each function on it has it.
pub fn node_of_root_bus(sysfs: &Path, root: &str) -> Option<NodeId> {
    let folder = sysfs.join(format!("devices/pci{}", bus_name(root.strip_prefix("pci")?)?));
    sysfs::entries(folder).find_map(|function| own_node(&function))
}

/// As the kernel spells it. NVIDIA's library writes capitals and a domain of eight digits, and `lspci` no domain.
fn bus_name(text: &str) -> Option<String> {
    let (domain, bus) = text.split_once(':').unwrap_or(("0", text));
    Some(format!("{:04x}:{:02x}", hex(domain)?, hex(bus)?))
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok()
}

fn own_node(function: &Path) -> Option<NodeId> {
    sysfs::text(&function.join("numa_node"))?.parse().ok().map(NodeId)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn sysfs() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (folder, node) in [
            ("bus/pci/devices/0000:c1:00.0", "1"),
            ("bus/pci/devices/0000:02:00.0", "-1"),
            ("devices/pci0000:c0/0000:c0:01.1", "1"),
            ("devices/pci0000:00/0000:00:01.0", "-1"),
        ] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join("numa_node"), format!("{node}\n")).unwrap();
        }
        root
    }

    #[test]
    fn every_spelling_of_an_address_finds_its_function() {
        let sysfs = sysfs();
        for address in ["0000:c1:00.0", "00000000:C1:00.0", "c1:00.0"] {
            assert_eq!(node_of_function(sysfs.path(), address), Some(NodeId(1)), "{address}");
        }
        assert_eq!(node_of_root_bus(sysfs.path(), "pci0000:c0"), Some(NodeId(1)));
    }

    #[test]
    fn what_is_absent_unknown_or_no_address_has_no_node() {
        let sysfs = sysfs();
        for address in ["0000:02:00.0", "0000:03:00.0", "", "../devices/0000:c1:00.0"] {
            assert_eq!(node_of_function(sysfs.path(), address), None, "{address}");
        }
        for root in ["pci0000:00", "pci0000:40", "pci0000:c0/../pci0000:c0"] {
            assert_eq!(node_of_root_bus(sysfs.path(), root), None, "{root}");
        }
    }
}

//! Loading a machine's PCI devices.
#![cfg(test)]

use std::error::Error;
use std::fs;
use std::path::Path;

use berth_topology::{LoadError, Machine, PciDevice, Source};

const IRREGULAR: &str = include_str!("data/irregular.xml");
const GPU: &str =
    r#"<object type="PCIDev" pci_busid="0000:41:00.0" pci_type="0302 [10de:1eb8] [10de:12a2] a1"/>"#;
const MACHINE: &str = r#"allowed_cpuset="0x00000001">"#;
const CACHE: &str = r#"<object type="L3Cache" os_index="4">"#;

fn load(xml: &str) -> Result<Vec<PciDevice>, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, xml).unwrap();
    Ok(Machine::load_with_devices(&Source::Xml(file.path().into()))?.1)
}

/// The irregular machine with `devices` behind a bridge, in the object that `parent` opens.
fn attach(parent: &str, devices: &str) -> Result<Vec<PciDevice>, LoadError> {
    load(&IRREGULAR.replace(parent, &format!(r#"{parent}<object type="Bridge">{devices}</object>"#)))
}

#[test]
fn a_device_has_its_ids_its_names_and_the_kernels_spelling_of_its_address() {
    let card = r#"<object type="PCIDev" pci_busid="0:AF:0.1" pci_type="0200 [15b3:101d]">
        <object type="OSDev" name="eth0"/><object type="OSDev" name="mlx5_0"/></object>"#;
    let expected = PciDevice {
        address: "0000:af:00.1".into(),
        vendor: 0x15b3,
        device: 0x101d,
        class: 0x02_0000,
        driver: None,
        nodes: "8".parse().unwrap(),
        names: vec!["eth0".into(), "mlx5_0".into()],
    };
    assert_eq!(attach(CACHE, &format!("{card}{GPU}")).unwrap()[1], expected);
}

#[test]
fn a_device_is_near_the_owners_of_its_cpus_and_not_near_memory_alone() {
    for (parent, nodes) in [(CACHE, "8"), (r#"<object type="Package" os_index="36">"#, "1")] {
        assert_eq!(attach(parent, GPU).unwrap()[0].nodes.to_string(), nodes);
    }
}

#[test]
fn a_device_of_the_whole_machine_has_unknown_locality_unless_there_is_one_node() {
    assert!(attach(MACHINE, GPU).unwrap()[0].nodes.is_empty());
    let parts = r#"<object type="NUMANode" os_index="3"/><object type="PU" os_index="0"/>"#;
    let single =
        format!(r#"<topology version="2.0"><object type="Machine">{parts}{GPU}</object></topology>"#);
    assert_eq!(load(&single).unwrap()[0].nodes.to_string(), "3");
}

#[test]
fn a_file_that_repeats_an_address_loses_no_device() {
    let devices = attach(CACHE, &format!("{GPU}{}", GPU.replace("10de", "1002"))).unwrap();
    assert_eq!(devices.iter().map(|device| device.vendor).collect::<Vec<_>>(), [0x10de, 0x1002]);
}

#[test]
fn bad_devices_are_refused_with_the_reason() {
    let nest = r#"<object type="Bridge">"#.repeat(50_000) + &"</object>".repeat(50_000);
    for (devices, reason) in [
        (GPU.replace("0000:41", "41"), "line 8: pci_busid must be an address"),
        (GPU.replace("10de", "nvidia"), "line 8: pci_type must start with"),
        (nest, "nested more than 64 deep"),
    ] {
        let found = attach(CACHE, &devices).unwrap_err().source().unwrap().to_string();
        assert!(found.contains(reason), "{found}");
    }
}

#[test]
fn live_devices_agree_with_sysfs() {
    let (machine, devices) = Machine::load_with_devices(&Source::Live).unwrap();
    assert_eq!(machine.cores(), Machine::load(&Source::Live).unwrap().cores());
    for device in devices {
        let folder = Path::new("/sys/bus/pci/devices").join(&device.address);
        assert_eq!(fs::read_to_string(folder.join("vendor")).unwrap(), format!("{:#06x}\n", device.vendor));
        assert_eq!(device.driver.is_some(), folder.join("driver").is_symlink());
    }
}

use std::fs;

use itertools::Itertools;

use super::fake::{BRIDGE, Host, bound_to, files};
use super::*;
use crate::PciSelector;

const A: &str = "0000:01:00.0";
const B: &str = "0000:02:00.0";

fn look(host: &Host, resources: &[Resource]) -> Survey {
    survey(resources, &host.path("sys"), &host.path("dev"), &Offered::new())
}

/// Each device as `NAME [NODES] FILES`.
fn found(host: &Host, resource: Resource) -> Vec<String> {
    let line = |unit: &Unit| {
        assert_eq!(unit.fault, None);
        format!("{} [{}] {}", unit.name, unit.nodes, unit.files.iter().chain(&unit.helpers).format(" "))
    };
    look(host, &[resource]).units[0].iter().map(line).collect()
}

fn fault(host: &Host, resource: Resource) -> String {
    look(host, &[resource]).units[0][0].fault.clone().unwrap()
}

#[test]
fn a_function_has_the_files_below_it_and_its_bridge_has_none_of_them() {
    let host = Host::new();
    let drive = host.plug(A, "nvme", 1);
    host.attach(&format!("{drive}/nvme/nvme0"), "nvme0");
    host.attach(&format!("{drive}/nvme/nvme0/nvme0n1"), "nvme0n1");
    assert_eq!(found(&host, bound_to("nvme")), [format!("{A} [1] nvme0 nvme0n1")]);
    assert_eq!(found(&host, bound_to("pcieport")), [format!("{BRIDGE} [0] ")]);
}

#[test]
fn a_multipath_namespace_belongs_to_its_controllers_function() {
    let host = Host::new();
    let controller = host.plug(A, "nvme", 1) + "/nvme/nvme3";
    let subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys0";
    host.attach(&controller, "nvme3");
    host.attach(&format!("{subsystem}/nvme0n1"), "nvme0n1");
    host.link(&format!("{subsystem}/nvme3"), host.path(&controller));
    assert_eq!(found(&host, bound_to("nvme")), [format!("{A} [1] nvme0n1 nvme3")]);
}

#[test]
fn locality_that_the_kernel_does_not_know_is_unknown() {
    let host = Host::new();
    host.plug(A, "iavf", -1);
    assert_eq!(found(&host, bound_to("iavf")), [format!("{A} [] ")]);
}

#[test]
fn vfio_functions_get_their_groups_and_share_the_container() {
    let host = Host::new();
    for (address, group) in [(A, 7), (B, 8)] {
        let link = host.plug(address, "vfio-pci", 0) + "/iommu_group";
        host.link(&link, format!("../../../kernel/iommu_groups/{group}"));
    }
    assert_eq!(fault(&host, bound_to("vfio-pci")), "it has no group in /dev/vfio");
    ["7", "noiommu-8", "vfio"].iter().for_each(|file| host.write(&format!("dev/vfio/{file}"), ""));
    let expected = [format!("{A} [0] vfio/7 vfio/vfio"), format!("{B} [0] vfio/noiommu-8 vfio/vfio")];
    assert_eq!(found(&host, bound_to("vfio-pci")), expected);
}

#[test]
fn an_rdma_function_gets_the_connection_manager_too() {
    let host = Host::new();
    host.attach(&(host.plug(A, "mlx5_core", 0) + "/infiniband_verbs/uverbs0"), "infiniband/uverbs0");
    host.write("dev/infiniband/rdma_cm", "");
    assert_eq!(
        found(&host, bound_to("mlx5_core")),
        [format!("{A} [0] infiniband/uverbs0 infiniband/rdma_cm")]
    );
}

#[test]
fn a_dead_controller_or_a_missing_file_is_a_fault() {
    let host = Host::new();
    let controller = host.plug(A, "nvme", 0) + "/nvme/nvme0";
    host.attach(&controller, "nvme0");
    fs::remove_file(host.path("dev/nvme0")).unwrap();
    assert!(fault(&host, bound_to("nvme")).ends_with("/dev/nvme0 is missing"));
    host.write(&format!("{controller}/state"), "dead");
    assert_eq!(fault(&host, bound_to("nvme")), "its controller is dead");
}

#[test]
fn an_unbound_function_matches_no_driver_and_is_unhealthy() {
    let host = Host::new();
    host.plug(A, "", 0);
    assert!(found(&host, bound_to("nvme")).is_empty());
    let selector =
        Selector::Pci(PciSelector { addresses: vec![A.parse().unwrap()], ..PciSelector::default() });
    assert_eq!(fault(&host, Resource { selector, ..bound_to("any") }), "it has no driver");
}

#[test]
fn paths_match_only_device_files_and_are_as_near_as_their_parents() {
    let host = Host::new();
    host.number(&(host.plug(A, "xhci_hcd", 1) + "/usb1/1-1/tty/ttyUSB0"), "1:3");
    host.device_file("ttyUSB0", "null");
    host.device_file("ttyUSB1", "zero");
    host.write("dev/ttyUSB.txt", "");
    host.link("dev/ttyUSB.loop", "ttyUSB.loop");
    assert_eq!(found(&host, files("ttyUSB*")), ["ttyUSB0 [1] ttyUSB0", "ttyUSB1 [] ttyUSB1"]);
}

#[test]
fn a_device_goes_to_the_first_resource_that_reaches_it_by_any_name() {
    let host = Host::new();
    host.attach(&(host.plug(A, "nvme", 0) + "/nvme/nvme0"), "nvme0");
    host.device_file("nvme0", "null");
    host.link("dev/by-id/drive", "/dev/nvme0");
    for resources in [[bound_to("nvme"), files("by-id/*")], [files("by-id/*"), bound_to("nvme")]] {
        let survey = look(&host, &resources);
        assert_eq!(survey.units.iter().map(Vec::len).collect_vec(), [1, 0]);
        assert!(survey.warnings.iter().exactly_one().unwrap().ends_with(resources[0].name.as_str()));
    }
}

#[test]
fn a_missing_sysfs_is_reported_and_costs_only_the_pci_devices() {
    let host = Host::new();
    host.device_file("fuse", "null");
    fs::remove_dir_all(host.path("sys")).unwrap();
    let survey = look(&host, &[bound_to("nvme"), files("fuse")]);
    assert_eq!(survey.units.iter().map(Vec::len).collect_vec(), [0, 1]);
    assert!(
        survey.warnings.first().unwrap().starts_with("example.com/nvme: cannot list the PCI devices in ")
    );
}

#[test]
fn a_newcomer_never_displaces_the_device_that_it_shares_a_file_with() {
    let host = Host::new();
    host.device_file("nvme0", "null");
    let resources = [files("*0")];
    let before = look(&host, &resources).offered();
    host.device_file("alias0", "null");
    assert_eq!(look(&host, &resources).units[0][0].name, "alias0");
    assert_eq!(
        survey(&resources, &host.path("sys"), &host.path("dev"), &before).offered(),
        [(0, "nvme0".into())].into()
    );
}

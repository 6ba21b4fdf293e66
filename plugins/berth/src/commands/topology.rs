//! `berth topology`.

use berth_topology::{CpuSet, Machine, NodeId, NodeSet, NumaNode, PciDevice};
use serde::Serialize;

use crate::cli::{Format, MachineArgs};
use crate::draw;

const EXAMPLES: &str = "\
Examples:
  berth topology
  berth topology --topology machine.xml -o json
  berth topology --synthetic 'package:2 numa:2(memory=64GiB) l3:2 core:4 pu:2'";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    machine: MachineArgs,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let (machine, devices) = args.machine.load_with_devices()?;
    match args.output {
        Format::Text => {
            let sections = [
                draw::summary(&machine),
                draw::map(&machine, &devices, &|_| None),
                draw::distances(&machine),
            ];
            super::print(&sections.join("\n"))
        }
        Format::Json => super::print_json(&Report::new(&machine, &devices)),
    }
}

/// The JSON form. Scripts depend on it, so it is kept apart from [`Machine`], which is free to change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    cpus: &'a CpuSet,
    sockets: Vec<Group<'a>>,
    numa_nodes: Vec<Node<'a>>,
    l3_caches: Vec<Group<'a>>,
    cores: Vec<Core<'a>>,
    pci_devices: Vec<Device<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    id: u32,
    cpus: &'a CpuSet,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    id: NodeId,
    cpus: &'a CpuSet,
    memory_bytes: u64,
    hugepages: Vec<Hugepages>,
    gpu_memory: bool,
    /// To each node in the order of `numaNodes`, or null if the machine reports none.
    distances: Option<Vec<u32>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hugepages {
    page_bytes: u64,
    count: u64,
}

#[derive(Serialize)]
struct Core<'a> {
    cpus: &'a CpuSet,
    kind: u8,
}

/// The ids are in hexadecimal, as a selector in the settings takes them.
#[derive(Serialize)]
struct Device<'a> {
    address: &'a str,
    vendor: String,
    device: String,
    /// Without the programming interface, which hwloc does not know.
    class: String,
    driver: Option<&'a str>,
    /// Null if its locality is unknown.
    nodes: Option<&'a NodeSet>,
    names: &'a [String],
}

impl<'a> Report<'a> {
    fn new(machine: &'a Machine, devices: &'a [PciDevice]) -> Self {
        Self {
            cpus: machine.cpus(),
            sockets: machine
                .sockets()
                .iter()
                .map(|socket| Group { id: socket.id, cpus: &socket.cpus })
                .collect(),
            numa_nodes: machine.nodes().iter().map(|node| Node::new(machine, node)).collect(),
            l3_caches: machine
                .caches()
                .iter()
                .map(|cache| Group { id: cache.id, cpus: &cache.cpus })
                .collect(),
            cores: machine.cores().iter().map(|core| Core { cpus: &core.cpus, kind: core.kind }).collect(),
            pci_devices: devices.iter().map(Device::new).collect(),
        }
    }
}

impl<'a> Node<'a> {
    fn new(machine: &Machine, node: &'a NumaNode) -> Self {
        let distances = machine.nodes().iter().map(|to| machine.distance(node.id, to.id));
        Self {
            id: node.id,
            cpus: &node.cpus,
            memory_bytes: node.memory,
            hugepages: node
                .hugepages
                .iter()
                .map(|(&page_bytes, &count)| Hugepages { page_bytes, count })
                .collect(),
            gpu_memory: node.gpu_memory,
            distances: machine.has_distances().then(|| distances.collect()),
        }
    }
}

impl<'a> Device<'a> {
    fn new(device: &'a PciDevice) -> Self {
        Self {
            address: &device.address,
            vendor: format!("{:04x}", device.vendor),
            device: format!("{:04x}", device.device),
            class: format!("{:04x}", device.class >> 8),
            driver: device.driver.as_deref(),
            nodes: Some(&device.nodes).filter(|nodes| !nodes.is_empty()),
            names: &device.names,
        }
    }
}

//! `berth topology`.

use berth_topology::{Cache, CpuSet, Machine, NodeId, NodeSet, NumaNode, Parts, PciDevice, Socket};
use serde::{Deserialize, Serialize};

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
        Format::Json => super::print_json(&Report {
            layout: Layout::new(&machine),
            pci_devices: devices.iter().map(Device::new).collect(),
        }),
    }
}

/// The JSON form. Scripts depend on it, so it is kept apart from [`Machine`], which is free to change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(flatten)]
    layout: Layout,
    pci_devices: Vec<Device<'a>>,
}

/// The part that `berth status` reports too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Layout {
    cpus: CpuSet,
    sockets: Vec<Group>,
    numa_nodes: Vec<Node>,
    l3_caches: Vec<Group>,
    cores: Vec<Core>,
}

#[derive(Serialize, Deserialize)]
struct Group {
    id: u32,
    cpus: CpuSet,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: NodeId,
    cpus: CpuSet,
    memory_bytes: u64,
    hugepages: Vec<Hugepages>,
    gpu_memory: bool,
    /// To each node in the order of `numaNodes`, or null if the machine reports none.
    distances: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hugepages {
    page_bytes: u64,
    count: u64,
}

#[derive(Serialize, Deserialize)]
struct Core {
    cpus: CpuSet,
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

impl Layout {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self {
            cpus: machine.cpus().clone(),
            sockets: machine
                .sockets()
                .iter()
                .map(|socket| Group { id: socket.id, cpus: socket.cpus.clone() })
                .collect(),
            numa_nodes: machine.nodes().iter().map(|node| Node::new(machine, node)).collect(),
            l3_caches: machine
                .caches()
                .iter()
                .map(|cache| Group { id: cache.id, cpus: cache.cpus.clone() })
                .collect(),
            cores: machine
                .cores()
                .iter()
                .map(|core| Core { cpus: core.cpus.clone(), kind: core.kind })
                .collect(),
        }
    }

    /// The machine again, without its distances.
    pub(crate) fn to_machine(&self) -> anyhow::Result<Machine> {
        let node = |node: &Node| NumaNode {
            id: node.id,
            cpus: node.cpus.clone(),
            memory: node.memory_bytes,
            hugepages: node.hugepages.iter().map(|pool| (pool.page_bytes, pool.count)).collect(),
            gpu_memory: node.gpu_memory,
        };
        let core = |core: &Core| berth_topology::Core { cpus: core.cpus.clone(), kind: core.kind };
        Ok(Machine::new(Parts {
            sockets: self.sockets.iter().map(|one| Socket { id: one.id, cpus: one.cpus.clone() }).collect(),
            nodes: self.numa_nodes.iter().map(node).collect(),
            caches: self.l3_caches.iter().map(|one| Cache { id: one.id, cpus: one.cpus.clone() }).collect(),
            cores: self.cores.iter().map(core).collect(),
            ..Parts::default()
        })?)
    }
}

impl Node {
    fn new(machine: &Machine, node: &NumaNode) -> Self {
        let distances = machine.nodes().iter().map(|to| machine.distance(node.id, to.id));
        Self {
            id: node.id,
            cpus: node.cpus.clone(),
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

//! A machine in JSON, for `berth topology` and `berth status`.

use berth_topology::{Cache, CpuSet, Machine, NodeId, NumaNode, Parts, Socket};
use serde::{Deserialize, Serialize};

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

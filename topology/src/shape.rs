//! Regular machines, for tests and benchmarks.

use std::collections::BTreeMap;

use crate::{Cache, Core, CpuId, CpuSet, InvalidMachine, Machine, NodeId, NumaNode, Parts, Socket};

/// A machine whose parts are all alike. The default has one of everything, and 32 GiB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Sockets in the machine.
    pub sockets: u16,
    /// NUMA nodes in each socket.
    pub nodes_per_socket: u16,
    /// L3 caches in each node.
    pub caches_per_node: u16,
    /// Cores under each cache.
    pub cores_per_cache: u16,
    /// CPUs in each core.
    pub threads_per_core: u16,
    /// Bytes in each node, hugepages included.
    pub node_memory: u64,
    /// The number of hugepages in each node, by page size in bytes.
    pub node_hugepages: BTreeMap<u64, u64>,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            sockets: 1,
            nodes_per_socket: 1,
            caches_per_node: 1,
            cores_per_cache: 1,
            threads_per_core: 1,
            node_memory: 32 << 30,
            node_hugepages: BTreeMap::new(),
        }
    }
}

impl Machine {
    /// A machine of this shape. As on most x86 servers, CPU `n`'s sibling is `n` plus the number of cores.
    /// Distances are 10 within a node, 12 within a socket and 32 between sockets.
    pub fn uniform(shape: Shape) -> Result<Self, InvalidMachine> {
        let times = |a: u16, b| match a.checked_mul(b) {
            Some(0) => Err(InvalidMachine::NoCpus),
            product => product.ok_or(InvalidMachine::TooManyCpus),
        };
        let nodes = times(shape.sockets, shape.nodes_per_socket)?;
        let caches = times(nodes, shape.caches_per_node)?;
        let cores = times(caches, shape.cores_per_cache)?;
        let cpus = times(cores, shape.threads_per_core)?;

        let split_into = |count: u16| {
            let width = cores / count;
            (0..count).map(move |id| {
                let threads = |core| (core..cpus).step_by(cores.into()).map(CpuId);
                (id, (id * width..(id + 1) * width).flat_map(threads).collect::<CpuSet>())
            })
        };
        let node = |(id, cpus)| NumaNode {
            id: NodeId(id),
            cpus,
            memory: shape.node_memory,
            hugepages: shape.node_hugepages.clone(),
            gpu_memory: false,
        };
        let distance =
            |a: u16, b: u16| match (a == b, a / shape.nodes_per_socket == b / shape.nodes_per_socket) {
                (true, _) => 10,
                (false, true) => 12,
                (false, false) => 32,
            };
        Self::new(Parts {
            sockets: split_into(shape.sockets).map(|(id, cpus)| Socket { id: id.into(), cpus }).collect(),
            nodes: split_into(nodes).map(node).collect(),
            caches: split_into(caches).map(|(id, cpus)| Cache { id: id.into(), cpus }).collect(),
            cores: split_into(cores).map(|(_, cpus)| Core { cpus, kind: 0 }).collect(),
            distances: (0..nodes)
                .flat_map(|a| (0..nodes).map(move |b| ((NodeId(a), NodeId(b)), distance(a, b))))
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_are_a_core_count_apart_and_distances_follow_sockets() {
        let shape = Shape {
            sockets: 2,
            nodes_per_socket: 2,
            cores_per_cache: 2,
            threads_per_core: 2,
            ..Shape::default()
        };
        let machine = Machine::uniform(shape).unwrap();
        assert_eq!(machine.cores()[1].cpus.to_string(), "1,9");
        assert_eq!(machine.nodes()[1].cpus.to_string(), "2-3,10-11");
        assert_eq!(machine.sockets()[1].cpus.to_string(), "4-7,12-15");
        assert_eq!([0, 1, 2].map(|to| machine.distance(NodeId(0), NodeId(to))), [10, 12, 32]);
    }

    #[test]
    fn impossible_shapes_are_refused() {
        let uniform = |sockets, cores_per_cache| {
            Machine::uniform(Shape { sockets, cores_per_cache, ..Shape::default() })
        };
        assert_eq!(uniform(2, 0), Err(InvalidMachine::NoCpus));
        assert_eq!(uniform(256, 256), Err(InvalidMachine::TooManyCpus));
    }
}

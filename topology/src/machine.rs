//! A machine's sockets, NUMA nodes, caches and cores.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::{CpuSet, MemoryTraits, NodeId, NodeSet};

/// The distances that the kernel assumes when the firmware gives none.
const LOCAL_DISTANCE: u32 = 10;
const REMOTE_DISTANCE: u32 = 20;

/// A machine, with the operating system's ids. Ids may be sparse and parts may differ in size.
///
/// There is at least one CPU, and each lies in exactly one socket, one NUMA node and one core, and in at most
/// one cache. No core spans sockets or nodes. Nothing else nests: a node may span sockets, and a cache nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    cpus: CpuSet,
    sockets: Vec<Socket>,
    nodes: Vec<NumaNode>,
    caches: Vec<Cache>,
    cores: Vec<Core>,
    /// One row for each of `nodes`, or empty.
    distances: Vec<Vec<u32>>,
    memory_traits: BTreeMap<NodeId, MemoryTraits>,
    isolated: CpuSet,
}

/// What [`Machine::new`] builds a machine from, in any order.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    /// The sockets that have an online CPU.
    pub sockets: Vec<Socket>,
    /// The NUMA nodes, with or without CPUs.
    pub nodes: Vec<NumaNode>,
    /// The L3 caches, if any.
    pub caches: Vec<Cache>,
    /// The cores. Their CPUs are the machine's online CPUs.
    pub cores: Vec<Core>,
    /// The distance for every ordered pair of nodes, or nothing.
    pub distances: BTreeMap<(NodeId, NodeId), u32>,
}

/// A physical package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    /// The kernel's `physical_package_id`.
    pub id: u32,
    /// Its online CPUs.
    pub cpus: CpuSet,
}

/// A NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumaNode {
    /// The kernel's number for it.
    pub id: NodeId,
    /// The CPUs that it owns. A node of memory alone owns none.
    pub cpus: CpuSet,
    /// Its size in bytes, hugepages included.
    pub memory: u64,
    /// The number of hugepages, by page size in bytes.
    pub hugepages: BTreeMap<u64, u64>,
    /// Whether the memory belongs to a GPU.
    pub gpu_memory: bool,
}

/// An L3 cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cache {
    /// The kernel's id if every L3 has a distinct one, else its position in the machine.
    pub id: u32,
    /// The online CPUs that share it.
    pub cpus: CpuSet,
}

/// A physical core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Core {
    /// Its online threads.
    pub cpus: CpuSet,
    /// Its class on a hybrid machine, else 0. Where their ranks are known, faster kinds have higher numbers.
    pub kind: u8,
}

/// Why parts do not make a machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum InvalidMachine {
    #[error("there are no CPUs")]
    NoCpus,
    #[error("there are more than 65535 CPUs")]
    TooManyCpus,
    #[error("a {part} has no CPUs")]
    Empty { part: &'static str },
    #[error("{part} {id} appears twice")]
    DuplicateId { part: &'static str, id: String },
    #[error("CPUs {cpus} are in more than one {part}")]
    Overlap { part: &'static str, cpus: CpuSet },
    #[error("CPUs {cpus} are in no {part}")]
    Uncovered { part: &'static str, cpus: CpuSet },
    #[error("the core with CPUs {cpus} spans more than one {part}")]
    SplitCore { part: &'static str, cpus: CpuSet },
    #[error("there is no distance from NUMA node {from} to {to}")]
    MissingDistance { from: NodeId, to: NodeId },
}

impl Machine {
    /// Sorts the parts and checks that they fit together as [`Machine`] promises.
    pub fn new(parts: Parts) -> Result<Self, InvalidMachine> {
        let Parts { mut sockets, mut nodes, mut caches, mut cores, distances } = parts;
        sort_by_id("socket", &mut sockets, |socket| socket.id)?;
        sort_by_id("NUMA node", &mut nodes, |node| node.id)?;
        sort_by_id("L3 cache", &mut caches, |cache| cache.id)?;
        cores.sort_by_cached_key(|core| core.cpus.first());

        let cpus = disjoint_union("core", cores.iter().map(|core| &core.cpus))?;
        if cpus.is_empty() {
            return Err(InvalidMachine::NoCpus);
        }
        let owned = nodes.iter().map(|node| &node.cpus).filter(|cpus| !cpus.is_empty());
        check_partition("socket", sockets.iter().map(|socket| &socket.cpus), &cpus, &cores)?;
        check_partition("NUMA node", owned, &cpus, &cores)?;
        check_covered("core", &disjoint_union("L3 cache", caches.iter().map(|cache| &cache.cpus))?, &cpus)?;

        let distances = matrix(&nodes, &distances)?;
        let (memory_traits, isolated) = Default::default();
        Ok(Self { cpus, sockets, nodes, caches, cores, distances, memory_traits, isolated })
    }

    /// The same machine, with more known of some NUMA nodes.
    pub fn with_memory_traits(self, memory_traits: BTreeMap<NodeId, MemoryTraits>) -> Self {
        Self { memory_traits, ..self }
    }

    /// The same machine, booted with these `isolcpus`.
    pub fn with_isolated_cpus(self, isolated: &CpuSet) -> Self {
        Self { isolated: isolated & &self.cpus, ..self }
    }

    /// What is known of the NUMA nodes that have no CPUs, or a special kind of memory.
    pub fn memory_traits(&self) -> &BTreeMap<NodeId, MemoryTraits> {
        &self.memory_traits
    }

    /// The online CPUs among which the kernel does not balance load.
    pub fn isolated_cpus(&self) -> &CpuSet {
        &self.isolated
    }

    /// The online CPUs.
    pub fn cpus(&self) -> &CpuSet {
        &self.cpus
    }

    /// The sockets, by id.
    pub fn sockets(&self) -> &[Socket] {
        &self.sockets
    }

    /// The NUMA nodes, by id, those without CPUs or memory included.
    pub fn nodes(&self) -> &[NumaNode] {
        &self.nodes
    }

    /// The NUMA node with this id.
    pub fn node(&self, id: NodeId) -> Option<&NumaNode> {
        self.nodes.get(self.position(id)?)
    }

    /// The L3 caches, by id. Some machines have none.
    pub fn caches(&self) -> &[Cache] {
        &self.caches
    }

    /// The cores, by lowest CPU.
    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// The relative cost of reaching `to`'s memory from `from`. Where it is not known, 10 within a node and
    /// 20 between two.
    pub fn distance(&self, from: NodeId, to: NodeId) -> u32 {
        let known = || self.distances.get(self.position(from)?)?.get(self.position(to)?).copied();
        known().unwrap_or(if from == to { LOCAL_DISTANCE } else { REMOTE_DISTANCE })
    }

    /// Whether the distances are the machine's own, not assumed.
    pub fn has_distances(&self) -> bool {
        !self.distances.is_empty()
    }

    /// The NUMA nodes that own any of `cpus`.
    pub fn nodes_of(&self, cpus: &CpuSet) -> NodeSet {
        self.nodes.iter().filter(|node| node.cpus.intersects(cpus)).map(|node| node.id).collect()
    }

    fn position(&self, id: NodeId) -> Option<usize> {
        self.nodes.binary_search_by_key(&id, |node| node.id).ok()
    }
}

fn sort_by_id<T, I: Ord + Display>(
    part: &'static str,
    items: &mut [T],
    id: impl Fn(&T) -> I,
) -> Result<(), InvalidMachine> {
    items.sort_by_key(&id);
    match items.array_windows().find(|[a, b]| id(a) == id(b)) {
        Some([twin, _]) => Err(InvalidMachine::DuplicateId { part, id: id(twin).to_string() }),
        None => Ok(()),
    }
}

fn disjoint_union<'a>(
    part: &'static str,
    sets: impl Iterator<Item = &'a CpuSet>,
) -> Result<CpuSet, InvalidMachine> {
    let mut union = CpuSet::new();
    for set in sets {
        if set.is_empty() {
            return Err(InvalidMachine::Empty { part });
        }
        if set.intersects(&union) {
            return Err(InvalidMachine::Overlap { part, cpus: set & &union });
        }
        union |= set;
    }
    Ok(union)
}

fn check_covered(part: &'static str, cpus: &CpuSet, cover: &CpuSet) -> Result<(), InvalidMachine> {
    if cpus.is_subset(cover) { Ok(()) } else { Err(InvalidMachine::Uncovered { part, cpus: cpus - cover }) }
}

/// Checks that `sets` divide `cpus` among themselves without dividing a core.
fn check_partition<'a>(
    part: &'static str,
    sets: impl Iterator<Item = &'a CpuSet> + Clone,
    cpus: &CpuSet,
    cores: &[Core],
) -> Result<(), InvalidMachine> {
    let union = disjoint_union(part, sets.clone())?;
    check_covered(part, cpus, &union)?;
    check_covered("core", &union, cpus)?;
    match cores.iter().find(|core| !sets.clone().any(|set| core.cpus.is_subset(set))) {
        Some(core) => Err(InvalidMachine::SplitCore { part, cpus: core.cpus.clone() }),
        None => Ok(()),
    }
}

fn matrix(
    nodes: &[NumaNode],
    distances: &BTreeMap<(NodeId, NodeId), u32>,
) -> Result<Vec<Vec<u32>>, InvalidMachine> {
    if distances.is_empty() {
        return Ok(Vec::new());
    }
    let entry =
        |from, to| distances.get(&(from, to)).copied().ok_or(InvalidMachine::MissingDistance { from, to });
    nodes.iter().map(|from| nodes.iter().map(|to| entry(from.id, to.id)).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(list: &str) -> CpuSet {
        list.parse().unwrap()
    }

    fn node(id: u16, cpus: &str) -> NumaNode {
        NumaNode { id: NodeId(id), cpus: set(cpus), memory: 0, hugepages: BTreeMap::new(), gpu_memory: false }
    }

    /// Sparse ids, cores of two sizes and a node without CPUs, all out of order.
    fn parts() -> Parts {
        Parts {
            sockets: vec![Socket { id: 9, cpus: set("1") }, Socket { id: 3, cpus: set("0,4") }],
            nodes: vec![node(70, ""), node(8, "1"), node(0, "0,4")],
            caches: vec![Cache { id: 0, cpus: set("0,4") }],
            cores: ["1", "0,4"].map(|cpus| Core { cpus: set(cpus), kind: 0 }).into(),
            distances: BTreeMap::new(),
        }
    }

    #[test]
    fn parts_are_sorted_and_found_by_sparse_ids() {
        let machine = Machine::new(parts()).unwrap();
        assert_eq!(machine.cpus(), &set("0-1,4"));
        assert_eq!(machine.sockets()[0].id, 3);
        assert_eq!(machine.cores()[0].cpus, set("0,4"));
        assert_eq!(machine.node(NodeId(8)), Some(&node(8, "1")));
        assert_eq!(machine.node(NodeId(1)), None);
        assert_eq!(machine.nodes_of(&set("1-4")).to_string(), "0,8");
    }

    #[test]
    fn without_a_matrix_distances_are_the_kernels_defaults() {
        let machine = Machine::new(parts()).unwrap();
        assert!(!machine.has_distances());
        assert_eq!([0, 8].map(|to| machine.distance(NodeId(0), NodeId(to))), [10, 20]);
    }

    #[test]
    fn parts_that_do_not_fit_together_are_refused_with_the_reason() {
        let refusal = |damage: fn(&mut Parts)| {
            let mut parts = parts();
            damage(&mut parts);
            Machine::new(parts).unwrap_err().to_string()
        };
        assert_eq!(refusal(|p| p.cores.clear()), "there are no CPUs");
        assert_eq!(refusal(|p| p.sockets[0].id = 3), "socket 3 appears twice");
        assert_eq!(refusal(|p| p.sockets[0].cpus = set("")), "a socket has no CPUs");
        assert_eq!(refusal(|p| p.sockets[0].cpus = set("1-2")), "CPUs 2 are in no core");
        assert_eq!(refusal(|p| p.caches[0].cpus = set("7")), "CPUs 7 are in no core");
        assert_eq!(refusal(|p| p.nodes[0].cpus = set("1")), "CPUs 1 are in more than one NUMA node");
        assert_eq!(refusal(|p| p.nodes[1].cpus = set("")), "CPUs 1 are in no NUMA node");
        assert_eq!(
            refusal(|p| p.nodes = vec![node(0, "0-1"), node(1, "4")]),
            "the core with CPUs 0,4 spans more than one NUMA node"
        );
        assert_eq!(
            refusal(|p| p.distances = [((NodeId(0), NodeId(0)), 10)].into()),
            "there is no distance from NUMA node 0 to 8"
        );
    }
}

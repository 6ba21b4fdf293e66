//! `memory_manager_state`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::checksum::{self, list, map};
use super::limits::Strings;
use super::{ByContainer, StateFile};
use crate::Damage;

/// What the memory manager has given out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryState {
    /// `Static` or `None`.
    pub policy_name: String,
    /// The accounts of each NUMA node. The kubelet starts only if they follow from `entries` and the machine.
    #[serde(serialize_with = "in_text_order")]
    pub machine_state: BTreeMap<u16, NodeState>,
    /// Each container's memory.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub entries: ByContainer<Vec<Block>>,
    /// The memory of whole pods, by UID. Version 1 lacks the field.
    #[serde(default, skip_serializing_if = "checksum::has_none")]
    pub pod_entries: Option<BTreeMap<String, PodBlocks>>,
}

/// A NUMA node's accounts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeState {
    /// The number of blocks that name this node, whether or not they take anything from it.
    pub number_of_assignments: u64,
    /// By resource name.
    pub memory_map: BTreeMap<String, MemoryTable>,
    /// The nodes of its group, itself included.
    pub cells: Vec<u16>,
}

/// The bytes of one kind on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryTable {
    /// All there is. For ordinary memory that includes the hugepages.
    pub total: u64,
    /// Kept back by `reservedMemory`.
    pub system_reserved: u64,
    /// What pods can have.
    pub allocatable: u64,
    /// What they have.
    pub reserved: u64,
    /// What they can still have.
    pub free: u64,
}

/// A container's memory of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    /// The nodes that it comes from.
    pub numa_affinity: Vec<u16>,
    /// The resource name.
    #[serde(rename = "type")]
    pub kind: String,
    /// In bytes. An init container's is less what later containers have taken over.
    pub size: u64,
}

/// The memory that a pod's containers divide among themselves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodBlocks {
    /// A block for each kind.
    pub memory_blocks: Vec<Block>,
}

impl MemoryState {
    /// A state of the static policy, in version 1, with `entries` charged to the nodes of an `idle` machine.
    pub fn new(mut idle: BTreeMap<u16, NodeState>, entries: ByContainer<Vec<Block>>) -> Self {
        for block in entries.values().flat_map(BTreeMap::values).flatten() {
            let mut lacking = block.size;
            for (_, node) in idle.iter_mut().filter(|(id, _)| block.numa_affinity.contains(id)) {
                node.number_of_assignments += 1;
                node.cells.clone_from(&block.numa_affinity);
                if let Some(table) = node.memory_map.get_mut(&block.kind) {
                    let taken = lacking.min(table.free);
                    table.free -= taken;
                    table.reserved += taken;
                    lacking -= taken;
                }
            }
        }
        Self { policy_name: Self::STATIC.to_owned(), machine_state: idle, entries, pod_entries: None }
    }

    fn checksum(&self) -> u32 {
        let blocks = |blocks: &Vec<Block>| list(blocks.iter().map(Block::printout));
        let mut fields = format!(
            "PolicyName:(string){} MachineState:(state.NUMANodeMap){} \
             Entries:(state.ContainerMemoryAssignments){}",
            self.policy_name,
            map(&self.machine_state, NodeState::printout),
            map(&self.entries, |pod| map(pod, blocks)),
        );
        if let Some(pods) = &self.pod_entries {
            let pod =
                |pod: &PodBlocks| format!("{{MemoryBlocks:([]state.Block){}}}", blocks(&pod.memory_blocks));
            fields += &format!(" PodEntries:(state.PodMemoryAssignments){}", map(pods, pod));
        }
        checksum::of("MemoryManagerCheckpoint", &fields)
    }
}

impl StateFile for MemoryState {
    const NAME: &str = "memory_manager_state";
    const STATIC: &str = "Static";

    fn policy_name(&self) -> &str {
        &self.policy_name
    }

    fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        if let Some(state) = checksum::unwrap(bytes, Strings::Names)? {
            return Ok(state);
        }
        let (state, stored): (Self, _) = checksum::unseal(bytes, Strings::Names)?;
        let as_version_2 = |state: &mut Self| _ = state.pod_entries.get_or_insert_default();
        checksum::verify(state, stored, Self::checksum, &[as_version_2])
    }

    fn encode(&self) -> serde_json::Result<Vec<u8>> {
        checksum::seal(self, self.checksum())
    }
}

impl NodeState {
    fn printout(&self) -> String {
        format!(
            "<*>{{NumberOfAssignments:(int){} MemoryMap:(map[v1.ResourceName]*state.MemoryTable){} \
             Cells:([]int){}}}",
            self.number_of_assignments,
            map(&self.memory_map, MemoryTable::printout),
            list(&self.cells),
        )
    }
}

impl MemoryTable {
    fn printout(&self) -> String {
        let Self { total, system_reserved, allocatable, reserved, free } = self;
        format!(
            "<*>{{TotalMemSize:(uint64){total} SystemReserved:(uint64){system_reserved} \
             Allocatable:(uint64){allocatable} Reserved:(uint64){reserved} Free:(uint64){free}}}"
        )
    }
}

impl Block {
    fn printout(&self) -> String {
        let Self { numa_affinity, kind, size } = self;
        let nodes = list(numa_affinity);
        format!("{{NUMAAffinity:([]int){nodes} Type:(v1.ResourceName){kind} Size:(uint64){size}}}")
    }
}

/// Go's JSON puts node 10 before node 2, though its printout does not.
fn in_text_order<S: Serializer>(nodes: &BTreeMap<u16, NodeState>, serializer: S) -> Result<S::Ok, S::Error> {
    nodes.iter().map(|(id, node)| (id.to_string(), node)).collect::<BTreeMap<_, _>>().serialize(serializer)
}

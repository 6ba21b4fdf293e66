//! Tokens, through which the kubelet's topology manager learns on which NUMA nodes CPUs are free.

use berth_topology::NodeId;

use crate::DeviceId;

/// Stands for one CPU of a NUMA node, but for no particular one. To the kubelet it is a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The NUMA node.
    pub node: NodeId,
    /// Counts the node's tokens from 0.
    pub number: usize,
    /// No pod holds the token, and no CPU is free for it.
    pub is_withdrawn: bool,
}

impl Token {
    /// The extended resource that pods ask for.
    pub const RESOURCE: &str = "berth.dev/cpu";

    /// A token that is not withdrawn.
    pub fn new(node: NodeId, number: usize) -> Self {
        Self { node, number, is_withdrawn: false }
    }

    /// The token that has this [`id`](Self::id).
    pub fn parse(id: &DeviceId) -> Option<Self> {
        let (node, number) = id.as_str().strip_prefix("numa")?.split_once('-')?;
        Some(Self::new(NodeId(node.parse().ok()?), number.parse().ok()?))
    }

    /// The kubelet stores these, so their form cannot change.
    pub fn id(&self) -> DeviceId {
        format!("numa{}-{}", self.node, self.number).as_str().into()
    }
}

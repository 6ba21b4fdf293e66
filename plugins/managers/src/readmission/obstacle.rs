//! Why the kubelet cannot take a pod back.

use berth_topology::{CpuSet, NodeSet};

use crate::{ContainerName, MemoryKind, Refusal, TopologyPolicy};

/// What stands in the way, and what would remove it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Obstacle {
    #[error(
        "container {0} holds CPUs {1}, which are reserved or offline, so the kubelet would not start; \
         reserve other CPUs, bring these online, or delete the pod"
    )]
    CpusUnavailable(ContainerName, CpuSet),
    #[error(
        "it holds CPUs while none is left for the shared pool, so the kubelet would not start; \
         turn strict-cpu-reservation off, or delete a pod with exclusive CPUs"
    )]
    NoSharedPool,
    #[error(
        "container {0} has {1} on NUMA nodes {2}, which do not all offer it, so the kubelet would not start; \
         delete the pod"
    )]
    MemoryUnavailable(ContainerName, MemoryKind, NodeSet),
    #[error(
        "container {0} is bound to NUMA nodes {1} and another to {2}, and the kubelet does not start on \
         groups that overlap; delete the pods of one group"
    )]
    GroupsOverlap(ContainerName, NodeSet, NodeSet),
    #[error(
        "container {0} has no exclusive CPUs, so the kubelet would move or reject it; \
         wait until berth has placed it, or delete the pod"
    )]
    Unpinned(ContainerName),
    #[error(
        "container {0} is bound to no NUMA node and none has room for its memory, so the kubelet would reject \
         it; delete this pod or another Guaranteed one"
    )]
    Unbound(ContainerName),
    #[error(
        "container {container} holds {held} CPUs and asks for {asked}, so the kubelet would reject it; \
         finish or undo its resize, or delete the pod"
    )]
    Resized { container: ContainerName, held: usize, asked: usize },
    #[error(
        "the kubelet admits the finished init container {0} again, and {1} aligned CPUs are not free for it; \
         delete this pod or one beside it, or use topologyManagerPolicy best-effort"
    )]
    InitHasNoRoom(ContainerName, usize),
    #[error(
        "its CPUs and memory do not lie as topologyManagerPolicy {0} demands, so the kubelet would reject it; \
         use best-effort, or delete the pod"
    )]
    Misaligned(TopologyPolicy),
    #[error(
        "container {container} asks for {asked} CPUs, which is no multiple of {threads}, so the kubelet would \
         reject it; turn full-pcpus-only off, or delete the pod"
    )]
    PartOfCore { container: ContainerName, asked: usize, threads: usize },
    #[error(
        "under full-pcpus-only the kubelet wants {asked} free CPUs even for container {container}, which has \
         its own, and it may find only {free}; turn that option off, or delete pods with exclusive CPUs"
    )]
    TooFewCores { container: ContainerName, asked: usize, free: usize },
    #[error(transparent)]
    NoRoom(Refusal),
}

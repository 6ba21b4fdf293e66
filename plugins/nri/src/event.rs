//! What a plugin hears from the runtime.

use crate::{Container, Created, Pod, Reply, Resources, RuntimeInfo, Update};

/// A call from the runtime, or the end of its connection.
///
/// Events come in the runtime's order. Those without a `reply` are acknowledged as soon as
/// they are queued. Events can repeat and can name ids never seen before, and a pod or
/// container that the runtime left out is a default value.
#[derive(Debug)]
pub enum Event {
    /// Everything the runtime has. The first event of each connection.
    Synchronize {
        /// Who is calling.
        runtime: RuntimeInfo,
        /// All sandboxes, stopped ones too.
        pods: Vec<Pod>,
        /// All containers that have not exited.
        containers: Vec<Container>,
        /// Changes to any of them. A refusal ends the connection.
        reply: Reply<Vec<Update>>,
    },
    /// A container is about to be created. It has no cgroup yet.
    Create {
        /// Its pod.
        pod: Pod,
        /// The container, as adjusted by plugins of a lower index.
        container: Container,
        /// A refusal fails the creation; `Stop` and `Remove` follow on containerd.
        reply: Reply<Created>,
    },
    /// A container has its cgroup, and its program has not run yet.
    Start {
        /// Its pod.
        pod: Pod,
        /// The container.
        container: Container,
        /// The start waits for this. A refusal aborts it on containerd.
        reply: Reply<()>,
    },
    /// A container's program is running.
    Started {
        /// Its pod.
        pod: Pod,
        /// The container.
        container: Container,
    },
    /// The kubelet wants to change a container's resources.
    Update {
        /// Its pod.
        pod: Pod,
        /// The container before the change.
        container: Container,
        /// The new values. What is not set stays as it is.
        requested: Resources,
        /// Changes to others, or to this container, where they win over the kubelet's.
        reply: Reply<Vec<Update>>,
    },
    /// An `Update` has taken effect. One that fails is followed by no event.
    Updated {
        /// Its pod.
        pod: Pod,
        /// The container after the change.
        container: Container,
    },
    /// A container has ended, or its creation failed.
    Stop {
        /// Its pod, which may be only an id.
        pod: Pod,
        /// The container.
        container: Container,
        /// Changes to others.
        reply: Reply<Vec<Update>>,
    },
    /// A container was deleted.
    Remove {
        /// Its pod, which may be only an id.
        pod: Pod,
        /// The container.
        container: Container,
    },
    /// A sandbox is up.
    PodStarted(Pod),
    /// A sandbox was stopped. containerd omits this for pods older than its own process.
    PodStopped(Pod),
    /// A sandbox was deleted, with the same gap.
    PodRemoved(Pod),
    /// A connection that delivered events has ended. Replies still held go nowhere, and the
    /// runtime carries on unseen until the next `Synchronize`.
    Disconnected,
}

//! What the engine has to tell the operator.

use std::fmt;

use berth_managers::{ContainerName, Grant, PodName, Violation};
use berth_topology::CpuSet;

use crate::Mode;

/// Something that happened. It displays as one line, with text from pods escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// berth began or ceased to manage the node.
    ModeChanged(Mode),
    /// A container got its place before it started.
    Placed(PodName, Grant),
    /// A container was found in a place of its own, and keeps it.
    Adopted(PodName, Grant),
    /// A container that started without berth is being moved to its place.
    Moved(PodName, Grant),
    /// A container is not known to be near its devices, for this reason.
    Misaligned(PodName, ContainerName, String),
    /// A pod gave back these CPUs.
    Released(PodName, CpuSet),
    /// A container was not allowed to start or change, for this reason.
    Refused(PodName, ContainerName, String),
    /// A container runs without the place that it is due, for this reason.
    Unpinned(PodName, ContainerName, String),
    /// Running containers are at odds with the settings or the machine, and stay where they are.
    Conflict(Violation),
    /// A change that nothing waits for could not be saved, for this reason. It is tried again.
    Unsaved(String),
}

impl Notice {
    /// Whether the operator may have to act.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::ModeChanged(Mode::Enforce) | Self::Placed(..) | Self::Adopted(..) | Self::Released(..)
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ModeChanged(mode) => mode.fmt(f),
            Self::Placed(pod, grant) => write!(f, "pod {pod}: placed {grant}"),
            Self::Adopted(pod, grant) => write!(f, "pod {pod}: adopted {grant}"),
            Self::Moved(pod, grant) => write!(f, "pod {pod}: started without its place; moving {grant}"),
            Self::Released(pod, cpus) if cpus.is_empty() => write!(f, "pod {pod}: released"),
            Self::Released(pod, cpus) => write!(f, "pod {pod}: released CPUs {cpus}"),
            Self::Refused(pod, container, why) => {
                write!(f, "pod {pod}: refused container {container}: {why}")
            }
            Self::Unpinned(pod, container, why) => {
                write!(f, "pod {pod}: container {container} runs unpinned: {why}")
            }
            Self::Misaligned(pod, container, why) => {
                write!(f, "pod {pod}: container {container} is not aligned: {why}")
            }
            Self::Conflict(violation) => write!(f, "{violation}; running containers stay where they are"),
            Self::Unsaved(why) => write!(f, "{why}; trying again later"),
        }
    }
}

//! What the engine has to tell the operator.

use std::fmt;

use berth_managers::{ContainerName, Grant, PodName, PodUid, Refusal, Violation};
use berth_topology::CpuSet;

use crate::{Mode, Sandbox};

/// More conflicts than this are only counted, so that a notice stays one readable line.
const CONFLICTS_SHOWN: usize = 3;

/// Something that happened. It displays as one line, with text from pods escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// berth began or ceased to manage the node.
    ModeChanged(Mode),
    /// Something happened to one pod.
    Pod(PodName, PodUid, PodNotice),
    /// What runs is at odds with the settings or the machine, and no one pod is to blame.
    Conflict(Violation),
    /// A change that nothing waits for could not be saved, for this reason. It is tried again.
    Unsaved(String),
}

/// What happened to a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodNotice {
    /// A container got its place before it started.
    Placed(Grant),
    /// A container was found in a place of its own, and keeps it.
    Adopted(Grant),
    /// A container that started without berth is being moved to its place.
    Moved(Grant),
    /// A running container's place grew or shrank.
    Resized(Grant),
    /// A container is not known to be near its devices, for this reason.
    Misaligned(ContainerName, String),
    /// The pod gave back these CPUs.
    Released(CpuSet),
    /// A container was not allowed to start or change, for this reason.
    Refused(ContainerName, Denied),
    /// A container should have exclusive CPUs or bound memory and has none, for this reason.
    Unpinned(ContainerName, String),
    /// A container was resized without berth, and its place cannot follow for this reason.
    Misfit(ContainerName, String),
    /// These exclusive CPUs of the pod have gone offline.
    LostCpus(CpuSet),
    /// The pod's place is at odds with the settings or the machine, and it stays there.
    Conflicts(Vec<Violation>),
}

/// Why the runtime must not go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The pod does not fit.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The policy demands alignment, and it is not known with what.
    #[error(
        "TopologyAffinityError: cannot learn which devices the pod has: {0}. It starts once they are known"
    )]
    DevicesUnknown(String),
    /// The decision could not be stored.
    #[error("cannot save berth's state: {0}")]
    Unsaved(String),
}

impl Notice {
    pub(crate) fn of(sandbox: &Sandbox, notice: PodNotice) -> Self {
        Self::Pod(sandbox.name.clone(), sandbox.uid.clone(), notice)
    }

    /// Whether the operator may have to act.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::ModeChanged(Mode::Enforce)
                | Self::Pod(
                    _,
                    _,
                    PodNotice::Placed(_)
                        | PodNotice::Adopted(_)
                        | PodNotice::Resized(_)
                        | PodNotice::Released(_)
                )
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ModeChanged(mode) => mode.fmt(f),
            Self::Pod(pod, _, notice) => write!(f, "pod {pod}: {notice}"),
            Self::Conflict(violation) => write!(f, "{violation}; running containers stay where they are"),
            Self::Unsaved(why) => write!(f, "{why}; trying again later"),
        }
    }
}

impl fmt::Display for PodNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Placed(grant) => write!(f, "placed {grant}"),
            Self::Adopted(grant) => write!(f, "adopted {grant}"),
            Self::Moved(grant) => write!(f, "started without its place; moving {grant}"),
            Self::Resized(grant) => write!(f, "resized; now {grant}"),
            Self::Released(cpus) if cpus.is_empty() => f.write_str("released"),
            Self::Released(cpus) => write!(f, "released CPUs {cpus}"),
            Self::Refused(container, why) => write!(f, "refused container {container}: {why}"),
            Self::Unpinned(container, why) => write!(f, "container {container} runs unpinned: {why}"),
            Self::Misaligned(container, why) => write!(f, "container {container} is not aligned: {why}"),
            Self::Misfit(container, why) => {
                write!(f, "container {container} was resized, and keeps the place of its old size: {why}")
            }
            Self::LostCpus(cpus) => write!(
                f,
                "its CPUs {cpus} are offline; a running container keeps the rest and gets them back if they \
                 return, and one that starts again is placed anew"
            ),
            Self::Conflicts(violations) => {
                violations
                    .iter()
                    .take(CONFLICTS_SHOWN)
                    .try_for_each(|violation| write!(f, "{violation}; "))?;
                if violations.len() > CONFLICTS_SHOWN {
                    write!(f, "and {} more; ", violations.len() - CONFLICTS_SHOWN)?;
                }
                f.write_str("running containers stay where they are")
            }
        }
    }
}

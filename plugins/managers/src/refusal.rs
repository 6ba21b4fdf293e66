//! Why a pod is not admitted, in words that its owner can act on.

use std::fmt;

/// A pod that does not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Refusal {
    /// The reason that the kubelet would give.
    pub reason: Reason,
    /// What was needed, what each NUMA node has free, and what would help.
    pub message: String,
}

/// The kubelet's reasons for refusing a pod. They display under the kubelet's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// There is room, but not on as few NUMA nodes as the topology policy demands.
    TopologyAffinity,
    /// The request cannot be met with whole cores.
    SmtAlignment,
    /// There is too little of something.
    UnexpectedAdmission,
}

impl Reason {
    /// Every reason.
    pub const ALL: [Self; 3] = [Self::TopologyAffinity, Self::SmtAlignment, Self::UnexpectedAdmission];

    /// The kubelet's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::TopologyAffinity => "TopologyAffinityError",
            Self::SmtAlignment => "SMTAlignmentError",
            Self::UnexpectedAdmission => "UnexpectedAdmissionError",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

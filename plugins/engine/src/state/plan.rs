//! A change of the state that has been decided and not yet made.

use std::collections::BTreeMap;

use berth_managers::{ContainerName, PodUid};

use super::{Ownership, PodState, Throttle};
use crate::Notice;

#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Plan {
    /// What each of these pods is to hold. `None` frees the pod.
    pub(crate) pods: BTreeMap<PodUid, Option<PodState>>,
    pub(crate) ownership: Option<Ownership>,
    pub(crate) throttles: Option<Vec<Throttle>>,
    pub(crate) durability: Durability,
    /// What to tell once the change is made.
    pub(crate) notices: Vec<Notice>,
    /// Containers that the change shows to have ended, though the runtime has yet to say so.
    pub(crate) ended: Vec<(PodUid, ContainerName)>,
}

/// Whether a plan needs the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Durability {
    /// The plan gives something out. It is saved first, and dropped if that fails.
    Required,
    /// The plan records a fact, such as a release or an adoption. It is made at once, and saved afterwards.
    #[default]
    BestEffort,
}

impl Plan {
    pub(crate) fn of_ownership(ownership: Ownership) -> Self {
        Self { ownership: Some(ownership), ..Self::default() }
    }

    pub(crate) fn needs_disk(&self) -> bool {
        self.durability == Durability::Required
    }
}

//! What is known of the life of each pod that holds an allocation, for the sweep to judge by.

use std::collections::BTreeMap;

use berth_managers::PodUid;

/// Counts the steps of the runtime's creation attempts, so that an observation can be dated against them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

#[derive(Debug, Default)]
pub(crate) struct Activity {
    pods: BTreeMap<PodUid, Signs>,
    generation: Generation,
    /// When the pod list now under way was asked for.
    list_asked_at: Generation,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signs {
    /// Of the pod's latest step towards a running container.
    pub(crate) generation: Generation,
    /// The API server is known not to have the pod any more.
    pub(crate) deleted: bool,
    /// The runtime has stopped the pod's sandbox, or has none.
    pub(crate) stopped: bool,
}

impl Activity {
    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }

    pub(crate) fn of(&self, uid: &PodUid) -> Signs {
        self.pods.get(uid).copied().unwrap_or_default()
    }

    /// Begins to follow a pod, unless it is followed already.
    pub(crate) fn follow(&mut self, uid: &PodUid) {
        self.pods.entry(uid.clone()).or_insert(Signs { generation: self.generation, ..Signs::default() });
    }

    pub(crate) fn forget(&mut self, uid: &PodUid) {
        self.pods.remove(uid);
    }

    /// Notes a sign of life from a pod, which outdates every observation begun before it.
    pub(crate) fn touch(&mut self, uid: &PodUid) {
        self.generation.0 += 1;
        if let Some(signs) = self.pods.get_mut(uid) {
            (signs.generation, signs.stopped) = (self.generation, false);
        }
    }

    pub(crate) fn set_stopped(&mut self, uid: &PodUid, stopped: bool) {
        self.pods.entry(uid.clone()).and_modify(|signs| signs.stopped = stopped);
    }

    pub(crate) fn stop_all(&mut self) {
        self.pods.values_mut().for_each(|signs| signs.stopped = true);
    }

    pub(crate) fn deleted(&mut self, uid: &PodUid) {
        self.pods.entry(uid.clone()).and_modify(|signs| signs.deleted = true);
    }

    pub(crate) fn list_asked(&mut self) {
        self.list_asked_at = self.generation;
        // A pod that is adopted or placed late from here on may be newer than the list.
        self.generation.0 += 1;
    }

    pub(crate) fn listed(&mut self, is_listed: impl Fn(&PodUid) -> bool) {
        for (uid, signs) in &mut self.pods {
            // A list cannot speak for a pod that was placed after it was asked for.
            signs.deleted |= signs.generation <= self.list_asked_at && !is_listed(uid);
        }
    }
}

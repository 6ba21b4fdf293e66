//! What the watch's receiver holds, so that pods added one by one meet the same limits as a list.

use std::collections::HashMap;

use berth_model::{PodSpec, PodUid};

use crate::api::{Cause, MAX_KEPT_BYTES, MAX_PODS};

/// Of all pods together. A container takes far more memory than its shortest JSON.
pub(super) const MAX_CONTAINERS: usize = 100_000;

#[derive(Default)]
pub(super) struct Holdings {
    /// Each pod's containers, and the bytes of its filtered JSON.
    pods: HashMap<PodUid, (usize, usize)>,
    containers: usize,
    bytes: usize,
}

impl Holdings {
    pub(super) fn put(&mut self, pod: &PodSpec, bytes: usize) -> Result<(), Cause> {
        self.remove(&pod.uid);
        self.pods.insert(pod.uid.clone(), (pod.containers.len(), bytes));
        (self.containers, self.bytes) = (self.containers + pod.containers.len(), self.bytes + bytes);
        let excess = if self.pods.len() > MAX_PODS {
            format!("{MAX_PODS} pods")
        } else if self.containers > MAX_CONTAINERS {
            format!("{MAX_CONTAINERS} containers")
        } else if self.bytes > MAX_KEPT_BYTES {
            format!("{} MiB in the fields that berth reads", MAX_KEPT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(format!("the node has over {excess}").into())
    }

    pub(super) fn remove(&mut self, uid: &PodUid) {
        let (containers, bytes) = self.pods.remove(uid).unwrap_or_default();
        (self.containers, self.bytes) = (self.containers - containers, self.bytes - bytes);
    }
}

//! The containers that lack their place, and why: those that were refused, and those that run without it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_cluster::WatchEvent;
use berth_engine::{News, Notice};
use berth_managers::{ContainerName, PodName, PodUid};

/// The kubelet asks again well within this, so after as long a silence it has given up.
const REFUSAL_LIFE: Duration = Duration::from_secs(360);

#[derive(Default)]
pub(super) struct Waiting(BTreeMap<(PodUid, ContainerName), Wait>);

pub(super) struct Wait {
    pub(super) pod: PodName,
    pub(super) container: ContainerName,
    pub(super) reason: String,
    /// When it was last refused a start or a resize. Without a time it runs, unpinned.
    pub(super) refused_at: Option<Instant>,
}

impl Waiting {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Wait> {
        self.0.values()
    }

    /// Returns whether the notice is new, and not the answer to one more try.
    pub(super) fn on_notice(&mut self, notice: &Notice) -> bool {
        let mut note = |pod: &PodName,
                        uid: &PodUid,
                        container: &ContainerName,
                        reason: String,
                        refused_at| {
            let wait =
                Wait { pod: pod.clone(), container: container.clone(), reason: reason.clone(), refused_at };
            self.0.insert((uid.clone(), container.clone()), wait).is_none_or(|former| former.reason != reason)
        };
        match notice {
            Notice::Pod(pod, uid, News::Refused(container, why)) => {
                return note(pod, uid, container, why.to_string(), Some(Instant::now()));
            }
            Notice::Pod(pod, uid, News::Unpinned(container, why)) => {
                return note(pod, uid, container, why.clone(), None);
            }
            Notice::Pod(
                _,
                uid,
                News::Placed(grant) | News::Moved(grant) | News::Adopted(grant) | News::Resized(grant),
            ) => {
                // A pod is admitted whole, at whichever container was refused, and that one may get no grant.
                self.0.retain(|(pod, container), wait| {
                    pod != uid || (*container != grant.container && wait.refused_at.is_none())
                });
            }
            Notice::ModeChanged(_) => self.0.clear(),
            _ => {}
        }
        true
    }

    pub(super) fn on_watch(&mut self, event: &WatchEvent) {
        match event {
            WatchEvent::Deleted(gone) => self.0.retain(|(uid, _), _| uid != gone),
            WatchEvent::Changed(pod) if pod.finished => self.0.retain(|(uid, _), _| *uid != pod.spec.uid),
            _ => {}
        }
    }

    /// Forgets those that are neither asked for any more nor running. The watch does not show the end of every pod.
    pub(super) fn prune(&mut self, is_running: impl Fn(&PodUid, &ContainerName) -> bool) {
        self.0.retain(|(uid, container), wait| {
            wait.refused_at.map_or_else(|| is_running(uid, container), |time| time.elapsed() < REFUSAL_LIFE)
        });
    }
}

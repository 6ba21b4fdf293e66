//! Choosing which stranded pods to evict, so that their controllers make new ones that may land elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use berth_managers::{Owner, PodName, PodUid};

/// Between any two evictions on the node.
const SPACING: Duration = Duration::from_secs(30);

/// Between two evictions for one owner, whose new pod can land on this node again. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// A stranded pod, and what is to be done about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rescue {
    /// The pod's name.
    pub pod: PodName,
    /// The pod's UID.
    pub uid: PodUid,
    /// How long it has waited, or `None` if it can never fit.
    pub waited: Option<Duration>,
    /// What to do.
    pub step: RescueStep,
}

/// What is to be done about a stranded pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RescueStep {
    /// Evict it. If it stays, this comes again after a backoff.
    Evict,
    /// Say that it would have been evicted.
    DryRun,
    /// Say that it stays, for this reason.
    Spare(&'static str),
}

/// A pod that has waited too long, or can never fit.
pub(crate) struct Stranded<'a> {
    pub(crate) pod: &'a PodName,
    pub(crate) uid: &'a PodUid,
    pub(crate) waited: Option<Duration>,
    /// The controller that would replace it, or why it must stay.
    pub(crate) owner: Result<&'a Owner, &'static str>,
}

#[derive(Debug, Default)]
pub(crate) struct Rescuer {
    latest: Option<Instant>,
    /// By namespace and owner: the latest eviction, and how long the next must wait.
    backoffs: BTreeMap<(String, Owner), (Instant, Duration)>,
    /// The pods that have been spared, or evicted in a dry run.
    told: BTreeSet<PodUid>,
}

impl Rescuer {
    /// What to do now about these pods, which are in the order of the queue.
    pub(crate) fn decide(
        &mut self,
        stranded: Vec<Stranded<'_>>,
        is_dry_run: bool,
        now: Instant,
    ) -> Vec<Rescue> {
        self.backoffs.retain(|_, (latest, _)| now < *latest + MAX_BACKOFF * 2);
        let rescue = |Stranded { pod, uid, waited, owner }| {
            let step = match owner {
                _ if (is_dry_run || owner.is_err()) && self.told.contains(uid) => return None,
                Err(why) => RescueStep::Spare(why),
                Ok(owner) if !self.take_turn(pod, owner, now) => return None,
                Ok(_) if is_dry_run => RescueStep::DryRun,
                Ok(_) => RescueStep::Evict,
            };
            self.told.insert(uid.clone());
            Some(Rescue { pod: pod.clone(), uid: uid.clone(), waited, step })
        };
        stranded.into_iter().filter_map(rescue).collect()
    }

    pub(crate) fn retain(&mut self, is_waiting: impl Fn(&PodUid) -> bool) {
        self.told.retain(is_waiting);
    }

    /// Returns whether the limits allow an eviction now, and if so counts it.
    fn take_turn(&mut self, pod: &PodName, owner: &Owner, now: Instant) -> bool {
        let key = (pod.namespace.clone(), owner.clone());
        let earlier = self.backoffs.get(&key).copied();
        if self.latest.is_some_and(|latest| now < latest + SPACING)
            || earlier.is_some_and(|(latest, backoff)| now < latest + backoff)
        {
            return false;
        }
        let backoff = earlier.map_or(FIRST_BACKOFF, |(_, backoff)| (backoff * 2).min(MAX_BACKOFF));
        self.backoffs.insert(key, (now, backoff));
        self.latest = Some(now);
        true
    }
}

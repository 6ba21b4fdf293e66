//! The cluster as the extender sees it: each node's report, with the pods that were bound since replayed on it.
//!
//! All of it comes from the API server, but for bindings that are on their way there.

mod attempts;
mod decisions;
mod node;
mod nodes;
mod sample;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use berth_cluster::{ClusterPod, RawReport, Update};
use berth_managers::PodUid;

use self::attempts::Attempts;
pub use self::attempts::Wake;
pub use self::decisions::{Filtered, Obstacle, Outcome, Scoring, Veto};
use self::node::Node;
pub use self::node::{NodeMode, NodeSummary};
use self::nodes::Nodes;
use self::sample::Sample;

/// Decides where pods fit. It is given the time, and all that the API server says.
#[derive(Debug)]
pub struct Cluster {
    scoring: Scoring,
    sample: Sample,
    nodes: Nodes,
    attempts: Attempts,
    /// The bindings that the pod watch has yet to show.
    assumed: Vec<Assumed>,
    /// The node on which each pod is preempting others.
    nominations: HashMap<PodUid, String>,
    reports: Lists,
    pods: Lists,
    /// Counts up in the order in which pods were bound. Those of one list share a number.
    arrivals: u64,
}

#[derive(Debug)]
struct Assumed {
    uid: PodUid,
    node: String,
    /// `None` once the API server has confirmed it.
    expires_at: Option<Instant>,
    /// An earlier binding to the same node is in doubt, and may be why this one is refused.
    is_again: bool,
}

/// Each object is marked with the list that was the latest when it was seen. A whole list sweeps older marks away.
#[derive(Debug, Default)]
struct Lists {
    latest: ListNumber,
    is_under_way: bool,
    has_one_ended: bool,
}

type ListNumber = u32;

impl Cluster {
    /// A node whose report has been overdue for as long as `silence` is no longer judged.
    pub fn new(scoring: Scoring, silence: Duration) -> Self {
        let (attempts, assumed, nominations, reports, pods) = Default::default();
        Self {
            scoring,
            sample: Sample::new(100),
            nodes: Nodes::new(silence),
            attempts,
            assumed,
            nominations,
            reports,
            pods,
            arrivals: 0,
        }
    }

    /// Has the filter stop once this percentage of the nodes has passed, and at least 100. With 0 it goes by
    /// kube-scheduler's default, from 50 down to 5.
    pub fn sampling(self, percentage: u8) -> Self {
        Self { sample: Sample::new(percentage), ..self }
    }

    /// Whether the reports have been listed.
    pub fn has_reports(&self) -> bool {
        self.reports.has_one_ended
    }

    /// Whether the pods have been listed too, so that answers can be trusted.
    pub fn is_synchronized(&self) -> bool {
        self.has_reports() && self.pods.has_one_ended
    }

    /// Takes in news of the reports. Returns why the report cannot be used, if it is the first such of its node.
    pub fn on_report(&mut self, update: Update<RawReport>, now: Instant) -> Option<String> {
        let (list, mut complaint) = (self.reports.latest, None);
        match update {
            Update::ListAsked => self.reports.ask(),
            Update::Put(report) => self.nodes.edit(&report.node, now, |node| {
                let was_readable = node.why_unreadable().is_none();
                let is_new = node.put_report(&report, list);
                let why = node.why_unreadable().filter(|_| was_readable);
                complaint = why.map(|why| {
                    format!("cannot use the report of node {}, so every pod may go there: {why}", report.node)
                });
                is_new
            }),
            Update::Deleted(report) => self.nodes.edit(&report.node, now, |node| node.drop_report(None)),
            Update::ListEnded => {
                self.reports.end();
                self.nodes.edit_all(now, |node| node.drop_report(Some(list)));
            }
            _ => {}
        }
        complaint
    }

    /// Takes in news of the pods.
    pub fn on_pod(&mut self, update: Update<ClusterPod>, now: Instant) {
        let list = self.pods.latest;
        match update {
            Update::ListAsked => {
                self.pods.ask();
                self.arrivals += 1;
            }
            Update::Put(pod) if pod.node.is_some() => self.on_bound(pod, false, now),
            Update::Put(pod) => self.on_unbound(pod, now),
            Update::Deleted(pod) => self.on_bound(pod, true, now),
            Update::ListEnded => {
                self.pods.end();
                self.attempts.drop_older(list);
                for Assumed { uid, node, .. } in self.assumed.iter().filter(|it| it.expires_at.is_some()) {
                    self.nodes.mark_pod(node, uid, list);
                }
                self.nodes.edit_all(now, |node| node.drop_older_pods(list));
                self.nominations
                    .retain(|uid, node| self.nodes.get(node).is_some_and(|node| node.has_nominee(uid)));
                self.assumed.retain(|it| self.nodes.get(&it.node).is_some_and(|node| node.has_pod(&it.uid)));
            }
            _ => {}
        }
    }

    /// Gives up on bindings that were never confirmed, and notices nodes that have fallen silent.
    pub fn tick(&mut self, now: Instant) {
        self.withdraw(now, |assumed| assumed.expires_at.is_some_and(|due| due <= now));
        self.nodes.note_silence(now);
    }

    /// The nodes that have a report or a pod, in no order.
    pub fn nodes(&self, now: Instant) -> impl Iterator<Item = (&str, NodeSummary<'_>)> {
        self.nodes.iter().map(move |(name, node)| (name, node.summary(self.nodes.silent_before(now))))
    }

    /// One node, which need not be among those.
    pub fn node(&self, name: &str, now: Instant) -> NodeSummary<'_> {
        self.nodes.get(name).map_or(NodeSummary::ABSENT, |node| node.summary(self.nodes.silent_before(now)))
    }

    /// The pod waits for no binding any more.
    fn on_bound(&mut self, ClusterPod { manifest, node, .. }: ClusterPod, is_deleted: bool, now: Instant) {
        let uid = &manifest.spec.uid;
        self.attempts.remove(uid);
        self.nominate(uid, None, now);
        self.withdraw(now, |assumed| assumed.uid == *uid && Some(&assumed.node) != node.as_ref());
        self.assumed.retain(|assumed| assumed.uid != *uid);
        let Some(node) = node.filter(|_| manifest.spec.needs_room()) else { return };
        self.arrivals += u64::from(!self.pods.is_under_way);
        let (arrival, list) = (self.arrivals, self.pods.latest);
        self.nodes.edit(&node, now, |node| match is_deleted {
            true => node.delete_pod(&manifest.spec.uid, manifest.finished),
            false => node.put_pod(manifest, arrival, list),
        });
    }

    fn on_unbound(&mut self, pod: ClusterPod, now: Instant) {
        let (uid, list) = (pod.manifest.spec.uid.clone(), self.pods.latest);
        self.attempts.mark(&uid, list);
        // Room may have appeared since an earlier extender turned the pod down.
        if !self.pods.has_one_ended && pod.why_unschedulable.as_deref().is_some_and(Obstacle::is_named_in) {
            self.attempts.inherit(self.attempts.candidate(pod.clone()), list);
        }
        let is_preempting =
            pod.manifest.spec.needs_room() && !pod.manifest.is_terminating && !pod.manifest.finished;
        self.nominate(&uid, Some(pod).filter(|_| is_preempting), now);
    }

    /// Notes which node the pod is nominated for, if any.
    fn nominate(&mut self, uid: &PodUid, pod: Option<ClusterPod>, now: Instant) {
        if let Some(earlier) = self.nominations.remove(uid) {
            self.nodes.edit(&earlier, now, |node| node.drop_nominee(uid));
        }
        if let Some(ClusterPod { manifest, nominated_node: Some(name), .. }) = pod {
            self.nodes.edit(&name, now, |node| node.put_nominee(manifest, self.pods.latest));
            self.nominations.insert(uid.clone(), name);
        }
    }

    /// Frees the room of the assumed bindings that are void.
    fn withdraw(&mut self, now: Instant, is_void: impl Fn(&Assumed) -> bool) {
        for Assumed { uid, node, .. } in self.assumed.extract_if(.., |assumed| is_void(assumed)) {
            self.nodes.edit(&node, now, |node: &mut Node| node.drop_pod(&uid, false));
        }
    }
}

impl Lists {
    fn ask(&mut self) {
        (self.latest, self.is_under_way) = (self.latest.wrapping_add(1), true);
    }

    fn end(&mut self) {
        (self.is_under_way, self.has_one_ended) = (false, true);
    }
}

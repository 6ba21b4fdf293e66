//! One node: its report, the pods that are bound to it, and what follows from the two.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Instant;

use berth_cluster::RawReport;
use berth_managers::{Manifest, PodClasses, PodMetadata, PodName, PodSpec, PodUid, Prediction, Standing};
use itertools::Itertools;

use super::ListNumber;
use super::attempts::{Candidate, Shape};
use super::decisions::Obstacle;
use crate::report;
use crate::room::{Fit, Room, Snugness};

/// The verdicts that a node remembers until it changes. Most pods are replicas of a few.
const MAX_SHAPES: usize = 32;

/// More pods than are deleted on a node while one report is on its way.
const MAX_BRIEF: usize = 64;

/// A pod that passes has no snugness if it gets no grant, or if the node is not judged.
pub(super) type Verdict = Result<Option<Snugness>, Obstacle>;

/// What the extender makes of a node. Only an enforcing one can turn a pod down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeMode {
    /// berth places its pods.
    Enforcing,
    /// berth only observes.
    Observing,
    /// Its report is overdue.
    Silent,
    /// Its report cannot be used.
    Unreadable,
    /// It has no report.
    Absent,
}

impl NodeMode {
    pub(crate) const ALL: [Self; 5] =
        [Self::Enforcing, Self::Observing, Self::Silent, Self::Unreadable, Self::Absent];

    /// One word, for people and scripts. The first two are those of `berth status`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforcing => "enforce",
            Self::Observing => "observe",
            Self::Silent => "silent",
            Self::Unreadable => "unreadable",
            Self::Absent => "absent",
        }
    }
}

/// A node at a glance.
#[derive(Debug)]
#[non_exhaustive]
pub struct NodeSummary<'a> {
    /// Whether it is judged.
    pub mode: NodeMode,
    /// What it has left, behind the pods that it has yet to report.
    pub room: Option<&'a Room>,
    /// The pods that it is refusing, in the order of its queue.
    pub waiting: &'a [PodName],
    /// How many of its pods are not in its report.
    pub unreported: usize,
}

impl NodeSummary<'_> {
    pub(super) const ABSENT: Self = Self { mode: NodeMode::Absent, room: None, waiting: &[], unreported: 0 };
}

#[derive(Debug, Default)]
pub(super) struct Node {
    report: Option<Received>,
    /// Those that need room.
    pods: BTreeMap<PodUid, Bound>,
    /// The latest pods that were deleted while the report lacked them, each with whether it had finished. Their room is
    /// given away, so a late report must not bring them back.
    brief: VecDeque<(PodUid, bool)>,
    nominees: BTreeMap<PodUid, (Box<Manifest>, ListNumber)>,
    /// Since when a pod has come or gone that the report does not show. An idle node has nothing to say, so only this
    /// tells a silent one.
    owes_since: Option<Instant>,
    verdicts: Vec<(Shape, Verdict)>,
}

#[derive(Debug)]
struct Received {
    version: String,
    list: ListNumber,
    content: Result<Content, String>,
}

#[derive(Debug)]
struct Content {
    is_enforcing: bool,
    /// The report's, without the pods that have finished and with those that were bound since.
    room: Room,
    /// The pods that it includes, each with whether the API server should show it.
    pods: BTreeMap<PodUid, bool>,
    waiting: Vec<PodName>,
}

#[derive(Debug)]
struct Bound {
    phase: Phase,
    list: ListNumber,
    /// Kept only until a report includes the pod.
    unreported: Option<Box<Unreported>>,
}

#[derive(Debug)]
struct Unreported {
    spec: PodSpec,
    metadata: PodMetadata,
    prediction: Prediction,
    /// The node gives out room in this order.
    arrival: (u64, Option<i64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Live,
    Terminating,
    /// Its containers have ended, so the node will free its room before it refuses another.
    Finished,
    /// The same, and only a late report still has it.
    Gone,
}

impl Node {
    pub(super) fn is_unknown(&self) -> bool {
        self.report.is_none() && self.pods.is_empty() && self.nominees.is_empty()
    }

    pub(super) fn is_silent(&self, silent_before: Option<Instant>) -> bool {
        self.owes_since.is_some_and(|since| Some(since) <= silent_before)
    }

    pub(super) fn why_unreadable(&self) -> Option<&String> {
        self.report.as_ref()?.content.as_ref().err()
    }

    pub(super) fn has_pod(&self, uid: &PodUid) -> bool {
        self.pods.contains_key(uid)
    }

    pub(super) fn has_nominee(&self, uid: &PodUid) -> bool {
        self.nominees.contains_key(uid)
    }

    pub(super) fn summary(&self, silent_before: Option<Instant>) -> NodeSummary<'_> {
        let content = self.content();
        let mode = match content {
            None if self.report.is_none() => NodeMode::Absent,
            None => NodeMode::Unreadable,
            Some(Content { is_enforcing: false, .. }) => NodeMode::Observing,
            Some(_) if self.is_silent(silent_before) => NodeMode::Silent,
            Some(_) => NodeMode::Enforcing,
        };
        NodeSummary {
            mode,
            room: content.map(|content| &content.room),
            waiting: content.map_or(&[], |content| &content.waiting),
            unreported: self
                .pods
                .values()
                .filter(|pod| content.is_some() && pod.unreported.is_some())
                .count(),
        }
    }

    pub(super) fn put_report(&mut self, report: &RawReport, list: ListNumber) -> bool {
        if let Some(known) = self.report.as_mut().filter(|known| known.version == report.version) {
            known.list = list;
            return false;
        }
        self.report =
            Some(Received { version: report.version.clone(), list, content: Content::read(report) });
        self.owes_since = None;
        true
    }

    /// Drops the report, unless it was in `list`.
    pub(super) fn drop_report(&mut self, list: Option<ListNumber>) -> bool {
        self.report.take_if(|report| Some(report.list) != list).is_some()
    }

    pub(super) fn put_pod(&mut self, pod: Manifest, arrival: u64, list: ListNumber) -> bool {
        let Manifest { spec, metadata, prediction, created, finished, is_terminating, .. } = pod;
        let phase = match (finished, is_terminating) {
            (true, _) => Phase::Finished,
            (false, true) => Phase::Terminating,
            (false, false) => Phase::Live,
        };
        if let Some(known) = self.pods.get_mut(&spec.uid) {
            known.list = list;
            return mem::replace(&mut known.phase, phase) != phase;
        }
        let uid = spec.uid.clone();
        self.brief.retain(|(brief, _)| *brief != uid);
        let unreported =
            Some(Box::new(Unreported { spec, metadata, prediction, arrival: (arrival, created) }));
        self.pods.insert(uid, Bound { phase, list, unreported });
        true
    }

    pub(super) fn mark_pod(&mut self, uid: &PodUid, list: ListNumber) {
        self.pods.get_mut(uid).into_iter().for_each(|pod| pod.list = list);
    }

    pub(super) fn delete_pod(&mut self, uid: &PodUid, has_finished: bool) -> bool {
        if let Some(pod) = self.pods.get(uid)
            && self.content().is_some_and(|content| !content.pods.contains_key(uid))
        {
            self.brief.truncate(MAX_BRIEF - 1);
            self.brief.push_front((uid.clone(), has_finished || pod.phase >= Phase::Finished));
        }
        self.drop_pod(uid, has_finished)
    }

    /// A pod that has not finished may run on, so it keeps what the report says that it has.
    pub(super) fn drop_pod(&mut self, uid: &PodUid, has_finished: bool) -> bool {
        let Some(pod) = self.pods.remove(uid) else { return false };
        if has_finished || pod.phase >= Phase::Finished {
            self.pods.insert(uid.clone(), Bound { phase: Phase::Gone, ..pod });
        } else if let Some(content) = self.content_mut().filter(|content| !content.pods.contains_key(uid)) {
            content.room.release(uid);
        }
        true
    }

    /// Drops the pods and the nominees that were not in `list`.
    pub(super) fn drop_older_pods(&mut self, list: ListNumber) -> bool {
        let older =
            self.pods.iter().filter(|(_, pod)| pod.list != list).map(|(uid, _)| uid.clone()).collect_vec();
        older.iter().for_each(|uid| _ = self.delete_pod(uid, false));
        self.nominees.extract_if(.., |_, (_, seen)| *seen != list).count() + older.len() > 0
    }

    pub(super) fn put_nominee(&mut self, pod: Manifest, list: ListNumber) -> bool {
        self.nominees.insert(pod.spec.uid.clone(), (Box::new(pod), list));
        true
    }

    pub(super) fn drop_nominee(&mut self, uid: &PodUid) -> bool {
        self.nominees.remove(uid).is_some()
    }

    /// Brings the room in line with the pods, after any change.
    pub(super) fn replay(&mut self, now: Instant) {
        self.verdicts.clear();
        let content = self.report.as_mut().and_then(|report| report.content.as_mut().ok());
        let is_reported =
            |uid: &PodUid| content.as_ref().is_some_and(|content| content.pods.contains_key(uid));
        for (_, pod) in
            self.pods.iter_mut().filter(|(uid, pod)| pod.phase >= Phase::Finished || is_reported(uid))
        {
            pod.unreported = None;
        }
        let gone = self.pods.extract_if(.., |uid, pod| pod.phase == Phase::Gone && !is_reported(uid));
        let gone = gone.map(|(uid, _)| uid).collect_vec();
        let Some(Content { room, pods: reported, waiting, .. }) = content else {
            self.owes_since = None;
            return;
        };

        let finished = self.pods.iter().filter(|(_, pod)| pod.phase >= Phase::Finished).map(|(uid, _)| uid);
        // What is freed on a node with a queue goes to that first, and only the node knows how much is left.
        let is_free = |uid: &&PodUid| waiting.is_empty() || !reported.contains_key(uid);
        finished.chain(&gone).filter(is_free).for_each(|uid| room.release(uid));
        for (uid, has_finished) in &self.brief {
            // Once the node has seen the deletion, it reports a pod that runs on as no longer bound.
            if reported.get(uid).is_some_and(|&is_bound| is_bound || *has_finished) {
                room.release(uid);
            }
        }
        let unreported =
            self.pods.values().filter_map(|pod| pod.unreported.as_deref()).sorted_by_key(|pod| pod.arrival);
        let has_ended = |uid| self.pods.get(uid).is_none_or(|pod| pod.phase >= Phase::Finished);
        let mut is_owing = reported.iter().any(|(uid, &is_bound)| is_bound && has_ended(uid));
        for pod in unreported {
            is_owing = true;
            if !room.holds(&pod.spec.uid) {
                room.place(&pod.spec, &pod.metadata, &pod.prediction);
            }
        }
        self.owes_since = is_owing.then(|| self.owes_since.unwrap_or(now));
    }

    pub(super) fn verdict(&mut self, pod: &Candidate, silent_before: Option<Instant>) -> Verdict {
        let Some(room) = self.judged(silent_before) else { return Ok(None) };
        // An earlier binding of the pod may hold room here, and its replicas could not have that.
        let is_special = || !self.nominees.is_empty() || room.holds(&pod.manifest.spec.uid);
        let is_settled = self.owes_since.is_none() && self.nominees.is_empty();
        let own_shape = pod.shape_in(&classes(room, pod)?);
        let known = self.verdicts.iter().find(|(shape, _)| *shape == own_shape);
        if let Some(&(_, verdict)) = known.filter(|_| is_settled || !is_special()) {
            return verdict;
        }
        let verdict = self.fit(room, pod).map(|fit| room.snugness(&fit));
        if !is_special() {
            self.verdicts.truncate(MAX_SHAPES - 1);
            self.verdicts.insert(0, (own_shape, verdict));
        }
        verdict
    }

    /// Where the pod would be placed. Unlike a verdict, this is never remembered.
    pub(super) fn predict(
        &self,
        pod: &Candidate,
        silent_before: Option<Instant>,
    ) -> Result<Prediction, Obstacle> {
        let Some(room) = self.judged(silent_before) else { return Ok(Prediction::default()) };
        Ok(room.prediction(&self.fit(room, pod)?))
    }

    /// Whether the pod would fit once `victims` have gone, and all that are going anyway. `None` if the node is not judged.
    pub(super) fn fits_without(
        &self,
        pod: &Candidate,
        victims: &[PodUid],
        silent_before: Option<Instant>,
    ) -> Option<bool> {
        let mut room = self.after_departures(self.judged(silent_before)?);
        victims.iter().for_each(|uid| room.release(uid));
        Some(self.fit(&room, pod).is_ok())
    }

    /// Whether some pod is on its way out, and its room not yet free.
    pub(super) fn has_departures(&self) -> bool {
        self.departing().next().is_some()
    }

    pub(super) fn judged(&self, silent_before: Option<Instant>) -> Option<&Room> {
        self.content()
            .filter(|content| content.is_enforcing && !self.is_silent(silent_before))
            .map(|it| &it.room)
    }

    /// The pod must also leave the room for which others of at least its priority have had pods preempted.
    fn fit(&self, room: &Room, pod: &Candidate) -> Result<Fit, Obstacle> {
        let fit =
            room.fit(&pod.manifest.spec, classes(room, pod)?, Prediction::NONE).map_err(Obstacle::Refused)?;
        let nominees = self.nominees.values().map(|(nominee, _)| nominee);
        let mut ahead = nominees
            .filter(|it| it.priority >= pod.manifest.priority && it.spec.uid != pod.manifest.spec.uid)
            .peekable();
        if ahead.peek().is_none() {
            return Ok(fit);
        }
        let mut without = self.after_departures(room);
        let mut with = without.clone();
        with.place(&pod.manifest.spec, &pod.manifest.metadata, &room.prediction(&fit));
        let place = |room: &mut Room, it: &Manifest| room.place(&it.spec, &it.metadata, Prediction::NONE);
        let is_spared = ahead.all(|it| !place(&mut without, it) || place(&mut with, it));
        if is_spared { Ok(fit) } else { Err(Obstacle::Nominee) }
    }

    fn after_departures(&self, room: &Room) -> Room {
        let mut room = room.clone();
        self.departing().for_each(|uid| room.release(uid));
        room
    }

    fn departing(&self) -> impl Iterator<Item = &PodUid> {
        let terminating =
            self.pods.iter().filter(|(_, pod)| pod.phase == Phase::Terminating).map(|(uid, _)| uid);
        let reported = self.content().into_iter().flat_map(|content| &content.pods);
        terminating
            .chain(reported.filter(|&(uid, &is_bound)| is_bound && !self.has_pod(uid)).map(|(uid, _)| uid))
    }

    fn content(&self) -> Option<&Content> {
        self.report.as_ref()?.content.as_ref().ok()
    }

    fn content_mut(&mut self) -> Option<&mut Content> {
        self.report.as_mut()?.content.as_mut().ok()
    }
}

fn classes(room: &Room, Candidate { manifest, .. }: &Candidate) -> Result<PodClasses, Obstacle> {
    room.classes(&manifest.spec, &manifest.metadata).map_err(|_| Obstacle::Class)
}

impl Content {
    fn read(report: &RawReport) -> Result<Self, String> {
        let spec = report.spec.as_ref().ok_or("it has no spec, or one of over 512 KiB")?;
        let report = report::decode(spec.get()).map_err(|error| error.to_string())?;
        let name = |standing: &Standing| {
            if let Standing::Waiting(name) = standing { Some(name.clone()) } else { None }
        };
        Ok(Self {
            is_enforcing: report.is_enforcing,
            pods: report.pods.iter().map(|pod| (pod.uid.clone(), pod.standing != Standing::Local)).collect(),
            waiting: report.pods.iter().filter_map(|pod| name(&pod.standing)).collect(),
            room: Room::new(report).map_err(|error| error.to_string())?,
        })
    }
}

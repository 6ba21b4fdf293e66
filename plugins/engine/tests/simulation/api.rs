//! The API server's pods, and a watch on them that is late, breaks, and stays away.

use std::collections::{BTreeMap, VecDeque};

use berth_engine::Event;
use berth_managers::{Manifest, PodEvent, PodMetadata, PodSpec, PodUid};

use crate::world::World;

#[derive(Default)]
pub(crate) struct Api {
    pods: BTreeMap<PodUid, Manifest>,
    /// Counts the pods, which makes each older than the next.
    created: i64,
    pub(crate) is_down: bool,
    link: Link,
    /// What the watch has yet to deliver.
    backlog: VecDeque<PodEvent>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Link {
    #[default]
    MustList,
    Open,
    MayResume,
}

impl Api {
    pub(crate) fn has(&self, uid: &PodUid) -> bool {
        self.pods.contains_key(uid)
    }

    pub(crate) fn get(&self, uid: &PodUid) -> Option<&Manifest> {
        self.pods.get(uid)
    }

    pub(crate) fn add(&mut self, spec: &PodSpec, metadata: &PodMetadata, priority: i32) {
        let mut pod = Manifest::new(spec.clone());
        pod.metadata = metadata.clone();
        self.created += 1;
        (pod.priority, pod.created) = (priority, Some(self.created));
        self.pods.insert(spec.uid.clone(), pod);
        self.put(spec, false);
    }

    pub(crate) fn put(&mut self, spec: &PodSpec, finished: bool) {
        let pod = self.pods.get_mut(&spec.uid).unwrap();
        (pod.spec, pod.finished) = (spec.clone(), finished);
        self.backlog.push_back(PodEvent::Changed(pod.clone()));
    }

    /// Only a list shows this, and it may be long out of date.
    pub(crate) fn note_refused(&mut self, uid: &PodUid) {
        self.pods.entry(uid.clone()).and_modify(|pod| pod.is_refused = true);
    }

    /// The watch has shown all there is.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.is_following() && self.backlog.is_empty()
    }

    pub(crate) fn delete(&mut self, uid: &PodUid) {
        if self.pods.remove(uid).is_some() {
            self.backlog.push_back(PodEvent::Deleted(uid.clone()));
        }
    }

    /// The watch has its list, and shows changes.
    pub(crate) fn is_following(&self) -> bool {
        !self.is_down && self.link == Link::Open && !matches!(self.backlog.front(), Some(PodEvent::Listed(_)))
    }

    /// The watcher has died.
    pub(crate) fn forget_watch(&mut self) {
        self.link = Link::MustList;
    }
}

impl World {
    pub(crate) fn advance_watch(&mut self) -> Option<()> {
        self.view()?;
        let event = self.next_watch_event()?;
        self.notify(event)
    }

    /// Takes the watch's next event, or opens the watch again.
    pub(crate) fn next_watch_event(&mut self) -> Option<Event> {
        (!self.api.is_down).then_some(())?;
        let api = &mut self.api;
        let event = match std::mem::replace(&mut api.link, Link::Open) {
            Link::Open => api.backlog.pop_front()?,
            Link::MayResume if self.rng.bool() => PodEvent::Resumed,
            Link::MayResume | Link::MustList => {
                api.backlog = [PodEvent::Listed(api.pods.values().cloned().collect())].into();
                PodEvent::ListAsked
            }
        };
        self.story.tell(format_args!("watch: {}", describe(&event)));
        Some(Event::Pods(event))
    }

    pub(crate) fn stop_api_server(&mut self) -> Option<()> {
        (!self.api.is_down).then_some(())?;
        self.story.tell(format_args!("the API server goes down"));
        self.api.is_down = true;
        if self.api.link == Link::Open {
            let has_listed = !matches!(self.api.backlog.front(), Some(PodEvent::Listed(_)));
            self.api.link = if has_listed { Link::MayResume } else { Link::MustList };
        }
        self.process.shown.hold_back();
        self.notify(Event::Pods(PodEvent::Broken));
        Some(())
    }

    pub(crate) fn start_api_server(&mut self) -> Option<()> {
        std::mem::take(&mut self.api.is_down).then(|| self.story.tell(format_args!("the API server is back")))
    }
}

fn describe(event: &PodEvent) -> String {
    match event {
        PodEvent::Listed(pods) => format!("lists {} pods", pods.len()),
        PodEvent::Changed(pod) if pod.finished => format!("shows {} finished", pod.spec.uid),
        PodEvent::Changed(pod) => format!("shows {}", pod.spec.uid),
        PodEvent::Deleted(uid) => format!("shows {uid} deleted"),
        _ => format!("{event:?}"),
    }
}

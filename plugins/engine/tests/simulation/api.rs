//! The API server's pods, and a watch on them that is late, breaks, and stays away.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use berth_managers::{PodSpec, PodUid};

use crate::world::World;

#[derive(Default)]
pub(crate) struct Api {
    /// With whether each has finished.
    pods: BTreeMap<PodUid, (PodSpec, bool)>,
    pub(crate) is_down: bool,
    link: Link,
    /// What the watch has yet to deliver.
    backlog: VecDeque<WatchEvent>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Link {
    #[default]
    MustList,
    Open,
    MayResume,
}

pub(crate) enum WatchEvent {
    ListAsked,
    Listed(Vec<(PodSpec, bool)>),
    Changed(PodSpec, bool),
    Deleted(PodUid),
    Broken,
    Resumed,
}

impl Api {
    pub(crate) fn has(&self, uid: &PodUid) -> bool {
        self.pods.contains_key(uid)
    }

    pub(crate) fn put(&mut self, spec: &PodSpec, finished: bool) {
        self.pods.insert(spec.uid.clone(), (spec.clone(), finished));
        self.backlog.push_back(WatchEvent::Changed(spec.clone(), finished));
    }

    pub(crate) fn delete(&mut self, uid: &PodUid) {
        if self.pods.remove(uid).is_some() {
            self.backlog.push_back(WatchEvent::Deleted(uid.clone()));
        }
    }

    /// The watcher has died.
    pub(crate) fn forget_watch(&mut self) {
        self.link = Link::MustList;
    }
}

impl World {
    /// Delivers the watch's next event, or opens the watch again.
    pub(crate) fn advance_watch(&mut self) -> Option<()> {
        self.daemon.as_ref().filter(|_| !self.api.is_down)?;
        let api = &mut self.api;
        let event = match std::mem::replace(&mut api.link, Link::Open) {
            Link::Open => api.backlog.pop_front()?,
            Link::MayResume if self.rng.bool() => WatchEvent::Resumed,
            Link::MayResume | Link::MustList => {
                api.backlog = [WatchEvent::Listed(api.pods.values().cloned().collect())].into();
                WatchEvent::ListAsked
            }
        };
        self.story.tell(format_args!("watch: {event}"));
        self.call(|daemon, host| daemon.on_watch(event, host));
        Some(())
    }

    pub(crate) fn stop_api_server(&mut self) -> Option<()> {
        (!self.api.is_down).then_some(())?;
        self.story.tell(format_args!("the API server goes down"));
        self.api.is_down = true;
        if self.api.link == Link::Open {
            let has_listed = !matches!(self.api.backlog.front(), Some(WatchEvent::Listed(_)));
            self.api.link = if has_listed { Link::MayResume } else { Link::MustList };
        }
        self.call(|daemon, host| daemon.on_watch(WatchEvent::Broken, host));
        Some(())
    }

    pub(crate) fn start_api_server(&mut self) -> Option<()> {
        std::mem::take(&mut self.api.is_down).then(|| self.story.tell(format_args!("the API server is back")))
    }
}

impl fmt::Display for WatchEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ListAsked => f.write_str("asks for a list"),
            Self::Listed(pods) => write!(f, "lists {} pods", pods.len()),
            Self::Changed(spec, false) => write!(f, "shows {}", spec.uid),
            Self::Changed(spec, true) => write!(f, "shows {} finished", spec.uid),
            Self::Deleted(uid) => write!(f, "shows {uid} deleted"),
            Self::Broken => f.write_str("breaks"),
            Self::Resumed => f.write_str("resumes"),
        }
    }
}

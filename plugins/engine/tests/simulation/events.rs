//! The runtime's events that nothing waits for, which can be late, repeated or lost.

use std::fmt;

use berth_engine::{self as engine, Container, Sandbox};
use berth_managers::ContainerId;

use crate::calls::Gives;
use crate::runtime::Flavor;
use crate::world::World;

#[derive(Clone)]
pub(crate) enum Event {
    Started(Sandbox, Container),
    Updated(ContainerId),
    Stop(ContainerId),
    Remove(ContainerId),
    PodStopped(Sandbox),
}

impl World {
    /// Sends an event at once, or leaves it to be overtaken.
    pub(crate) fn raise(&mut self, event: Event) {
        if self.rng.u8(..100) < self.lateness { self.late_events.push(event) } else { self.send(event) }
    }

    pub(crate) fn send_late_event(&mut self) -> Option<()> {
        let at = self.rng.choice(0..self.late_events.len())?;
        let event = self.late_events.swap_remove(at);
        self.send(event);
        Some(())
    }

    /// A change is confirmed within the kubelet's call for it, so before the next one and before time runs out.
    pub(crate) fn confirm_resizes(&mut self) {
        let confirmations: Vec<_> =
            self.late_events.extract_if(.., |event| matches!(event, Event::Updated(_))).collect();
        confirmations.into_iter().for_each(|event| self.send(event));
    }

    pub(crate) fn repeat_event(&mut self) -> Option<()> {
        let event = self.rng.choice(&self.late_events)?.clone();
        self.send(event);
        Some(())
    }

    /// Some are lost only with the connection: a resize's confirmation, a container's removal, and on CRI-O,
    /// where a creation can fail silently, the end of a sandbox.
    pub(crate) fn lose_event(&mut self) -> Option<()> {
        let may_be_lost = |&at: &usize| match self.late_events[at] {
            Event::Started(..) | Event::Stop(_) => true,
            Event::Updated(_) | Event::Remove(_) => false,
            Event::PodStopped(_) => self.flavor == Flavor::Containerd,
        };
        let at = self.rng.choice(0..self.late_events.len()).filter(may_be_lost)?;
        self.story.tell(format_args!("lost: {}", self.late_events.swap_remove(at)));
        Some(())
    }

    pub(crate) fn send(&mut self, event: Event) {
        if self.connected().is_some() {
            self.story.tell(format_args!("event: {event}"));
        }
        match event {
            Event::Started(sandbox, container) => {
                let run = self.runs().find(|(_, run)| run.container.id == container.id);
                let container = run.map_or(container, |(_, run)| run.shown(self.disabled));
                self.report(engine::Event::Started(Box::new((sandbox, container))));
            }
            Event::Updated(id) => self.report(engine::Event::Resized(id)),
            Event::Stop(id) => {
                let reply = self.ask(Gives::Nothing, async |controller, deadline, world| {
                    controller.stop_container(&id, deadline, world).await
                });
                if let Some(updates) = reply {
                    self.apply(updates);
                }
            }
            Event::Remove(id) => self.report(engine::Event::Removed(id)),
            Event::PodStopped(sandbox) => self.report(engine::Event::SandboxStopped(sandbox)),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started(_, container) => write!(f, "{} started", container.id),
            Self::Updated(id) => write!(f, "{id} updated"),
            Self::Stop(id) => write!(f, "{id} stopped"),
            Self::Remove(id) => write!(f, "{id} removed"),
            Self::PodStopped(sandbox) => write!(f, "{} stopped", sandbox.id),
        }
    }
}

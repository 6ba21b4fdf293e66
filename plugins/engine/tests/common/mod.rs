//! What every host in the tests and benchmarks needs. None of them sleeps, so none needs an async runtime.

use std::collections::VecDeque;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use berth_engine::{Event, Source};

/// Runs a call of the controller to its end. There is no outcome if the host never returns from a wait.
pub(crate) fn poll<T>(call: impl Future<Output = T>) -> Option<T> {
    match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    }
}

/// The events that the controller has yet to get.
#[derive(Default)]
pub(crate) struct Inbox(VecDeque<Event>);

impl Inbox {
    pub(crate) fn push(&mut self, event: Event) {
        self.0.push_back(event);
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.0.pop_front()
    }

    pub(crate) fn pop_from(&mut self, source: Source) -> Option<Event> {
        let is_from_source = |event: &Event| {
            matches!(
                (source, event),
                (Source::Watch, Event::Pods(_))
                    | (Source::Kubelet, Event::KubeletPolicies { .. })
                    | (Source::Devices, Event::Devices(_))
                    | (Source::Claims, Event::Claims(..))
                    | (Source::Settings, Event::Reconfigured(_))
                    | (Source::Disk, Event::Saved(_))
                    | (Source::Cgroups, Event::Applied(_))
            )
        };
        self.0.remove(self.0.iter().position(is_from_source)?)
    }
}

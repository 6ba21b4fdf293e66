//! NRI's messages, and the names its calls go by.

pub(crate) use generated::*;

#[allow(unreachable_pub, reason = "prost makes every item public")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/nri.rs"));
}

pub(crate) const PLUGIN_SERVICE: &str = "nri.pkg.api.v1alpha1.Plugin";
pub(crate) const RUNTIME_SERVICE: &str = "nri.pkg.api.v1alpha1.Runtime";

/// The events subscribed to, each with its own method. The mask must stay within 0x7FF, since a
/// runtime drops a plugin that asks for an event it does not know.
pub(crate) const EVENTS: [(Event, &str); 10] = [
    (Event::RunPodSandbox, "RunPodSandbox"),
    (Event::StopPodSandbox, "StopPodSandbox"),
    (Event::RemovePodSandbox, "RemovePodSandbox"),
    (Event::CreateContainer, "CreateContainer"),
    (Event::StartContainer, "StartContainer"),
    (Event::PostStartContainer, "PostStartContainer"),
    (Event::UpdateContainer, "UpdateContainer"),
    (Event::PostUpdateContainer, "PostUpdateContainer"),
    (Event::StopContainer, "StopContainer"),
    (Event::RemoveContainer, "RemoveContainer"),
];

impl Event {
    /// This event's bit in the subscription mask.
    pub(crate) fn bit(self) -> i32 {
        (1 << self as i32) >> 1
    }
}

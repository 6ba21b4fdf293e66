//! What scheduling needs of the API server: nodes publish reports, and the extender reads them and all pods, and binds.

mod binder;
mod kubectl;
mod objects;
mod publisher;

use berth_model::describe;

pub use self::binder::{BindError, Binder};
pub use self::kubectl::Kubectl;
use self::objects::Watched;
pub use self::objects::{ClusterPod, PodPhase, RawReport};
pub use self::publisher::{NodeObject, publish};
use crate::Access;
use crate::api::Cause;
use crate::watch::{Progress, Receiver, follow};

/// A step in following some objects. A list comes one object at a time, so that it is never held whole.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update<T> {
    /// A list is about to be asked for.
    ListAsked,
    /// An object of that list, or one that was added or changed.
    Put(T),
    /// An object that has gone, as it last was.
    Deleted(T),
    /// The list is whole. What was not put since it was asked for has gone.
    ListEnded,
}

/// A request that failed. Only ever shown, so the message includes its cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {why}")]
pub struct RequestError {
    step: String,
    why: String,
}

impl RequestError {
    fn new(step: impl Into<String>, cause: &Cause) -> Self {
        Self { step: step.into(), why: describe(cause.as_ref()) }
    }
}

/// Follows the reports of all nodes, and never returns.
pub async fn follow_reports(access: Access, sink: impl FnMut(Update<RawReport>)) {
    follow(&RawReport::query(), &access, Updates { sink, parse: RawReport::parse }).await;
}

/// Follows the cluster's pods, other than mirror pods, and never returns.
pub async fn follow_all_pods(access: Access, sink: impl FnMut(Update<ClusterPod>)) {
    follow(&ClusterPod::query(), &access, Updates { sink, parse: ClusterPod::parse }).await;
}

/// Follows the phases of one node's pods, with mirror pods, and never returns.
pub async fn follow_phases(node: &str, access: Access, sink: impl FnMut(Update<PodPhase>)) {
    let mut query = PodPhase::query();
    query.selector = format!("spec.nodeName={node}");
    follow(&query, &access, Updates { sink, parse: PodPhase::parse }).await;
}

struct Updates<T, F> {
    sink: F,
    parse: fn(&[u8]) -> serde_json::Result<Option<T>>,
}

impl<T, F: FnMut(Update<T>)> Receiver for Updates<T, F> {
    async fn progress(&mut self, progress: Progress) {
        match progress {
            Progress::ListAsked => (self.sink)(Update::ListAsked),
            Progress::ListEnded => (self.sink)(Update::ListEnded),
            Progress::Broken | Progress::Resumed => {}
        }
    }

    fn listed(&mut self, object: &[u8]) -> Result<(), Cause> {
        (self.parse)(object)?.map(Update::Put).into_iter().for_each(&mut self.sink);
        Ok(())
    }

    async fn changed(&mut self, object: &[u8], is_deleted: bool) -> Result<(), Cause> {
        let update = if is_deleted { Update::Deleted } else { Update::Put };
        (self.parse)(object)?.map(update).into_iter().for_each(&mut self.sink);
        Ok(())
    }
}

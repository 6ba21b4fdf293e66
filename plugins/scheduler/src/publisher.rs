//! The node's half: getting its report to the API server.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use berth_cluster::{Access, NodeObject, PodPhase, Update, follow_phases};
use berth_managers::{PodName, Report};
use serde_json::json;
use tokio::sync::watch;

use crate::{encode, fingerprint, resource_topology};

type Latest = watch::Receiver<Option<Arc<Report>>>;

/// Keeps the node's NodeReport up to date, and its NodeResourceTopology if asked, until the sender of `reports` is dropped.
pub async fn publish(node: String, access: Access, reports: Latest, exports_topology: bool) {
    let fields = |report: &Option<Arc<Report>>| Some(json!({"spec": encode(report.as_ref()?)}));
    tokio::select! {
        () = berth_cluster::publish(&node, access.clone(), NodeObject::Report, reports.clone(), fields) => {}
        () = export(&node, access, reports), if exports_topology => {}
    }
}

async fn export(node: &str, access: Access, mut reports: Latest) {
    let (latest, changes) = watch::channel((None::<Arc<Report>>, None::<String>));
    let forward = async {
        reports.mark_changed();
        while reports.changed().await.is_ok() {
            latest.send_modify(|(report, _)| report.clone_from(&reports.borrow()));
        }
    };
    let mut started = Started::default();
    let phases = follow_phases(node, access.clone(), |update| {
        if let Some(pods) = started.update(update) {
            latest.send_modify(|(_, known)| *known = Some(fingerprint(pods)));
        }
    });
    let fields = |(report, pods): &(Option<Arc<Report>>, Option<String>)| {
        resource_topology(report.as_ref()?, pods.as_ref()?)
    };
    tokio::select! {
        () = forward => {}
        () = phases => {}
        () = berth_cluster::publish(node, access, NodeObject::Topology, changes, fields) => {}
    }
}

/// The node's pods that are not Pending.
#[derive(Default)]
struct Started {
    pods: BTreeSet<PodName>,
    is_listing: bool,
}

impl Started {
    /// Returns them all, if they may have changed and are known whole.
    fn update(&mut self, update: Update<PodPhase>) -> Option<&BTreeSet<PodName>> {
        let has_changed = match update {
            Update::ListAsked => {
                *self = Self { pods: BTreeSet::new(), is_listing: true };
                false
            }
            Update::Put(PodPhase { name, is_pending: false, .. }) => self.pods.insert(name),
            Update::Put(pod) | Update::Deleted(pod) => self.pods.remove(&pod.name),
            Update::ListEnded => mem::take(&mut self.is_listing),
            _ => false,
        };
        (has_changed && !self.is_listing).then_some(&self.pods)
    }
}

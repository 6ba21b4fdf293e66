//! One look at a cluster from a workstation, for `berth nodes` and `berth plan --cluster`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use berth_cluster::{Kubectl, RequestError, Update};
use berth_scheduler::{Cluster, NodeSummary, Scoring};

use crate::escape;

/// Which cluster a command is about.
#[derive(Debug, clap::Args)]
pub(super) struct ClusterArgs {
    /// The cluster's kubeconfig [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// The cluster as the extender would see it.
pub(super) struct Snapshot {
    pub(super) cluster: Cluster,
    pub(super) names: BTreeSet<String>,
    pub(super) taken_at: Instant,
}

impl ClusterArgs {
    pub(super) fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// Only the reports are a must. A person who may not list nodes or pods is told what that leaves out.
    pub(super) fn look(&self) -> anyhow::Result<Snapshot> {
        crate::executor::block_on(self.read())?.map_err(|error| anyhow!(escape::text(&error.to_string())))
    }

    async fn read(&self) -> Result<Snapshot, RequestError> {
        let kubectl = Kubectl::new(self.kubeconfig.as_deref(), self.context.clone()).await?;
        // One look cannot tell for how long a report has been overdue.
        let (mut cluster, now) = (Cluster::new(Scoring::Pack, Duration::MAX), Instant::now());
        let note = |text: String| super::note(&escape::text(&text));
        kubectl
            .reports(|report| cluster.on_report(Update::Put(report), now).into_iter().for_each(note))
            .await?;
        cluster.on_pod(Update::ListAsked, now);
        if let Err(error) = kubectl.pods(|pod| cluster.on_pod(Update::Put(pod), now)).await {
            note(format!("pods that their nodes have yet to report are not counted: {error}"));
        }
        let all = kubectl
            .nodes()
            .await
            .inspect_err(|error| note(format!("nodes without berth may be missing: {error}")));
        let names = all.unwrap_or_else(|_| cluster.nodes(now).map(|(name, _)| name.to_owned()).collect());
        Ok(Snapshot { cluster, names: names.into_iter().collect(), taken_at: now })
    }
}

impl Snapshot {
    pub(super) fn node(&self, name: &str) -> NodeSummary<'_> {
        self.cluster.node(name, self.taken_at)
    }
}

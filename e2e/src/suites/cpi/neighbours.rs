//! Two pods in the shared pool, and the samples that make one of them the other's antagonist.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{ALL, REHEARSAL_FILE};
use crate::metrics::{CPU_USAGE, Metrics, labels_of};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::{Container, Workload};
use crate::{assets, files, wait};

/// Yields one finding on a daemon that has just started. Its pods have the two names below.
const TRACE: &str = "plugins/cpi/tests/data/antagonist.jsonl";
const VICTIM: &str = "victim";
const SUSPECT: &str = "suspect";

/// The suspect's `cpu.max`, as the kubelet sets it.
const OWN_QUOTA: &str = "90000 100000";

pub(super) struct Neighbours<'a> {
    node: &'a Node,
    /// A ReplicaSet's pod, since berth evicts none that would not be replaced.
    suspect_pod: Workload<'a>,
    pub(super) suspect: Container<'a>,
}

impl<'a> Neighbours<'a> {
    pub(super) fn start(node: &'a Node) -> Result<Self> {
        let victim = Workload::create(node, &Pod::guaranteed(VICTIM, "900m"))?;
        // The grace period lets a case keep the pod on the node for a while after its eviction.
        let suspect = Pod::burstable(SUSPECT, "900m").grace_seconds(60);
        let suspect_pod = Workload::create_replicated(node, &suspect)?;
        victim.started("main")?.sharing(ALL, 90_000)?;
        let suspect = suspect_pod.started("main")?.sharing(ALL, 90_000)?;
        Ok(Self { node, suspect_pod, suspect })
    }

    /// Feeds berth the trace, and waits for its finding. That works once for each start of berth.
    pub(super) fn rehearse(&self) -> Result<()> {
        let (node, suspect) = (self.node, self.suspect_pod.name());
        // berth drops the samples of containers that it does not know yet.
        Metrics::until(node, "berth measures both pods", |metrics| {
            metrics.value(CPU_USAGE, &labels_of(VICTIM, "main"))?;
            metrics.value(CPU_USAGE, &labels_of(suspect, "main")).map(drop)
        })?;

        let trace = String::from_utf8(files::read(&assets::source(TRACE))?)
            .with_context(|| format!("{TRACE} is not text"))?;
        node.append(REHEARSAL_FILE, trace.replace(&format!("{SUSPECT:?}"), &format!("{suspect:?}")))?;

        let accused =
            [("suspect_namespace", "default"), ("suspect_pod", suspect), ("suspect_container", "main")];
        let pair = [labels_of(VICTIM, "main"), accused].concat();
        Metrics::until(node, "berth has found the antagonist", |metrics| {
            metrics.expect("berth_noisy_neighbor_findings_total", &pair, 1)
        })
        .map(drop)
    }

    /// Waits until each pod has a warning that names both.
    pub(super) fn await_events(&self) -> Result<()> {
        let pods = [VICTIM, self.suspect_pod.name()];
        pods.into_iter().try_for_each(|pod| {
            // `kubectl describe` finds a pod's events by its UID.
            let uid = &self.node.get(&["pod", pod])?["metadata"]["uid"];
            let selector =
                format!("--field-selector=type=Warning,reason=NoisyNeighbor,involvedObject.name={pod}");
            wait::until(&format!("{pod} has an event that names both pods"), || {
                let events = &self.node.get(&["events", &selector])?["items"];
                let is_found = events.as_array().into_iter().flatten().any(|event| {
                    let message = event["message"].as_str().unwrap_or_default();
                    event["involvedObject"]["uid"] == *uid
                        && pods.iter().all(|pod| message.contains(&format!("default/{pod}")))
                });
                ensure!(is_found, "its events are {events}");
                Ok(())
            })
        })
    }

    pub(super) fn expect_quota(&self, expected: &str) -> Result<()> {
        let quota = self.suspect.in_cgroup("cat cpu.max")?;
        ensure!(quota.trim_end() == expected, "cpu.max of {} is {quota:?}, not {expected:?}", self.suspect);
        Ok(())
    }

    /// The suspect has its own quota, and nobody has asked for its pod to go.
    pub(super) fn expect_untouched(&self) -> Result<()> {
        ensure!(!self.is_suspect_leaving()?, "the pod of {} is being deleted", self.suspect);
        self.expect_quota(OWN_QUOTA)
    }

    /// The Eviction API, and not a plain deletion, is taking the suspect's pod away.
    pub(super) fn expect_evicted(&self) -> Result<()> {
        let conditions = &self.node.get(&["pod", self.suspect_pod.name()])?["status"]["conditions"];
        let mut all = conditions.as_array().into_iter().flatten();
        ensure!(
            all.any(|condition| condition["reason"] == "EvictionByEvictionAPI")
                && self.is_suspect_leaving()?,
            "the pod of {} has not been evicted; its conditions are {conditions}",
            self.suspect
        );
        Ok(())
    }

    pub(super) fn await_suspect_gone(&self) -> Result<()> {
        wait::until("the suspect's pod is gone", || {
            let listed = self.node.kubectl(&["get", "pod", self.suspect_pod.name(), "--ignore-not-found"])?;
            ensure!(listed.is_empty(), "it is still there:\n{listed}");
            Ok(())
        })
    }

    /// Gives the suspect a disruption budget that allows no disruption.
    pub(super) fn protect_suspect(&self) -> Result<()> {
        self.node.apply(&json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": SUSPECT},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": SUSPECT}}},
        }))?;
        // The API server also refuses while a budget has no status, which would prove less.
        wait::until("the budget covers the suspect", || {
            let status = &self.node.get(&["poddisruptionbudget", SUSPECT])?["status"];
            ensure!(status["currentHealthy"] == 1, "its status is {status}");
            Ok(())
        })
    }

    pub(super) fn unprotect_suspect(&self) -> Result<()> {
        self.node.kubectl(&["delete", "poddisruptionbudget", SUSPECT]).map(drop)
    }

    fn is_suspect_leaving(&self) -> Result<bool> {
        Ok(self.node.get(&["pod", self.suspect_pod.name()])?["metadata"]["deletionTimestamp"].is_string())
    }
}

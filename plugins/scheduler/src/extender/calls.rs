//! kube-scheduler's four calls, and their JSON. An error is a sentence for the pod's condition or the scheduler's log.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use berth_cluster::ClusterPod;
use berth_managers::{PodName, PodUid};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::timeout;
use tracing::debug;

use super::Extender;
use crate::Outcome;

/// The scheduler takes the next pod without waiting for the last one's binding, which as a rule comes within
/// milliseconds. If it does not, two pods may be sent to the same room, and the later binding is refused.
const BINDING_WAIT: Duration = Duration::from_millis(100);

/// Well within the scheduler's default of 5 seconds.
const START_WAIT: Duration = Duration::from_secs(1);

const NEEDS_NAMES: &str = "berth takes nodes by name; set nodeCacheCapable: true for the extender";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Question<'a> {
    #[serde(borrow)]
    pod: &'a RawValue,
    #[serde(borrow)]
    node_names: Option<Vec<&'a str>>,
    #[serde(borrow)]
    node_name_to_meta_victims: Option<BTreeMap<&'a str, Victims>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Answer<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    node_names: Option<Vec<&'a str>>,
    /// Not `FailedNodes`: the scheduler preempts only for what its own filters find lacking.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    failed_and_unresolvable_nodes: BTreeMap<&'a str, &'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name_to_meta_victims: Option<BTreeMap<&'a str, Victims>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Victims {
    #[serde(rename = "Pods")]
    pods: Option<Vec<Victim>>,
    #[serde(rename = "NumPDBViolations")]
    budget_violations: i64,
}

#[derive(Serialize, Deserialize)]
struct Victim {
    #[serde(rename = "UID")]
    uid: PodUid,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Score<'a> {
    host: &'a str,
    score: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Binding {
    pod_name: String,
    pod_namespace: String,
    #[serde(rename = "PodUID")]
    pod_uid: PodUid,
    node: String,
}

impl Extender {
    pub(super) async fn filter(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        encode(&self.sort_nodes(body).await.unwrap_or_else(Answer::error))
    }

    pub(super) fn prioritize(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        let (pod, Question { node_names, .. }) = decode(body)?;
        let scores = self.cluster().prioritize(pod, &node_names.ok_or(NEEDS_NAMES)?, Instant::now());
        encode(&scores.into_iter().map(|(host, score)| Score { host, score }).collect::<Vec<_>>())
    }

    pub(super) async fn bind(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        let binding = serde_json::from_slice(body).map_err(unreadable)?;
        encode(&self.bind_if_it_fits(binding).await.map_or_else(Answer::error, |()| Answer::default()))
    }

    pub(super) async fn preempt(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        let (pod, Question { node_name_to_meta_victims, .. }) = decode(body)?;
        let mut candidates = node_name_to_meta_victims.ok_or(NEEDS_NAMES)?;
        self.await_lists(&pod).await?;
        let uids =
            |victims: &Victims| victims.pods.iter().flatten().map(|victim| victim.uid.clone()).collect();
        self.cluster().preempt(pod, &mut candidates, uids, Instant::now());
        encode(&Answer { node_name_to_meta_victims: Some(candidates), ..Answer::default() })
    }

    async fn sort_nodes<'a>(&self, body: &'a [u8]) -> Result<Answer<'a>, String> {
        let (pod, Question { node_names, .. }) = decode(body)?;
        let (nodes, spec) = (node_names.ok_or(NEEDS_NAMES)?, &pod.manifest.spec);
        let uid = spec.needs_room().then(|| spec.uid.clone());
        self.await_lists(&pod).await?;
        if uid.is_some() && self.is_binder.load(Ordering::Relaxed) {
            let mut awaited = self.awaited.subscribe();
            let _ =
                timeout(BINDING_WAIT, awaited.wait_for(|awaited| awaited.is_none() || *awaited == uid)).await;
        }

        let filtered = self.cluster().filter(pod, &nodes, Instant::now());
        let is_unschedulable = filtered.passed.is_empty();
        self.metrics.rejections.inc_by(is_unschedulable.into());
        if uid.is_some() {
            self.awaited.send_replace(uid.filter(|_| !is_unschedulable));
        }
        // The scheduler shows reasons only if no node is left.
        let reasons =
            filtered.refused.iter().filter(|_| is_unschedulable).map(|&(node, why)| (node, why.message()));
        Ok(Answer {
            failed_and_unresolvable_nodes: reasons.collect(),
            node_names: Some(filtered.passed),
            ..Answer::default()
        })
    }

    async fn bind_if_it_fits(
        &self,
        Binding { pod_name, pod_namespace, pod_uid: uid, node }: Binding,
    ) -> Result<(), String> {
        let pod = PodName { namespace: pod_namespace, name: pod_name };
        let reserved = self.cluster().reserve(&uid, &node, Instant::now());
        self.is_binder.store(true, Ordering::Relaxed);
        self.awaited.send_if_modified(|awaited| awaited.take_if(|awaited| *awaited == uid).is_some());
        let prediction =
            reserved.inspect_err(|_| _ = self.metrics.vetoes.inc()).map_err(|veto| veto.to_string())?;

        debug!("binding pod {pod} to node {node}, with NUMA nodes [{prediction}]");
        let bound = self.binder.bind(&pod, &uid, &node, &prediction).await;
        match &bound {
            Ok(()) => self.cluster().conclude(&uid, &node, Outcome::Bound, Instant::now()),
            Err(error) if error.is_in_doubt => {}
            Err(_) => self.cluster().conclude(&uid, &node, Outcome::Refused, Instant::now()),
        }
        bound.map_err(|error| error.to_string())
    }

    /// A pod that cannot be pinned does not depend on them.
    async fn await_lists(&self, pod: &ClusterPod) -> Result<(), String> {
        if !pod.manifest.spec.is_pinnable() {
            return Ok(());
        }
        let listed = timeout(START_WAIT, self.synchronized()).await;
        listed.map_err(|_| "berth has yet to list the nodes' reports and the pods; see its log".into())
    }
}

impl Answer<'_> {
    fn error(error: String) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

fn decode(body: &[u8]) -> Result<(ClusterPod, Question<'_>), String> {
    let question: Question<'_> = serde_json::from_slice(body).map_err(unreadable)?;
    Ok((ClusterPod::from_json(question.pod.get().as_bytes()).map_err(unreadable)?, question))
}

fn encode(answer: &impl Serialize) -> Result<Vec<u8>, String> {
    serde_json::to_vec(answer).map_err(|error| error.to_string())
}

/// serde quotes a mistyped value in full.
fn unreadable(error: serde_json::Error) -> String {
    format!("berth cannot read the request: {:.200}", error.to_string())
}

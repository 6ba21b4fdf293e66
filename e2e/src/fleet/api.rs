//! The suite's own client of the API server. kubectl would take longer for each pod than the scheduler does.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_cluster::{Access, ClusterPod, Update, follow_all_pods};
use futures::{StreamExt, TryStreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub(super) const PODS: &str = "/api/v1/namespaces/default/pods";

/// Only a failing run waits this long. A pod that is not woken sleeps for five minutes.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) type Pods = BTreeMap<String, ClusterPod>;

pub(super) struct Api {
    client: Client,
    pods: watch::Receiver<Pods>,
    _watch: JoinSet<()>,
}

impl Api {
    pub(super) async fn new(kubeconfig: &Path) -> Result<Self> {
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default())
                .await?;
        config.proxy_url = None;
        let ((known, pods), mut tasks) = (watch::channel(Pods::new()), JoinSet::new());
        tasks.spawn(follow_all_pods(Access::Kubeconfig(kubeconfig.into()), move |update| {
            known.send_modify(|pods| match update {
                Update::Put(pod) => drop(pods.insert(pod.manifest.spec.name.name.clone(), pod)),
                Update::Deleted(pod) => drop(pods.remove(&pod.manifest.spec.name.name)),
                _ => {}
            });
        }));
        Ok(Self { client: config.try_into()?, pods, _watch: tasks })
    }

    pub(super) async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.client.request(request.body(body)?).await.with_context(|| format!("{method} {path}"))
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, &Value::Null).await
    }

    /// Several at a time.
    pub(super) async fn create(&self, path: &str, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let create = async |object| self.call("POST", path, &object).await.map(drop);
        stream::iter(objects).map(create).buffer_unordered(8).try_collect().await
    }

    /// By force, since no kubelet would confirm it.
    pub(super) async fn delete_pod(&self, name: &str) -> Result<()> {
        self.call("DELETE", &format!("{PODS}/{name}?gracePeriodSeconds=0"), &Value::Null).await.map(drop)
    }

    /// Creates a pod, and waits for its node. It has none if the scheduler finds it unschedulable.
    pub(super) async fn schedule(&self, pod: Value) -> Result<Option<String>> {
        let name = pod["metadata"]["name"].as_str().context("the pod has no name")?;
        self.call("POST", PODS, &pod).await?;
        let is_decided = |pods: &Pods| pods.get(name).is_some_and(is_decided);
        self.until(&format!("the scheduler has decided on {name}"), is_decided).await?;
        Ok(self.pods().get(name).and_then(|pod| pod.node.clone()))
    }

    pub(super) async fn await_bound(&self, name: &str) -> Result<()> {
        self.until(&format!("{name} is bound"), |pods| pods.get(name).is_some_and(|pod| pod.node.is_some()))
            .await
    }

    pub(super) async fn until(&self, goal: &str, is_met: impl FnMut(&Pods) -> bool) -> Result<()> {
        let mut pods = self.pods.clone();
        let outcome = timeout(PATIENCE, pods.wait_for(is_met)).await;
        Ok(outcome.with_context(|| format!("gave up waiting until {goal}"))?.map(drop)?)
    }

    /// By name, as the watch last showed them.
    pub(super) fn pods(&self) -> watch::Ref<'_, Pods> {
        self.pods.borrow()
    }
}

pub(super) fn is_decided(pod: &ClusterPod) -> bool {
    pod.node.is_some() || pod.why_unschedulable.is_some()
}

pub(super) fn count_bound(pods: &Pods) -> usize {
    pods.values().filter(|pod| pod.node.is_some()).count()
}

/// A Guaranteed pod for the scheduler under test.
pub(super) fn pod(name: &str, cpus: u32, gib: u32) -> Value {
    let limits = json!({"cpu": cpus.to_string(), "memory": format!("{gib}Gi")});
    let spec = json!({
        "schedulerName": "berth",
        "containers": [{"name": "main", "image": "pause", "resources": {"limits": limits}}],
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        // No controller is there to lift the taint of a new node.
        "tolerations": [{"operator": "Exists"}],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

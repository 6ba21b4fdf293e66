//! Pods on the node: starting and deleting them, and checking where their containers run.

mod container;
mod started;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

pub(crate) use self::container::Container;
pub(crate) use self::started::Started;
use crate::node::{self, Node};
use crate::pod::Pod;
use crate::wait::{self, Hopeless};

const STATIC_PODS: &str = "/etc/kubernetes/manifests";
const REFUSED: &str = "CreateContainerError";

/// A pod that has been handed to Kubernetes.
pub(crate) struct Workload<'a> {
    node: &'a Node,
    name: String,
}

impl<'a> Workload<'a> {
    pub(crate) fn create(node: &'a Node, pod: &Pod) -> Result<Self> {
        node.apply(&pod.manifest())?;
        Ok(Self { node, name: pod.name().to_owned() })
    }

    /// A pod that was created earlier.
    pub(crate) fn find(node: &'a Node, name: &str) -> Self {
        Self { node, name: name.to_owned() }
    }

    /// Gives the pod straight to the kubelet. The API server sees only its mirror.
    pub(crate) fn create_static(node: &'a Node, pod: &Pod) -> Result<Self> {
        node.write(&format!("{STATIC_PODS}/{}.json", pod.name()), pod.manifest().to_string())?;
        Ok(Self { node, name: format!("{}-{}", pod.name(), node::NAME) })
    }

    /// Has a ReplicaSet create the pod, and replace it if it goes. This stands for the first one.
    pub(crate) fn create_replicated(node: &'a Node, pod: &Pod) -> Result<Self> {
        node.apply(&pod.replica_set_manifest(1))?;
        Self::await_replica(node, pod.name(), &[])
    }

    /// Waits for a pod with this label `app` that is none of the `known` ones.
    pub(crate) fn await_replica(node: &'a Node, app: &str, known: &[&Self]) -> Result<Self> {
        let name = wait::until(&format!("{app} has a new pod"), || {
            let pods = node.get(&["pods", &format!("--selector=app={app}")])?;
            let mut names =
                pods["items"].as_array().into_iter().flatten().map(|pod| &pod["metadata"]["name"]);
            text(
                names
                    .find(|name| known.iter().all(|known| name.as_str() != Some(&known.name)))
                    .context("it has none")?,
            )
        })?;
        Ok(Self { node, name })
    }

    /// Runs the pod as a Job, and returns when it has succeeded. The finished pod stays.
    pub(crate) fn complete_job(node: &'a Node, pod: &Pod) -> Result<Self> {
        node.apply(&pod.job_manifest())?;
        let selector = format!("--selector=batch.kubernetes.io/job-name={}", pod.name());
        let name = wait::until(&format!("job {} has succeeded", pod.name()), || {
            let pod = &node.get(&["pods", &selector])?["items"][0];
            ensure!(pod["status"]["phase"] == "Succeeded", "its pod is {}", pod["status"]["phase"]);
            text(&pod["metadata"]["name"])
        })?;
        Ok(Self { node, name })
    }

    /// Waits for a container's first command. A refusal is an error, even if a retry would succeed.
    pub(crate) fn started(&self, container: &str) -> Result<Started<'a>> {
        self.await_start(container, |status| match refusal(status) {
            Some(message) => Err(anyhow!("it was refused: {message}").context(Hopeless)),
            None => Ok(()),
        })
    }

    /// Waits for the first command of a container that has been refused so far.
    pub(crate) fn started_on_retry(&self, container: &str) -> Result<Started<'a>> {
        self.await_start(container, |_| Ok(()))
    }

    /// Kills a container, and waits for the first command of the one that replaces it.
    pub(crate) fn restart(&self, container: &str) -> Result<Started<'a>> {
        let old = Container::from_status(self.node, &self.name, &self.status(container)?)?;
        old.signal("KILL")?;
        self.started_after(&old)
    }

    /// Waits for the first command of the container that replaces `old`.
    pub(crate) fn started_after(&self, old: &Container) -> Result<Started<'a>> {
        self.await_start(&old.name, |status| {
            ensure!(!old.is(status), "the old container is still listed");
            Ok(())
        })
    }

    /// Asks for another number of CPUs for `main`, in place.
    pub(crate) fn ask_for(&self, cpus: &str) -> Result<()> {
        let resources = json!({"requests": {"cpu": cpus}, "limits": {"cpu": cpus}});
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}});
        self.node
            .kubectl(&["patch", "pod", &self.name, "--subresource=resize", "--patch", &patch.to_string()])
            .map(drop)
    }

    /// Waits until strict mode's gate refuses to create a container, which may have run or been refused before.
    pub(crate) fn expect_held(&self, container: &str) -> Result<()> {
        wait::until(&format!("the gate holds {}/{container}", self.name), || {
            let status = self.status(container)?;
            ensure!(
                refusal(&status).is_some_and(|why| why.contains("berth-gate")),
                "its state is {}",
                status["state"]
            );
            Ok(())
        })
    }

    /// The pod's events with this reason. They are found by its UID, as `kubectl describe` does.
    pub(crate) fn events(&self, reason: &str) -> Result<Vec<Value>> {
        let selector = format!("--field-selector=involvedObject.uid={},reason={reason}", self.uid()?);
        Ok(self.node.get(&["events", &selector])?["items"].as_array().cloned().unwrap_or_default())
    }

    /// Waits until the runtime refuses to create a container, with all these `phrases` in its message.
    pub(crate) fn expect_refusal(&self, container: &str, phrases: &[&str]) -> Result<()> {
        let message = wait::until(&format!("{}/{container} shows {REFUSED}", self.name), || {
            let status = self.status(container)?;
            match refusal(&status) {
                Some(message) => Ok(message.to_owned()),
                None if has_run(&status) => Err(anyhow!("it has started").context(Hopeless)),
                None => bail!("its state is {}", status["state"]),
            }
        })?;
        for phrase in phrases {
            ensure!(message.contains(phrase), "the refusal of {} lacks {phrase:?}: {message}", self.name);
        }
        Ok(())
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn uid(&self) -> Result<String> {
        text(&self.node.get(&["pod", &self.name])?["metadata"]["uid"])
    }

    /// Returns once the containers have stopped and the pod is gone.
    pub(crate) fn delete(self) -> Result<()> {
        self.node.kubectl(&["delete", "pod", &self.name, "--timeout=2m"]).map(drop)
    }

    /// Deletes every test pod, of whatever kind, and waits until the kubelet has let go of them.
    pub(crate) fn delete_all(node: &Node) -> Result<()> {
        node.ssh(&format!("rm -f {STATIC_PODS}/*"))?;
        node.kubectl(&[
            "delete",
            "jobs,deployments,replicasets,poddisruptionbudgets,pods",
            "--all",
            "--timeout=2m",
        ])?;
        // A mirror pod goes at once, while its containers may still run.
        let kubepods = node.cgroups().kubepods("cpuset");
        wait::until("no Guaranteed pod has a process", || {
            node.ssh(&format!("! grep -s . {kubepods}/*pod[0-9a-f]*/*/{{,container/}}cgroup.procs | grep ."))
        })?;
        Ok(())
    }

    fn await_start(&self, container: &str, accept: impl Fn(&Value) -> Result<()>) -> Result<Started<'a>> {
        wait::until(&format!("{}/{container} has started", self.name), || {
            let status = self.status(container)?;
            accept(&status)?;
            ensure!(has_run(&status), "its state is {}", status["state"]);
            let output = self.node.kubectl(&["logs", &self.name, "--container", container])?;
            Started::new(Container::from_status(self.node, &self.name, &status)?, &output)
        })
    }

    fn status(&self, container: &str) -> Result<Value> {
        let pod = self.node.get(&["pod", &self.name])?;
        let status = statuses(&pod).find(|status| status["name"] == container);
        status.cloned().with_context(|| format!("it has no status yet; the pod's is {}", pod["status"]))
    }
}

/// The statuses of a pod's containers, init containers included.
fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses"];
    lists.into_iter().filter_map(|list| pod["status"][list].as_array()).flatten()
}

fn has_run(status: &Value) -> bool {
    status["state"]["running"].is_object() || status["state"]["terminated"].is_object()
}

fn refusal(status: &Value) -> Option<&str> {
    let waiting = &status["state"]["waiting"];
    waiting["message"].as_str().filter(|_| waiting["reason"] == REFUSED)
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("expected a string, not {value}"))
}

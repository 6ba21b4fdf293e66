//! berth on the node, installed from `deploy/berth.yaml` as it is unless a case does that itself.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::assets;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::wait::{self, Hopeless};
use crate::workload::Container;

pub(crate) const STATE_FILE: &str = "/var/lib/berth/state.json";

pub(crate) const NAMESPACE: &str = "berth-system";
const HTTP_PORT: u16 = 9847;

#[derive(Clone, Copy)]
pub(crate) struct Berth<'a>(pub(crate) &'a Node);

impl<'a> Berth<'a> {
    /// Imports the image, and removes the daemon and the state of any earlier installation.
    pub(crate) fn load(self, image: &Path) -> Result<()> {
        self.kubectl(&["delete", "daemonsets", "--all"])?;
        self.await_gone()?;
        self.0.ssh("rm -rf /var/lib/berth")?;
        self.0.import_image(image)
    }

    /// Sets the YAML fields that the next start will read. With none, the file is empty.
    pub(crate) fn configure(self, fields: &[&str]) -> Result<()> {
        self.0.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}))?;
        self.0.apply(&json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "berth", "namespace": NAMESPACE},
            "data": {"config.yaml": settings_file(fields)},
        }))
    }

    /// Restarts the daemon on these fields. It keeps its pod, which saves a sandbox and a network.
    pub(crate) fn reconfigure(self, fields: &[&str]) -> Result<()> {
        let old = self.container()?;
        self.offer(fields)?;
        old.signal("TERM")?;
        self.await_successor(&old)
    }

    /// Changes the settings of the running daemon, and waits until it has taken them up.
    pub(crate) fn reconfigure_live(self, fields: &[&str]) -> Result<()> {
        self.logs_after("applied new settings", || self.offer(fields)).map(drop)
    }

    /// Puts these fields in the running daemon's settings file.
    pub(crate) fn offer(self, fields: &[&str]) -> Result<()> {
        self.configure(fields)?;
        let wanted = settings_file(fields);
        wait::until("berth's pod has the new settings", || {
            let pod = self.prod_kubelet()?;
            let uid = pod["metadata"]["uid"].as_str().context("berth has no pod")?;
            let file =
                format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~configmap/settings/config.yaml");
            let mounted = self.0.ssh(&format!("! test -e {file} || cat {file}"))?;
            ensure!(mounted == wanted, "it still has {mounted:?}");
            Ok(())
        })
    }

    /// Applies the manifest and waits until the daemon is ready.
    pub(crate) fn start(self) -> Result<()> {
        self.0.kubectl(&["apply", &manifest_argument()])?;
        self.container().map(drop)
    }

    /// Takes the daemon off the node until the next [`Self::start`]. Its DaemonSet stays, so this
    /// is no uninstall, and the shared pool stays too.
    pub(crate) fn stop(self) -> Result<()> {
        let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": "none"}}}}});
        for daemon_set in self.kubectl(&["get", "daemonsets", "--output=name"])?.lines() {
            self.kubectl(&["patch", daemon_set, "--patch", &nowhere.to_string()])?;
        }
        self.await_gone()
    }

    /// Deletes all that the manifest lists, as an operator would.
    pub(crate) fn uninstall(self) -> Result<()> {
        self.0.kubectl(&["delete", &manifest_argument(), "--ignore-not-found", "--timeout=2m"]).map(drop)
    }

    /// Rolls the DaemonSet out to the same image under another name.
    pub(crate) fn upgrade(self) -> Result<()> {
        let (old, pod) = (self.container()?, self.pod()?);
        let image = pod["spec"]["containers"][0]["image"].as_str().context("berth has no pod")?;
        self.0.ssh(&format!("ctr --namespace k8s.io images tag --force {image} {image}-next"))?;
        self.kubectl(&["set", "image", "daemonset/berth", &format!("berth={image}-next")])?;
        self.kubectl(&["rollout", "status", "daemonset/berth", "--timeout=2m"])?;
        self.await_successor(&old)
    }

    /// Runs `work` while the daemon is frozen. The kubelet kills one that stays so for a minute.
    pub(crate) fn frozen<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let daemon = self.container()?;
        daemon.signal("STOP")?;
        let outcome = work();
        let thawed = daemon.signal("CONT");
        outcome.and_then(|value| thawed.map(|()| value))
    }

    /// Freezes the daemon, runs `sabotage`, kills it, and waits until its replacement is ready.
    pub(crate) fn crash(self, sabotage: impl FnOnce() -> Result<()>) -> Result<()> {
        let old = self.container()?;
        old.signal("STOP")?;
        let sabotaged = sabotage();
        old.signal("KILL")?;
        sabotaged?;
        self.await_successor(&old)
    }

    /// The daemon's container, once it is ready. It is Burstable, so its CPUs are the shared pool.
    pub(crate) fn container(self) -> Result<Container<'a>> {
        wait::until("berth is ready", || {
            let pod = self.pod()?;
            let status = &pod["status"]["containerStatuses"][0];
            if status["ready"] == false && status["lastState"]["terminated"]["exitCode"] == 1 {
                return Err(anyhow!("it has exited with an error; see berth.log").context(Hopeless));
            }
            ensure!(status["ready"] == true, "its container's status is {status}");
            Container::from_status(self.0, pod["metadata"]["name"].as_str().unwrap_or("berth"), status)
        })
    }

    /// Waits until the shared pool is exactly these CPUs.
    pub(crate) fn await_pool(self, cpus: &str) -> Result<()> {
        self.container()?.await_on(cpus).context("the shared pool is wrong")
    }

    pub(crate) fn state(self) -> Result<String> {
        self.0.ssh(&format!("cat {STATE_FILE}"))
    }

    pub(crate) fn log(self) -> Result<String> {
        self.kubectl(&["logs", &self.pod_name()?])
    }

    /// Runs `cause`, and returns the line with `phrase` that the daemon then adds to its log.
    pub(crate) fn logs_after(self, phrase: &str, cause: impl FnOnce() -> Result<()>) -> Result<String> {
        let earlier = wait::until("berth's log can be read", || self.log())?.matches(phrase).count();
        cause()?;
        wait::until(&format!("berth logs {phrase:?}"), || {
            let log = self.log()?;
            let line = log.lines().filter(|line| line.contains(phrase)).nth(earlier);
            line.map(str::to_owned)
                .with_context(|| format!("its last line is {:?}", log.lines().last().unwrap_or_default()))
        })
    }

    /// The value of a series that has no labels.
    pub(crate) fn metric(self, name: &str) -> Result<f64> {
        Metrics::scrape(self.0)?.value(name, &[])
    }

    /// The text of one scrape. Only the guest can reach the pod's address.
    pub(crate) fn metrics(self) -> Result<String> {
        let pod = self.pod()?;
        let address = pod["status"]["podIP"].as_str().context("berth's pod has no address")?;
        self.0.ssh(&format!("busybox wget -q -O - http://{address}:{HTTP_PORT}/metrics"))
    }

    /// Runs the `berth` command in the daemon's container.
    pub(crate) fn exec(self, args: &[&str]) -> Result<String> {
        self.kubectl(&[&["exec", &self.pod_name()?, "--", "berth"], args].concat())
    }

    /// The same for a command that prints JSON.
    pub(crate) fn json(self, command: &str) -> Result<Value> {
        let output = self.exec(&[command, "-o", "json"])?;
        serde_json::from_str(&output).with_context(|| format!("cannot parse {output}"))
    }

    /// The same through the runtime, which works while the kubelet is stopped.
    pub(crate) fn exec_without_kubelet(self, command: &str) -> Result<String> {
        let pod = self.pod()?;
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let (_, id) = id.and_then(|id| id.split_once("://")).context("berth has no container")?;
        self.0.ssh(&format!("ctr --namespace k8s.io tasks exec --exec-id e2e-$$ {id} berth {command}"))
    }

    /// Waits until another container than `old` is the daemon, and is ready.
    pub(crate) fn await_successor(self, old: &Container) -> Result<()> {
        wait::until("the kubelet has replaced berth", || {
            let pod = self.prod_kubelet()?;
            ensure!(!old.is(&pod["status"]["containerStatuses"][0]), "the old one is still listed");
            Ok(())
        })?;
        self.container().map(drop)
    }

    pub(crate) fn await_gone(self) -> Result<()> {
        wait::until("berth is gone", || {
            ensure!(self.pod()?.is_null(), "its pod is still there");
            Ok(())
        })
    }

    /// Returns the pod, after changing an annotation. That makes the kubelet refresh its volumes and
    /// restart its container now, where it might otherwise wait a minute.
    pub(crate) fn prod_kubelet(self) -> Result<Value> {
        let pod = self.pod()?;
        let field = |name| pod["metadata"][name].as_str().context("berth has no pod");
        let annotation = format!("e2e.berth.dev/prodded={}", field("resourceVersion")?);
        self.kubectl(&["annotate", "--overwrite", "pod", field("name")?, &annotation])?;
        Ok(pod)
    }

    fn pod_name(self) -> Result<String> {
        self.pod()?["metadata"]["name"].as_str().map(str::to_owned).context("berth has no pod")
    }

    pub(crate) fn pod(self) -> Result<Value> {
        Ok(self.0.get(&["pods", "--namespace", NAMESPACE, "--selector=app.kubernetes.io/name=berth"])?["items"][0].clone())
    }

    pub(crate) fn kubectl(self, args: &[&str]) -> Result<String> {
        self.0.kubectl(&[&["--namespace", NAMESPACE], args].concat())
    }
}

fn manifest_argument() -> String {
    format!("--filename={}", assets::source("deploy/berth.yaml").display())
}

fn settings_file(fields: &[&str]) -> String {
    let header = "apiVersion: berth.dev/v1alpha1\nkind: BerthConfiguration";
    if fields.is_empty() { String::new() } else { format!("{header}\n{}\n", fields.join("\n")) }
}

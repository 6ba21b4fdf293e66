//! Test pods, described by their containers' CPU requests.

use serde_json::{Value, json};

const IMAGE: &str = "localhost/workload:1";
const MEMORY: &str = "32Mi";

/// A pod whose containers each run `workload/probe` first. CPU amounts are quantities, such as `500m`.
pub(crate) struct Pod {
    name: &'static str,
    guaranteed: bool,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

struct Container {
    name: &'static str,
    cpu: &'static str,
}

impl Pod {
    /// A Guaranteed pod whose first container is called `main`.
    pub(crate) fn guaranteed(name: &'static str, cpu: &'static str) -> Self {
        Self { name, guaranteed: true, init_containers: Vec::new(), containers: Vec::new() }.and("main", cpu)
    }

    /// The same with no memory limit, which makes it Burstable.
    pub(crate) fn burstable(name: &'static str, cpu: &'static str) -> Self {
        Self { guaranteed: false, ..Self::guaranteed(name, cpu) }
    }

    /// Adds an app container.
    pub(crate) fn and(mut self, name: &'static str, cpu: &'static str) -> Self {
        self.containers.push(Container { name, cpu });
        self
    }

    /// Adds an init container, which ends after its probe.
    pub(crate) fn init(mut self, name: &'static str, cpu: &'static str) -> Self {
        self.init_containers.push(Container { name, cpu });
        self
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// The pod, with app containers that stay until it is deleted.
    pub(crate) fn manifest(&self) -> Value {
        let spec = self.spec(&["probe", "idle"], "Always");
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name}, "spec": spec})
    }

    /// A Job that runs the pod once, with app containers that end after their probes.
    pub(crate) fn job_manifest(&self) -> Value {
        let spec = json!({"backoffLimit": 0, "template": {"spec": self.spec(&["probe"], "Never")}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}, "spec": spec})
    }

    fn spec(&self, command: &[&str], restart_policy: &str) -> Value {
        json!({
            "initContainers": self.container_specs(&self.init_containers, &["probe"]),
            "containers": self.container_specs(&self.containers, command),
            "volumes": [{"name": "cgroup", "hostPath": {"path": "/sys/fs/cgroup"}}],
            "restartPolicy": restart_policy,
            // With 0 the API server would forget a deleted pod before its containers had stopped.
            "terminationGracePeriodSeconds": 1,
            // A network namespace and a token each cost seconds under emulation.
            "hostNetwork": true,
            "dnsPolicy": "Default",
            "automountServiceAccountToken": false,
        })
    }

    fn container_specs(&self, containers: &[Container], command: &[&str]) -> Value {
        let spec = |&Container { name, cpu }| {
            // Requests default to the limits.
            let limits =
                if self.guaranteed { json!({"cpu": cpu, "memory": MEMORY}) } else { json!({"cpu": cpu}) };
            json!({
                "name": name,
                "image": IMAGE,
                "imagePullPolicy": "Never",
                "command": command,
                "resources": {"limits": limits},
                "volumeMounts": [{"name": "cgroup", "mountPath": "/host/cgroup", "readOnly": true}],
            })
        };
        containers.iter().map(spec).collect()
    }
}

//! Test pods, described by their containers' CPU limits and devices.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// Where a pod that asks for devices finds the host's `/dev`.
pub(crate) const HOST_DEV: &str = "/host/dev";

/// Where each start of a recorded pod adds a line to a file of the pod's name, on the node and in the pod alike.
pub(crate) const STARTS: &str = "/var/tmp/starts";

const IMAGE: &str = "localhost/workload:1";
const HUGEPAGES_MOUNT: &str = "/hugepages";

/// A pod whose containers each run `workload/probe` first. Amounts are quantities, such as `500m`.
pub(crate) struct Pod {
    name: &'static str,
    labels: BTreeMap<&'static str, &'static str>,
    annotations: BTreeMap<&'static str, &'static str>,
    grace_seconds: u32,
    probes: bool,
    is_recorded: bool,
    is_node_critical: bool,
    /// The CPU and memory limits of the pod as a whole.
    overall: Option<(&'static str, &'static str)>,
    containers: Vec<Container>,
    /// The entries of `spec.resourceClaims`.
    claims: Vec<Value>,
    config_map: Option<&'static str>,
    // The rest applies to each container alike.
    cpu_request: Option<&'static str>,
    memory: Option<&'static str>,
    hugepages: Option<u32>,
    variables: Vec<(&'static str, String)>,
    prologue: Option<&'static str>,
}

struct Container {
    name: &'static str,
    role: Role,
    cpu: Option<&'static str>,
    devices: Vec<(&'static str, usize)>,
    /// The entries of its `resources.claims`.
    claims: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Init,
    Sidecar,
    App,
}

impl Pod {
    /// A pod with one container, called `main`, that asks for nothing.
    pub(crate) fn best_effort(name: &'static str) -> Self {
        let containers = vec![Container {
            name: "main",
            role: Role::App,
            cpu: None,
            devices: Vec::new(),
            claims: Vec::new(),
        }];
        Self {
            name,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            // With 0 the API server would forget a deleted pod before its containers had stopped.
            grace_seconds: 1,
            probes: true,
            is_recorded: false,
            is_node_critical: false,
            overall: None,
            containers,
            claims: Vec::new(),
            config_map: None,
            cpu_request: None,
            memory: None,
            hugepages: None,
            variables: Vec::new(),
            prologue: None,
        }
    }

    /// The same with a CPU limit, which makes it Burstable.
    pub(crate) fn burstable(name: &'static str, cpu: &'static str) -> Self {
        Self { containers: Vec::new(), ..Self::best_effort(name) }.and("main", cpu)
    }

    /// The same with a memory limit too, which makes it Guaranteed.
    pub(crate) fn guaranteed(name: &'static str, cpu: &'static str) -> Self {
        Self::burstable(name, cpu).memory_each("32Mi")
    }

    /// Adds an app container.
    pub(crate) fn and(self, name: &'static str, cpu: &'static str) -> Self {
        self.with(Role::App, name, cpu)
    }

    /// Adds an init container, which ends after its probe.
    pub(crate) fn init(self, name: &'static str, cpu: &'static str) -> Self {
        self.with(Role::Init, name, cpu)
    }

    /// Adds an init container that keeps running beside the app containers.
    pub(crate) fn sidecar(self, name: &'static str, cpu: &'static str) -> Self {
        self.with(Role::Sidecar, name, cpu)
    }

    /// The container that was added last asks for this many of an extended resource.
    pub(crate) fn holding(mut self, resource: &'static str, count: usize) -> Self {
        if let Some(container) = self.containers.last_mut() {
            container.devices.push((resource, count));
        }
        self
    }

    /// The pod has the ResourceClaim of this name.
    pub(crate) fn claiming(mut self, claim: &str) -> Self {
        self.claims.push(json!({"name": claim, "resourceClaimName": claim}));
        self
    }

    /// The pod has a claim of its own, made from this template.
    pub(crate) fn claiming_by_template(mut self, template: &str) -> Self {
        self.claims.push(json!({"name": template, "resourceClaimTemplateName": template}));
        self
    }

    /// The container that was added last uses one of the pod's claims, or one request of it.
    pub(crate) fn using(mut self, claim: &str, request: Option<&str>) -> Self {
        if let Some(container) = self.containers.last_mut() {
            container.claims.push(json!({"name": claim, "request": request}));
        }
        self
    }

    /// The pod does not start until this ConfigMap exists.
    pub(crate) fn mounting(self, config_map: &'static str) -> Self {
        Self { config_map: Some(config_map), ..self }
    }

    /// Sets a CPU request below the limit.
    pub(crate) fn requesting_each(self, cpu: &'static str) -> Self {
        Self { cpu_request: Some(cpu), ..self }
    }

    pub(crate) fn memory_each(self, memory: &'static str) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// Each container asks for this many 2 MiB pages, and takes them from the kernel after its probe.
    pub(crate) fn hugepages_each(self, pages: u32) -> Self {
        Self { hugepages: Some(pages), ..self }
    }

    /// Sets pod-level resources, with requests equal to the limits.
    pub(crate) fn overall(self, cpu: &'static str, memory: &'static str) -> Self {
        Self { overall: Some((cpu, memory)), ..self }
    }

    /// Sets an environment variable.
    pub(crate) fn variable_each(mut self, name: &'static str, value: String) -> Self {
        self.variables.push((name, value));
        self
    }

    /// Each container runs this shell script before all else.
    pub(crate) fn prologue_each(self, script: &'static str) -> Self {
        Self { prologue: Some(script), ..self }
    }

    /// Only a bare pod gets the label.
    pub(crate) fn labelled(mut self, key: &'static str, value: &'static str) -> Self {
        self.labels.insert(key, value);
        self
    }

    pub(crate) fn annotated(mut self, key: &'static str, value: &'static str) -> Self {
        self.annotations.insert(key, value);
        self
    }

    /// How long its containers may outlive a deletion. They end at once unless they are stopped.
    pub(crate) fn grace_seconds(self, grace_seconds: u32) -> Self {
        Self { grace_seconds, ..self }
    }

    /// Its containers only idle, which saves each a look at every cgroup.
    pub(crate) fn without_probes(self) -> Self {
        Self { probes: false, ..self }
    }

    /// Every start leaves its CPUs in [`STARTS`]. The kubelet keeps the logs of only the last two.
    pub(crate) fn recorded(self) -> Self {
        Self { is_recorded: true, ..self }
    }

    pub(crate) fn node_critical(self) -> Self {
        Self { is_node_critical: true, ..self }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// The pod, with app containers that stay until it is deleted.
    pub(crate) fn manifest(&self) -> Value {
        let metadata = json!({"name": self.name, "labels": self.labels, "annotations": self.annotations});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec(true)})
    }

    /// A ReplicaSet of such pods, whose label `app` has this one's name.
    pub(crate) fn replica_set_manifest(&self, replicas: u64) -> Value {
        let labels = json!({"app": self.name});
        let metadata = json!({"labels": labels, "annotations": self.annotations});
        let template = json!({"metadata": metadata, "spec": self.spec(true)});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": self.name}, "spec": spec})
    }

    /// A Deployment of one such pod.
    pub(crate) fn deployment_manifest(&self) -> Value {
        let mut manifest = self.replica_set_manifest(1);
        manifest["kind"] = "Deployment".into();
        manifest
    }

    /// A Job that runs the pod once, with app containers that end after their probes.
    pub(crate) fn job_manifest(&self) -> Value {
        let template = json!({"metadata": {"annotations": self.annotations}, "spec": self.spec(false)});
        let spec = json!({"backoffLimit": 0, "template": template});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}, "spec": spec})
    }

    fn with(mut self, role: Role, name: &'static str, cpu: &'static str) -> Self {
        self.containers.push(Container {
            name,
            role,
            cpu: Some(cpu),
            devices: Vec::new(),
            claims: Vec::new(),
        });
        self
    }

    fn has_devices(&self) -> bool {
        self.containers.iter().any(|container| !container.devices.is_empty())
    }

    fn spec(&self, apps_stay: bool) -> Value {
        let (mut init_containers, mut containers) = (Vec::new(), Vec::new());
        for container in &self.containers {
            match container.role {
                Role::Init => init_containers.push(self.container_spec(container, false)),
                Role::Sidecar => init_containers.push(self.container_spec(container, true)),
                Role::App => containers.push(self.container_spec(container, apps_stay)),
            }
        }
        let mut volumes = vec![json!({"name": "cgroup", "hostPath": {"path": "/sys/fs/cgroup"}})];
        if self.hugepages.is_some() {
            volumes.push(json!({"name": "hugepages", "emptyDir": {"medium": "HugePages"}}));
        }
        if self.has_devices() {
            volumes.push(json!({"name": "dev", "hostPath": {"path": "/dev"}}));
        }
        if self.is_recorded {
            volumes
                .push(json!({"name": "starts", "hostPath": {"path": STARTS, "type": "DirectoryOrCreate"}}));
        }
        volumes.extend(self.config_map.map(|name| json!({"name": "config", "configMap": {"name": name}})));
        let mut spec = json!({
            "initContainers": init_containers,
            "containers": containers,
            "volumes": volumes,
            "restartPolicy": if apps_stay { "Always" } else { "Never" },
            "terminationGracePeriodSeconds": self.grace_seconds,
            // A network namespace and a token each cost seconds under emulation.
            "hostNetwork": true,
            "dnsPolicy": "Default",
            "automountServiceAccountToken": false,
        });
        if !self.claims.is_empty() {
            spec["resourceClaims"] = self.claims.clone().into();
        }
        if self.is_node_critical {
            spec["priorityClassName"] = "system-node-critical".into();
        }
        if let Some((cpu, memory)) = self.overall {
            let amounts = json!({"cpu": cpu, "memory": memory});
            spec["resources"] = json!({"requests": amounts, "limits": amounts});
        }
        spec
    }

    fn container_spec(&self, container: &Container, stays: bool) -> Value {
        let mut command = Vec::from_iter(self.probes.then(|| "probe".to_owned()));
        let mut mounts = vec![json!({"name": "cgroup", "mountPath": "/host/cgroup", "readOnly": true})];
        let record = self
            .is_recorded
            .then(|| format!("grep Cpus_allowed_list /proc/self/status >>{STARTS}/{}", self.name));
        for script in record.as_deref().into_iter().chain(self.prologue) {
            command.splice(..0, ["sh", "-c", &format!("{script}; exec \"$@\""), "sh"].map(str::to_owned));
        }
        mounts.extend(record.map(|_| json!({"name": "starts", "mountPath": STARTS})));
        if let Some(pages) = self.hugepages {
            let file = format!("{HUGEPAGES_MOUNT}/{}", container.name);
            command.extend(["take-hugepages".to_owned(), pages.to_string(), file]);
            mounts.push(json!({"name": "hugepages", "mountPath": HUGEPAGES_MOUNT}));
        }
        if self.has_devices() {
            mounts.push(json!({"name": "dev", "mountPath": HOST_DEV}));
        }
        mounts.extend(self.config_map.map(|_| json!({"name": "config", "mountPath": "/config"})));
        if stays {
            command.push("idle".to_owned());
        }
        let variables = self.variables.iter().map(|(name, value)| json!({"name": name, "value": value}));
        let mut spec = json!({
            "name": container.name,
            "image": IMAGE,
            "imagePullPolicy": "Never",
            "command": command,
            "env": variables.collect::<Value>(),
            "resources": self.resources(container),
            "volumeMounts": mounts,
        });
        if container.role == Role::Sidecar {
            spec["restartPolicy"] = "Always".into();
        }
        spec
    }

    /// A request that is left out defaults to its limit.
    fn resources(&self, container: &Container) -> Value {
        let hugepages = self.hugepages.map(|pages| format!("{}Mi", pages * 2));
        let amounts = [
            ("limits", "cpu", container.cpu),
            ("limits", "memory", self.memory),
            ("limits", "hugepages-2Mi", hugepages.as_deref()),
            ("requests", "cpu", self.cpu_request),
        ];
        let mut resources = json!({});
        for (list, resource, amount) in amounts {
            if let Some(amount) = amount {
                resources[list][resource] = amount.into();
            }
        }
        for &(resource, count) in &container.devices {
            resources["limits"][resource] = count.to_string().into();
        }
        if !container.claims.is_empty() {
            resources["claims"] = container.claims.clone().into();
        }
        resources
    }
}

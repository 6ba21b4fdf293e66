//! Pods of one container, as the API server and the runtime show them.

use berth_nri::{Container, Pod, Resources};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Guaranteed, with two CPUs of its own.
    Exclusive,
    /// Guaranteed, with half a CPU of the shared pool.
    Fractional,
    Burstable,
    BestEffort,
}

impl Class {
    /// Of every 25 residents 5 are exclusive, until those hold 200 CPUs; 2 are fractional and 2 BestEffort.
    pub(crate) fn of_resident(number: usize) -> Self {
        match number % 25 {
            0..5 if number < 500 => Self::Exclusive,
            5..7 => Self::Fractional,
            7..9 => Self::BestEffort,
            _ => Self::Burstable,
        }
    }
}

pub(crate) struct Workload {
    pub(crate) class: Class,
    pub(crate) pod: Pod,
    pub(crate) container: Container,
}

impl Workload {
    pub(crate) fn new(number: usize, class: Class) -> Self {
        let (qos, shares, quota, memory_limit) = match class {
            Class::Exclusive => ("", 2048, Some(200_000), Some(256 << 20)),
            Class::Fractional => ("", 512, Some(50_000), Some(256 << 20)),
            Class::Burstable => ("/burstable", 102, None, None),
            Class::BestEffort => ("/besteffort", 2, None, None),
        };
        let resources = Resources {
            cpu_shares: Some(shares),
            cpu_quota: quota,
            cpu_period: Some(100_000),
            memory_limit,
            ..Resources::default()
        };
        let (uid, id) = (format!("{number:08x}-5c1e-4d0b-9a57-3f6d2b8c7e41"), format!("{number:c<64}"));
        let pod = Pod {
            id: format!("{number:a<64}"),
            namespace: "default".into(),
            name: format!("worker-7d9f8c6b5-{number:05}"),
            annotations: [("kubernetes.io/config.source".into(), "api".into())].into(),
            cgroup_parent: format!("/kubepods{qos}/pod{uid}"),
            resources: resources.clone(),
            uid,
        };
        let container = Container {
            cgroups_path: format!("{}/{id}", pod.cgroup_parent),
            id,
            pod_id: pod.id.clone(),
            name: "app".into(),
            resources,
            ..Container::default()
        };
        Self { class, pod, container }
    }

    /// About 3 kB of JSON, of which the environment stands in for all that berth skips.
    pub(crate) fn manifest(&self) -> String {
        let resources = match self.class {
            Class::Exclusive => guaranteed("2"),
            Class::Fractional => guaranteed("500m"),
            Class::Burstable => json!({"requests": {"cpu": "100m", "memory": "128Mi"}}),
            Class::BestEffort => json!({}),
        };
        let env: Vec<_> = environment().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let manifest = json!({
            "metadata": {
                "uid": self.pod.uid,
                "namespace": self.pod.namespace,
                "name": self.pod.name,
                "resourceVersion": "1",
                "ownerReferences": [{"kind": "ReplicaSet", "name": "worker-7d9f8c6b5", "controller": true}],
            },
            "spec": {"containers": [{"name": self.container.name, "env": env, "resources": resources}]},
            "status": {"phase": "Running"},
        });
        manifest.to_string()
    }
}

pub(crate) fn environment() -> impl Iterator<Item = (String, String)> {
    (0..20).map(|number| (format!("SETTING_{number}"), "x".repeat(100)))
}

fn guaranteed(cpu: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": "256Mi"});
    json!({"requests": amounts, "limits": amounts})
}

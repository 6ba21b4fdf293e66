//! From a pod's `spec` to a [`PodSpec`].
//!
//! The API server's defaulting is repeated here, so a manifest from a file gives the same answer as the
//! stored pod would.

use std::collections::BTreeMap;

use berth_model::{
    ContainerSpec, MemoryKind, MilliCpu, PodClaim, PodName, PodSpec, PodUid, Qos, Quantity, ResourceName,
    Role,
};
use serde::Deserialize;

use super::claims::{self, Alias, Extended, Use};
use crate::filter::Keep;

/// The fields of a pod's `spec` that bear on placement. All others are skipped unread.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a pod's spec")]
pub(crate) struct Spec {
    containers: Vec<Container>,
    init_containers: Option<Vec<Container>>,
    resources: Option<Resources>,
    priority: Option<i32>,
    priority_class_name: Option<String>,
    resource_claims: Option<Vec<Alias>>,
    /// In a user's file, the first field that looks like an amount and stands where none is read.
    #[serde(skip)]
    pub(super) misplaced: Option<String>,
}

impl Spec {
    /// What the watch keeps of a spec. A field of [`Spec`] or [`Container`] that is not named here reads as absent.
    pub(crate) const FIELDS: Keep = Keep::Fields(&[
        ("containers", Container::FIELDS),
        ("initContainers", Container::FIELDS),
        ("resources", Keep::All),
        ("priority", Keep::All),
        ("priorityClassName", Keep::All),
        ("resourceClaims", Keep::All),
        ("nodeName", Keep::All),
    ]);

    pub(crate) fn to_pod(&self, uid: PodUid, name: PodName) -> PodSpec {
        let pod_level = self.resources.as_ref().filter(|resources| resources.names().any(is_pod_level));
        let qos = match pod_level {
            Some(resources) => qos(COMPUTE.map(|name| self.pod_bounds(resources, name))),
            None => {
                qos(self.in_order().flat_map(|(container, _)| COMPUTE.map(|name| container.bounds(name))))
            }
        };
        PodSpec {
            uid,
            name,
            qos,
            containers: self.in_order().map(|(container, role)| container.to_spec(role)).collect(),
            pod_level_resources: pod_level.is_some(),
            node_critical: self.priority.is_some_and(|priority| priority >= NODE_CRITICAL_PRIORITY)
                || self.priority_class_name.as_deref() == Some("system-node-critical"),
        }
    }

    /// The pod's claims, given those that its status says were `generated` from templates and for `extended` resources.
    pub(crate) fn claims(&self, generated: &[Alias], extended: Option<Extended>) -> Vec<PodClaim> {
        let uses = self.in_order().flat_map(|(container, _)| {
            let uses = container.resources.iter().filter_map(|resources| resources.claims.as_ref()).flatten();
            uses.map(|used| (container.name.as_str(), used))
        });
        claims::collect(self.resource_claims.iter().flatten().chain(generated), uses, extended)
    }

    /// What keeps a pod that asks for whole CPUs from being pinned.
    pub(super) fn why_not_pinned(&self) -> Option<String> {
        let is_whole = |cpu: u64| MilliCpu(cpu).whole().is_some();
        let own = self.resources.as_ref().filter(|resources| resources.names().any(is_pod_level));
        let requests = self.in_order().filter_map(|(container, _)| container.request(CPU));
        requests.chain(own.map(|own| self.pod_bounds(own, CPU).request)).any(is_whole).then_some(())?;
        if own.is_some() {
            return Some("it sets spec.resources".into());
        }
        self.in_order().find_map(|(container, role)| {
            let flaw = COMPUTE.into_iter().find_map(|name| match container.bounds(name) {
                Bounds { limit: 0, .. } => Some(format!("has no {name} limit")),
                Bounds { request, limit } => {
                    (request != limit).then(|| format!("requests less {name} than its limit"))
                }
            })?;
            let kind = if role == Role::App { "container" } else { "init container" };
            Some(format!("Burstable, since {kind} {} {flaw}", container.name.escape_debug()))
        })
    }

    fn in_order(&self) -> impl Iterator<Item = (&Container, Role)> {
        let init = self.init_containers.iter().flatten().map(|container| {
            let restarts = container.restart_policy.as_deref() == Some("Always");
            (container, if restarts { Role::Sidecar } else { Role::Init })
        });
        init.chain(self.containers.iter().map(|container| (container, Role::App)))
    }

    /// A pod's own request defaults to what its containers ask for, and only then to its limit.
    fn pod_bounds(&self, resources: &Resources, name: &str) -> Bounds {
        let limit = resources.limit(name);
        let request = resources.stated_request(name).or_else(|| self.peak_request(name)).or(limit);
        Bounds { request: request.unwrap_or(0), limit: limit.unwrap_or(0) }
    }

    /// The most that the containers ask for at any one time, if any of them names the resource.
    fn peak_request(&self, name: &str) -> Option<u64> {
        let (mut long_running, mut peak) = (0u64, None);
        for (container, role) in self.in_order() {
            let Some(request) = container.request(name) else { continue };
            let running = long_running.saturating_add(request);
            peak = peak.max(Some(running));
            if role != Role::Init {
                long_running = running;
            }
        }
        peak
    }
}

const CPU: &str = "cpu";

/// The resources that decide a pod's class.
const COMPUTE: [&str; 2] = [CPU, "memory"];

const NODE_CRITICAL_PRIORITY: i32 = 2_000_001_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a container with a name")]
struct Container {
    name: String,
    resources: Option<Resources>,
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "limits and requests")]
pub(super) struct Resources {
    requests: Option<Amounts>,
    limits: Option<Amounts>,
    claims: Option<Vec<Use>>,
}

type Amounts = BTreeMap<String, Quantity>;

/// A resource's request and limit. For a pod's class, zero and unset are the same.
struct Bounds {
    request: u64,
    limit: u64,
}

impl Container {
    const FIELDS: Keep =
        Keep::Fields(&[("name", Keep::All), ("resources", Keep::All), ("restartPolicy", Keep::All)]);

    fn to_spec(&self, role: Role) -> ContainerSpec {
        let names = self.resources.iter().flat_map(Resources::names);
        let memory = names.filter_map(|name| Some((name.parse::<MemoryKind>().ok()?, self.request(name)?)));
        ContainerSpec {
            name: self.name.as_str().into(),
            role,
            cpu: MilliCpu(self.request(CPU).unwrap_or(0)),
            memory: memory.filter(|&(_, bytes)| bytes > 0).collect(),
            devices: self.resources.iter().flat_map(Resources::devices).collect(),
        }
    }

    fn bounds(&self, name: &str) -> Bounds {
        let limit = self.resources.as_ref().and_then(|resources| resources.limit(name));
        Bounds { request: self.request(name).unwrap_or(0), limit: limit.unwrap_or(0) }
    }

    fn request(&self, name: &str) -> Option<u64> {
        let resources = self.resources.as_ref()?;
        resources.stated_request(name).or_else(|| resources.limit(name))
    }
}

impl Resources {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.requests.iter().chain(&self.limits).flat_map(Amounts::keys).map(String::as_str)
    }

    fn devices(&self) -> impl Iterator<Item = (ResourceName, usize)> {
        self.names().filter(|name| is_extended(name)).filter_map(|name| {
            let count = self.limit(name).or_else(|| self.stated_request(name)).filter(|&count| count > 0)?;
            Some((name.into(), count.try_into().unwrap_or(usize::MAX)))
        })
    }

    pub(super) fn stated_request(&self, name: &str) -> Option<u64> {
        amount(self.requests.as_ref()?, name)
    }

    pub(super) fn limit(&self, name: &str) -> Option<u64> {
        amount(self.limits.as_ref()?, name)
    }
}

/// Whether a resource has a domain other than Kubernetes' own, as those of device plugins do.
pub(super) fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

/// Thousandths of a CPU, or whole units of anything else.
fn amount(amounts: &Amounts, name: &str) -> Option<u64> {
    amounts.get(name).map(|quantity| if name == CPU { quantity.milli() } else { quantity.units() })
}

fn is_pod_level(name: &str) -> bool {
    name == CPU || name.parse::<MemoryKind>().is_ok()
}

fn qos(bounds: impl IntoIterator<Item = Bounds>) -> Qos {
    let (mut any, mut guaranteed) = (false, true);
    for Bounds { request, limit } in bounds {
        any |= request > 0 || limit > 0;
        guaranteed &= limit > 0 && request == limit;
    }
    match (any, guaranteed) {
        (false, _) => Qos::BestEffort,
        (true, false) => Qos::Burstable,
        (true, true) => Qos::Guaranteed,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(spec: Value) -> PodSpec {
        let name = PodName { namespace: "default".into(), name: "web".into() };
        serde_json::from_value::<Spec>(spec).unwrap().to_pod("uid".into(), name)
    }

    fn container(requests: Value, limits: Value) -> Value {
        json!({"name": "app", "resources": {"requests": requests, "limits": limits}})
    }

    fn full() -> Value {
        json!({"cpu": "2", "memory": "1Gi"})
    }

    #[test]
    fn requests_default_to_limits() {
        let limits =
            json!({"cpu": 2, "memory": "1Gi", "hugepages-2Mi": "4Mi", "hugepages-1Gi": "0", "a.io/gpu": 1});
        let pod = pod(json!({"containers": [container(json!({"memory": "1Mi"}), limits)]}));
        assert_eq!(pod.containers[0].cpu, MilliCpu(2000));
        let memory = [(MemoryKind::Ordinary, 1 << 20), (MemoryKind::Hugepages(2 << 20), 4 << 20)];
        assert_eq!(pod.containers[0].memory, memory.into());
    }

    #[test]
    fn devices_are_the_extended_resources_that_are_not_zero() {
        let requests = json!({"a.io/gpu": 1, "a.io/nic": "3", "ephemeral-storage": "1Gi"});
        let limits = json!({"a.io/gpu": 2, "a.io/fpga": 0, "kubernetes.io/x": 1, "node.kubernetes.io/y": 1});
        let pod = pod(json!({"containers": [container(requests, limits)]}));
        assert_eq!(pod.containers[0].devices, [("a.io/gpu".into(), 2), ("a.io/nic".into(), 3)].into());
    }

    #[test]
    fn the_class_follows_cpu_and_memory_alone() {
        for (requests, limits, qos) in [
            (Value::Null, full(), Qos::Guaranteed),
            (json!({"cpu": "2000m", "memory": "1024Mi"}), full(), Qos::Guaranteed),
            (json!({"cpu": "1"}), full(), Qos::Burstable),
            (json!({"cpu": "0"}), full(), Qos::Burstable),
            (full(), Value::Null, Qos::Burstable),
            (Value::Null, json!({"cpu": "2"}), Qos::Burstable),
            (Value::Null, json!({"cpu": "0", "memory": "0"}), Qos::BestEffort),
            (Value::Null, json!({"a.io/gpu": "1"}), Qos::BestEffort),
        ] {
            let spec = json!({"containers": [container(requests, limits)]});
            assert_eq!(pod(spec.clone()).qos, qos, "{spec}");
        }
    }

    #[test]
    fn an_init_container_without_limits_makes_the_pod_burstable() {
        let spec = json!({"initContainers": [{"name": "init"}], "containers": [container(full(), full())]});
        assert_eq!(pod(spec).qos, Qos::Burstable);
    }

    #[test]
    fn init_containers_and_sidecars_come_first_in_their_order() {
        let init = json!([{"name": "proxy", "restartPolicy": "Always"}, {"name": "setup"}]);
        let pod =
            pod(json!({"containers": [{"name": "app", "restartPolicy": "Always"}], "initContainers": init}));
        let found: Vec<_> = pod.containers.iter().map(|one| (one.name.as_str(), one.role)).collect();
        assert_eq!(found, [("proxy", Role::Sidecar), ("setup", Role::Init), ("app", Role::App)]);
    }

    #[test]
    fn pod_level_resources_decide_the_class() {
        let asking = |cpu| container(json!({"cpu": cpu}), Value::Null);
        for (init, containers, qos) in [
            (json!([]), json!([{"name": "app"}]), Qos::Guaranteed),
            (json!([]), json!([asking("1")]), Qos::Burstable),
            (json!([]), json!([asking("1"), asking("1")]), Qos::Guaranteed),
            (json!([asking("2")]), json!([asking("1")]), Qos::Guaranteed),
        ] {
            let pod = pod(
                json!({"resources": {"limits": full()}, "initContainers": init, "containers": containers}),
            );
            assert_eq!((pod.qos, pod.pod_level_resources), (qos, true), "{init} {containers}");
        }
    }

    #[test]
    fn empty_pod_level_resources_do_not_count() {
        let pod = pod(json!({"resources": {}, "containers": [container(full(), full())]}));
        assert_eq!((pod.qos, pod.pod_level_resources), (Qos::Guaranteed, false));
    }

    #[test]
    fn a_pod_is_node_critical_by_priority_or_by_class_name() {
        assert!(pod(json!({"containers": [], "priority": 2_000_001_000})).node_critical);
        assert!(pod(json!({"containers": [], "priorityClassName": "system-node-critical"})).node_critical);
        assert!(!pod(json!({"containers": [], "priority": 2_000_000_000})).node_critical);
    }
}

//! The runtime's direction: plain types to requests, and the plugin's answers to plain types.

use prost::Message;
use prost::encoding::message::encode as append_field;

use super::{EventForm, Options};
use crate::proto::{self, EVENTS, Event};
use crate::{Adjustment, Container, ContainerState, Created, Pod, Resources, Update};

/// The part of a container that the plugin skips.
#[derive(Message)]
struct Environment {
    #[prost(string, repeated, tag = "8")]
    env: Vec<String>,
}

/// The method and the payload that carry an event.
pub(super) fn encode_event(
    event: Event,
    request: proto::EventRequest,
    options: &Options,
) -> (&'static str, Vec<u8>) {
    let has_container = request.container.is_some();
    let dedicated = options.form == EventForm::Dedicated
        || matches!(event, Event::CreateContainer | Event::UpdateContainer | Event::StopContainer);
    let (method, mut payload, container_field) = match EVENTS.iter().find(|(known, _)| *known == event) {
        Some(&(_, method)) if dedicated => (method, request.encode_to_vec(), 2),
        _ => {
            let change = proto::StateChangeEvent {
                event: event.into(),
                pod: request.pod,
                container: request.container,
            };
            ("StateChange", change.encode_to_vec(), 3)
        }
    };
    if has_container && !options.env.is_empty() {
        // Protobuf merges a message field that occurs twice.
        append_field(container_field, &Environment { env: options.env.clone() }, &mut payload);
    }
    (method, payload)
}

impl From<&Pod> for proto::PodSandbox {
    fn from(pod: &Pod) -> Self {
        let linux = proto::LinuxPodSandbox {
            pod_resources: Some((&pod.resources).into()),
            cgroup_parent: pod.cgroup_parent.clone(),
        };
        Self {
            id: pod.id.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            labels: Default::default(),
            annotations: pod.annotations.clone(),
            linux: Some(linux),
        }
    }
}

impl From<&Container> for proto::Container {
    fn from(container: &Container) -> Self {
        let state = match container.state {
            ContainerState::Unknown => proto::ContainerState::Unknown,
            ContainerState::Created => proto::ContainerState::Created,
            ContainerState::Paused => proto::ContainerState::Paused,
            ContainerState::Running => proto::ContainerState::Running,
            ContainerState::Stopped => proto::ContainerState::Stopped,
        };
        let linux = proto::LinuxContainer {
            resources: Some((&container.resources).into()),
            cgroups_path: container.cgroups_path.clone(),
        };
        Self {
            id: container.id.clone(),
            pod_sandbox_id: container.pod_id.clone(),
            name: container.name.clone(),
            state: state.into(),
            linux: Some(linux),
        }
    }
}

impl From<&Resources> for proto::LinuxResources {
    /// What is not set goes out as a zero, as it does from containerd.
    fn from(resources: &Resources) -> Self {
        let unsigned = |number: Option<u64>| Some(proto::OptionalUint64 { value: number.unwrap_or(0) });
        let signed = |number: Option<i64>| Some(proto::OptionalInt64 { value: number.unwrap_or(0) });
        let cpu = proto::LinuxCpu {
            shares: unsigned(resources.cpu_shares),
            quota: signed(resources.cpu_quota),
            period: unsigned(resources.cpu_period),
            cpus: resources.cpus.clone(),
            mems: resources.mems.clone(),
        };
        let hugepages = resources.hugepages.iter().cloned();
        Self {
            memory: Some(proto::LinuxMemory { limit: signed(resources.memory_limit) }),
            cpu: Some(cpu),
            hugepage_limits: hugepages
                .map(|(page_size, limit)| proto::HugepageLimit { page_size, limit })
                .collect(),
        }
    }
}

impl From<proto::CreateContainerResponse> for Created {
    fn from(response: proto::CreateContainerResponse) -> Self {
        let resources = response.adjust.and_then(|adjust| adjust.linux?.resources);
        Self { adjust: adjustment(resources), updates: updates(response.update) }
    }
}

pub(super) fn updates(updates: Vec<proto::ContainerUpdate>) -> Vec<Update> {
    let plain = |update: proto::ContainerUpdate| Update {
        container_id: update.container_id,
        adjust: adjustment(update.linux.and_then(|linux| linux.resources)),
    };
    updates.into_iter().map(plain).collect()
}

fn adjustment(resources: Option<proto::LinuxResources>) -> Adjustment {
    let Resources { cpus, mems, cpu_quota, .. } = resources.unwrap_or_default().into();
    let stated = |list: String| (!list.is_empty()).then_some(list);
    Adjustment { cpus: stated(cpus), mems: stated(mems), cpu_quota }
}

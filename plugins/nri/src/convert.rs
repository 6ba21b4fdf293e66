//! From the runtime's messages to plain types, and from plain answers to messages.

use std::collections::BTreeMap;

use prost::Message;

use crate::gatekeeper::MARK;
use crate::{Additions, Adjustment, Container, ContainerState, Created, Pod, Resources, Update, proto};

const CLASS_ANNOTATIONS: &str = "berth.dev/class";

/// More than any pod may have, so that one with too many still shows as such.
const MAX_CLASS_ANNOTATIONS: usize = 80;
const MAX_ANNOTATION_BYTES: usize = 256;
const MAX_LABEL_BYTES: usize = 16 << 10;

pub(crate) fn encode_created(created: Created) -> Vec<u8> {
    encode_with(created, Additions::default())
}

pub(crate) fn encode_with(
    Created { adjust, updates }: Created,
    Additions { mark, env, mounts }: Additions,
) -> Vec<u8> {
    let linux = (adjust != Adjustment::default())
        .then(|| proto::LinuxContainerAdjustment { resources: Some(adjust.into()) });
    let mount = |(destination, source)| proto::Mount {
        destination,
        r#type: "bind".into(),
        source,
        options: ["rbind", "rprivate", "ro", "nosuid", "nodev", "noexec"].map(String::from).into(),
    };
    let adjust = proto::ContainerAdjustment {
        annotations: mark.map(|id| (MARK.into(), id)).into_iter().collect(),
        mounts: mounts.into_iter().map(mount).collect(),
        env: env.into_iter().map(|(key, value)| proto::KeyValue { key, value }).collect(),
        linux,
    };
    let adjust = Some(adjust).filter(|adjust| *adjust != proto::ContainerAdjustment::default());
    let update = updates.into_iter().map(Into::into).collect();
    proto::CreateContainerResponse { adjust, update }.encode_to_vec()
}

pub(crate) fn encode_updates(updates: Vec<Update>) -> Vec<u8> {
    proto::UpdatesResponse { update: updates.into_iter().map(Into::into).collect() }.encode_to_vec()
}

pub(crate) fn encode_synchronized(updates: Vec<Update>) -> Vec<u8> {
    let update = updates.into_iter().map(Into::into).collect();
    proto::SynchronizeResponse { update, more: false }.encode_to_vec()
}

impl proto::PodSandbox {
    /// Leaves only as much of the labels and annotations as is kept.
    pub(crate) fn trim(&mut self) {
        let mut room = 0..MAX_CLASS_ANNOTATIONS;
        self.annotations.retain(|key, value| {
            let is_class = key.starts_with(CLASS_ANNOTATIONS) && key.len() <= MAX_ANNOTATION_BYTES;
            if is_class {
                *value = value[..value.floor_char_boundary(MAX_ANNOTATION_BYTES)].to_owned();
            }
            key == Pod::SOURCE || (is_class && room.next().is_some())
        });
        // As in JSON, where the same limit holds, each label has quotes and separators too.
        if self.labels.iter().map(|(key, value)| key.len() + value.len() + 6).sum::<usize>() > MAX_LABEL_BYTES
        {
            self.labels.clear();
        }
    }
}

impl From<proto::PodSandbox> for Pod {
    fn from(mut pod: proto::PodSandbox) -> Self {
        pod.trim();
        let linux = pod.linux.unwrap_or_default();
        Self {
            id: pod.id,
            uid: pod.uid,
            namespace: pod.namespace,
            name: pod.name,
            annotations: pod.annotations,
            cgroup_parent: linux.cgroup_parent,
            resources: linux.pod_resources.unwrap_or_default().into(),
        }
    }
}

impl From<proto::Container> for Container {
    fn from(container: proto::Container) -> Self {
        let state = match container.state() {
            proto::ContainerState::Unknown => ContainerState::Unknown,
            proto::ContainerState::Created => ContainerState::Created,
            proto::ContainerState::Paused => ContainerState::Paused,
            proto::ContainerState::Running => ContainerState::Running,
            proto::ContainerState::Stopped => ContainerState::Stopped,
        };
        let linux = container.linux.unwrap_or_default();
        Self {
            id: container.id,
            pod_id: container.pod_sandbox_id,
            name: container.name,
            state,
            cgroups_path: linux.cgroups_path,
            resources: linux.resources.unwrap_or_default().into(),
        }
    }
}

impl From<proto::LinuxResources> for Resources {
    fn from(resources: proto::LinuxResources) -> Self {
        let unsigned = |number: Option<proto::OptionalUint64>| number.map(|n| n.value).filter(|&n| n != 0);
        let signed = |number: Option<proto::OptionalInt64>| number.map(|n| n.value).filter(|&n| n != 0);
        let cpu = resources.cpu.unwrap_or_default();
        // containerd appends on each update, so the last entry for a size is the one in force.
        let hugepages: BTreeMap<_, _> =
            resources.hugepage_limits.into_iter().map(|pages| (pages.page_size, pages.limit)).collect();
        Self {
            cpu_shares: unsigned(cpu.shares),
            cpu_quota: signed(cpu.quota),
            cpu_period: unsigned(cpu.period),
            cpus: cpu.cpus,
            mems: cpu.mems,
            memory_limit: signed(resources.memory.and_then(|memory| memory.limit)),
            hugepages: hugepages.into_iter().filter(|&(_, limit)| limit != 0).collect(),
        }
    }
}

impl From<Adjustment> for proto::LinuxResources {
    fn from(adjust: Adjustment) -> Self {
        let cpu = proto::LinuxCpu {
            cpus: adjust.cpus.unwrap_or_default(),
            mems: adjust.mems.unwrap_or_default(),
            quota: adjust.cpu_quota.map(|value| proto::OptionalInt64 { value }),
            ..Default::default()
        };
        Self { cpu: Some(cpu), ..Default::default() }
    }
}

impl From<Update> for proto::ContainerUpdate {
    fn from(update: Update) -> Self {
        Self {
            container_id: update.container_id,
            linux: Some(proto::LinuxContainerUpdate { resources: Some(update.adjust.into()) }),
            // Otherwise CRI-O fails the request because a neighbour has just exited.
            ignore_failure: true,
        }
    }
}

/// The mock shares this crate's `.proto`, so these spell out NRI's field numbers a second time.
#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        assert!(number < 16 && body.len() < 128, "tag and length must each fit one byte");
        [&[number << 3 | 2, body.len().try_into().unwrap()], &body[..]].concat()
    }

    fn text(number: u8, text: &str) -> Vec<u8> {
        field(number, &[text.as_bytes()])
    }

    fn wrapped(number: u8, value: u8) -> Vec<u8> {
        field(number, &[&[1 << 3, value]])
    }

    #[test]
    fn a_container_is_read_from_nris_field_numbers() {
        let cpu =
            field(2, &[&wrapped(1, 2), &wrapped(2, 50), &wrapped(3, 100), &text(6, "1-2"), &text(7, "0")]);
        let pages = field(3, &[&text(1, "2MB"), &[2 << 3, 4]]);
        let linux = field(11, &[&field(3, &[&field(1, &[&wrapped(1, 64)]), &cpu, &pages]), &text(5, "/c")]);
        let unreadable_env = field(8, &[b"A=\xFF"]);
        let bytes =
            [text(1, "c"), text(2, "p"), text(3, "app"), vec![4 << 3, 3], unreadable_env, linux].concat();
        let expected = Container {
            id: "c".into(),
            pod_id: "p".into(),
            name: "app".into(),
            state: ContainerState::Running,
            cgroups_path: "/c".into(),
            resources: Resources {
                cpu_shares: Some(2),
                cpu_quota: Some(50),
                cpu_period: Some(100),
                cpus: "1-2".into(),
                mems: "0".into(),
                memory_limit: Some(64),
                hugepages: vec![("2MB".into(), 4)],
            },
        };
        assert_eq!(Container::from(proto::Container::decode(&bytes[..]).unwrap()), expected);
    }

    #[test]
    fn a_pod_is_read_from_nris_field_numbers() {
        let annotations =
            ["kubernetes.io/config.source", "other"].map(|key| field(6, &[&text(1, key), &text(2, "v")]));
        let linux = field(8, &[&field(2, &[&field(2, &[&wrapped(1, 2)])]), &text(3, "/p")]);
        let bytes =
            [text(1, "p"), text(2, "web"), text(3, "u"), text(4, "ns"), annotations.concat(), linux].concat();
        let expected = Pod {
            id: "p".into(),
            uid: "u".into(),
            namespace: "ns".into(),
            name: "web".into(),
            annotations: [("kubernetes.io/config.source".into(), "v".into())].into(),
            cgroup_parent: "/p".into(),
            resources: Resources { cpu_shares: Some(2), ..Resources::default() },
        };
        assert_eq!(Pod::from(proto::PodSandbox::decode(&bytes[..]).unwrap()), expected);
    }

    #[test]
    fn a_creation_is_answered_with_nris_field_numbers() {
        let adjust = Adjustment { cpus: Some("3".into()), mems: Some("0".into()), cpu_quota: Some(9) };
        let updates = vec![Update { container_id: "b".into(), adjust: adjust.clone() }];
        let cpu = field(2, &[&wrapped(2, 9), &text(6, "3"), &text(7, "0")]);
        let expected = [
            field(1, &[&field(6, &[&field(2, &[&cpu])])]),
            field(2, &[&text(1, "b"), &field(2, &[&field(1, &[&cpu])]), &[3 << 3, 1]]),
        ];
        assert_eq!(encode_created(Created { adjust, updates }), expected.concat());
    }

    #[test]
    fn annotations_are_sent_and_read_with_nris_field_numbers() {
        let (entry, annotations) =
            ([text(1, "k"), text(2, "v")].concat(), BTreeMap::from([("k".into(), "v".into())]));
        assert_eq!(
            encode_with(Created::default(), Additions { mark: Some("c".into()), ..Additions::default() }),
            field(1, &[&field(2, &[&text(1, MARK), &text(2, "c")])])
        );
        let request =
            proto::AnnotatedRequest::decode(&field(2, &[&text(1, "c"), &field(6, &[&entry])])[..]).unwrap();
        assert_eq!(
            request.container,
            Some(proto::annotated_request::Container { id: "c".into(), annotations })
        );
    }

    #[test]
    fn variables_and_mounts_are_sent_with_nris_field_numbers() {
        let additions = Additions {
            mark: None,
            env: vec![("A".into(), "1".into())],
            mounts: [("/in".into(), "/out".into())].into(),
        };
        let options =
            ["rbind", "rprivate", "ro", "nosuid", "nodev", "noexec"].map(|option| text(4, option)).concat();
        let mount = field(3, &[&text(1, "/in"), &text(2, "bind"), &text(3, "/out"), &options]);
        let expected = field(1, &[&mount, &field(4, &[&text(1, "A"), &text(2, "1")])]);
        assert_eq!(encode_with(Created::default(), additions), expected);
    }

    #[test]
    fn labels_and_class_annotations_are_kept_within_bounds() {
        let label = field(5, &[&text(1, "app"), &text(2, "db")]);
        let mut pod = proto::PodSandbox::decode(&label[..]).unwrap();
        pod.annotations
            .extend((0..1000).map(|number| (format!("berth.dev/class.{number}"), "é".repeat(1000))));
        pod.trim();
        assert_eq!(pod.labels, [("app".into(), "db".into())].into());
        assert!(pod.annotations.len() == 80 && pod.annotations.values().all(|value| value.len() == 256));
        pod.labels.insert("long".into(), "x".repeat(16 << 10));
        pod.trim();
        assert!(pod.labels.is_empty());
    }

    #[test]
    fn an_update_is_answered_with_nris_field_numbers_and_only_the_values_set() {
        let adjust = Adjustment { cpus: Some("3".into()), mems: None, cpu_quota: Some(-1) };
        let unlimited = field(2, &[&[1 << 3], &[0xFF; 9], &[1]]);
        let cpu = field(2, &[&unlimited, &text(6, "3")]);
        let expected = field(1, &[&text(1, "c"), &field(2, &[&field(1, &[&cpu])]), &[3 << 3, 1]]);
        assert_eq!(encode_updates(vec![Update { container_id: "c".into(), adjust }]), expected);
    }

    #[test]
    fn zero_means_not_set_and_the_last_hugepage_entry_wins() {
        let pages = |size, limit| field(3, &[&text(1, size), &[2 << 3, limit]]);
        let cpu = field(2, &[&wrapped(1, 0), &wrapped(2, 0), &wrapped(3, 0)]);
        let memory = field(1, &[&wrapped(1, 0)]);
        let bytes =
            [memory, cpu, pages("2MB", 4), pages("1GB", 1), pages("2MB", 8), pages("1GB", 0)].concat();
        let expected = Resources { hugepages: vec![("2MB".into(), 8)], ..Resources::default() };
        assert_eq!(Resources::from(proto::LinuxResources::decode(&bytes[..]).unwrap()), expected);
    }
}

//! The API server's JSON for pod lists and watch events.
//!
//! A pod's `spec` is read in a second step, so that one that makes no sense costs neither the list nor the
//! pod's place in it.

use berth_model::{Owner, PodName, PodSpec, PodTraits, PodUid, Qos};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tracing::warn;

use crate::manifest::Spec;
use crate::{WatchEvent, WatchedPod};

/// A point in the API server's history, from which a watch can go on.
pub(crate) type Version = String;

/// One line of a watch.
pub(crate) enum Line {
    /// The watch has reached `version`. Bookmarks and mirror pods have no event.
    Progress { version: Version, event: Option<WatchEvent> },
    /// The server ends the watch.
    Error(Status),
}

/// The server's account of an error.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub(crate) code: u16,
    pub(crate) message: String,
}

pub(crate) fn list(text: &str) -> serde_json::Result<(Version, Vec<WatchedPod>)> {
    let list: List<'_> = serde_json::from_str(text)?;
    let pods = list.items.iter().flatten().filter(|pod| !pod.is_mirror()).map(Pod::watched).collect();
    Ok((list.metadata.resource_version, pods))
}

pub(crate) fn line(text: &str) -> serde_json::Result<Line> {
    let Envelope { kind, object } = serde_json::from_str(text)?;
    if kind == Kind::Error {
        return serde_json::from_str(object.get()).map(Line::Error);
    }
    let pod: Pod<'_> = serde_json::from_str(object.get())?;
    let event = match kind {
        _ if pod.is_mirror() => None,
        Kind::Added | Kind::Modified => Some(WatchEvent::Changed(pod.watched())),
        Kind::Deleted => Some(WatchEvent::Deleted(pod.uid())),
        Kind::Bookmark | Kind::Error => None,
    };
    Ok(Line::Progress { version: pod.metadata.resource_version, event })
}

#[derive(Deserialize)]
struct List<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Vec<Pod<'a>>>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct Pod<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    status: Option<PodStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    namespace: String,
    name: String,
    resource_version: Version,
    annotations: Option<Annotations>,
    owner_references: Option<Vec<OwnerReference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: Option<bool>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "berth.dev/cpi")]
    cpi: Option<String>,
}

/// Read apart from the rest of the spec, so that a pod with unreadable requests keeps its protection.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Priority {
    priority: Option<i32>,
    priority_class_name: Option<String>,
}

impl Priority {
    /// The value of `system-cluster-critical`.
    const CRITICAL: i32 = 2_000_000_000;

    fn is_critical(&self) -> bool {
        self.priority.is_some_and(|priority| priority >= Self::CRITICAL)
            || matches!(
                self.priority_class_name.as_deref(),
                Some("system-cluster-critical" | "system-node-critical")
            )
    }
}

#[derive(Deserialize)]
struct PodStatus {
    phase: Option<String>,
}

impl Pod<'_> {
    /// A mirror pod stands for a static pod, which the runtime knows by another UID.
    fn is_mirror(&self) -> bool {
        self.metadata.annotations.as_ref().is_some_and(|annotations| annotations.mirror.is_some())
    }

    fn uid(&self) -> PodUid {
        self.metadata.uid.as_str().into()
    }

    fn spec_text(&self) -> &str {
        self.spec.map_or("null", RawValue::get)
    }

    fn traits(&self) -> PodTraits {
        let Metadata { annotations, owner_references, .. } = &self.metadata;
        let controller = owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let priority = serde_json::from_str::<Priority>(self.spec_text()).ok();
        PodTraits {
            owner: controller.map(|owner| Owner { kind: owner.kind.clone(), name: owner.name.clone() }),
            // In doubt, the pod is protected.
            is_critical: priority.is_none_or(|priority| priority.is_critical()),
            declines_counters: annotations.as_ref().is_some_and(|all| all.cpi.as_deref() == Some("false")),
        }
    }

    fn watched(&self) -> WatchedPod {
        let name = PodName { namespace: self.metadata.namespace.clone(), name: self.metadata.name.clone() };
        let spec = match serde_json::from_str::<Spec>(self.spec_text()) {
            Ok(spec) => spec.to_pod(self.uid(), name),
            Err(error) => {
                warn!(pod = %name, %error, "cannot read a pod's spec; taking it to ask for nothing of its own");
                PodSpec {
                    uid: self.uid(),
                    name,
                    qos: Qos::Burstable,
                    containers: Vec::new(),
                    pod_level_resources: false,
                    node_critical: false,
                }
            }
        };
        let phase = self.status.as_ref().and_then(|status| status.phase.as_deref());
        WatchedPod { spec, traits: self.traits(), finished: matches!(phase, Some("Succeeded" | "Failed")) }
    }
}

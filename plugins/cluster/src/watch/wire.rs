//! The API server's JSON for pod lists and watch events.
//!
//! A pod's `spec` is read in a second step, so that one that makes no sense costs neither the list nor the
//! pod's place in it.

use berth_model::{Owner, PodName, PodSpec, PodTraits, PodUid, Qos};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tracing::warn;

use crate::api::{Refusal, Version, list_keeping};
use crate::filter::Keep;
use crate::manifest::Spec;
use crate::{WatchEvent, WatchedPod};

/// What the filter keeps of a list, and of a line of a watch. The types below see no other field.
pub(super) const LIST: Keep = Keep::Fields(&list_keeping(Keep::Items(&OBJECT)));
pub(super) const EVENT: Keep = Keep::Fields(&[("type", Keep::SHORT), ("object", OBJECT)]);

/// A pod, or the `Status` that takes its place in an error. Every field has a cap, so no pod is too large to list.
const OBJECT: Keep = Keep::Fields(&[
    ("metadata", METADATA),
    ("spec", Keep::UpTo(MAX_SPEC_BYTES, &Spec::FIELDS)),
    ("status", Keep::Fields(&[("phase", Keep::SHORT)])),
    ("code", Keep::SHORT),
    ("message", Keep::SHORT),
    ("details", Keep::Fields(&[("retryAfterSeconds", Keep::SHORT)])),
]);

const METADATA: Keep = Keep::Fields(&[
    ("uid", Keep::SHORT),
    ("namespace", Keep::SHORT),
    ("name", Keep::SHORT),
    ("resourceVersion", Keep::SHORT),
    (
        "annotations",
        Keep::Fields(&[("kubernetes.io/config.mirror", Keep::SHORT), ("berth.dev/cpi", Keep::SHORT)]),
    ),
    ("ownerReferences", Keep::UpTo(16 << 10, &OWNER)),
]);

const OWNER: Keep = Keep::Fields(&[("kind", Keep::All), ("name", Keep::All), ("controller", Keep::All)]);

/// The names and resources of about 2,000 containers. This bounds the longest uninterrupted parse.
const MAX_SPEC_BYTES: usize = 256 << 10;

/// A line of a watch.
pub(super) enum Line {
    /// The watch has reached `version`. Bookmarks and mirror pods have no event.
    Progress { version: Option<Version>, event: Option<WatchEvent> },
    /// The server ends the watch.
    Error(Refusal),
}

/// A pod of a list, or `None` for a mirror pod.
pub(super) fn item(json: &[u8]) -> serde_json::Result<Option<WatchedPod>> {
    let pod: Pod<'_> = serde_json::from_slice(json)?;
    Ok((!pod.is_mirror()).then(|| pod.watched()))
}

pub(super) fn line(json: &[u8]) -> serde_json::Result<Line> {
    let Envelope { kind, object } = serde_json::from_slice(json)?;
    if kind == Kind::Error {
        return Ok(Line::Error(Refusal::from_status(object.get().as_bytes())));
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
    uid: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    resource_version: Option<Version>,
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
        self.metadata.uid.as_deref().unwrap_or_default().into()
    }

    fn spec_text(&self) -> &str {
        self.spec.map_or("null", RawValue::get)
    }

    fn read_spec(&self) -> Result<Spec, String> {
        let Some(spec) = self.spec else {
            return Err(format!(
                "it is missing, or has over {} KiB of names and resources",
                MAX_SPEC_BYTES >> 10
            ));
        };
        // serde quotes a mistyped value in full.
        serde_json::from_str(spec.get()).map_err(|error| format!("{:.200}", error.to_string()))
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
        let Metadata { namespace, name, .. } = &self.metadata;
        let name = PodName {
            namespace: namespace.clone().unwrap_or_default(),
            name: name.clone().unwrap_or_default(),
        };
        let spec = match self.read_spec() {
            Ok(spec) => spec.to_pod(self.uid(), name),
            Err(error) => {
                warn!(pod = %name, %error, "cannot read a pod's spec; going by the runtime's record of its requests");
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

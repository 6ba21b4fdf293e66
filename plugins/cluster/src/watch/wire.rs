//! The API server's JSON for pods.
//!
//! A pod's `spec` is read in a second step, so that one that makes no sense costs neither the list nor the
//! pod's place in it.

use std::collections::BTreeMap;

use berth_model::{
    Manifest, Owner, PodEvent, PodMetadata, PodName, PodSpec, PodTraits, PodUid, Prediction, Qos,
};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tracing::warn;

use crate::filter::{Keep, watched_fields};
use crate::manifest::{Alias, Extended, Spec};

/// What the filter keeps of a node's pods. Every field has a cap, so no pod is too large to list. The types below see
/// no other field.
pub(super) const FIELDS: (Keep, Keep) =
    watched_fields!(("metadata", METADATA), ("spec", SPEC), ("status", STATUS));

pub(crate) const SPEC: Keep = Keep::UpTo(MAX_SPEC_BYTES, &Spec::FIELDS);

pub(crate) const METADATA: Keep = Keep::Fields(&[
    ("uid", Keep::SHORT),
    ("namespace", Keep::SHORT),
    ("name", Keep::SHORT),
    ("resourceVersion", Keep::SHORT),
    ("creationTimestamp", Keep::SHORT),
    ("deletionTimestamp", Keep::SHORT),
    (
        "annotations",
        Keep::Fields(&[
            ("kubernetes.io/config.mirror", Keep::SHORT),
            ("berth.dev/cpi", Keep::SHORT),
            (Prediction::ANNOTATION, Keep::SHORT),
            ("berth.dev/class*", Keep::SHORT),
        ]),
    ),
    ("labels", Keep::UpTo(16 << 10, &Keep::All)),
    ("ownerReferences", Keep::UpTo(16 << 10, &OWNER)),
]);

const STATUS: Keep = Keep::Fields(&[
    ("phase", Keep::SHORT),
    ("initContainerStatuses", Keep::UpTo(16 << 10, &WAITING)),
    ("containerStatuses", Keep::UpTo(16 << 10, &WAITING)),
    ("resourceClaimStatuses", Keep::UpTo(64 << 10, &Keep::All)),
    ("extendedResourceClaimStatus", Keep::UpTo(64 << 10, &Keep::All)),
]);

const WAITING: Keep =
    Keep::Fields(&[("state", Keep::Fields(&[("waiting", Keep::Fields(&[("reason", Keep::All)]))]))]);

const OWNER: Keep = Keep::Fields(&[("kind", Keep::All), ("name", Keep::All), ("controller", Keep::All)]);

/// The names and resources of about 2,000 containers. This bounds the longest uninterrupted parse.
const MAX_SPEC_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
pub(crate) struct Pod<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<PodStatus<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    uid: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<IgnoredAny>,
    annotations: Option<BTreeMap<String, Option<String>>>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    owner_references: Option<Vec<OwnerReference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: Option<bool>,
}

impl Metadata<'_> {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key)?.as_deref()
    }

    /// Labels that make no sense count as absent. An annotation that was too long to keep names no class that exists.
    fn for_classes(&self) -> PodMetadata {
        let labels = self.labels.and_then(|json| serde_json::from_str(json.get()).ok());
        let annotations = self.annotations.iter().flatten();
        let annotations = annotations.map(|(key, value)| (key.as_str(), value.as_deref().unwrap_or("...")));
        PodMetadata::new(labels.unwrap_or_default(), annotations)
    }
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
#[serde(rename_all = "camelCase")]
struct PodStatus<'a> {
    phase: Option<String>,
    #[serde(borrow)]
    init_container_statuses: Option<&'a RawValue>,
    #[serde(borrow)]
    container_statuses: Option<&'a RawValue>,
    #[serde(borrow)]
    resource_claim_statuses: Option<&'a RawValue>,
    #[serde(borrow)]
    extended_resource_claim_status: Option<&'a RawValue>,
}

impl PodStatus<'_> {
    /// The claims that were made for the pod. A part that makes no sense counts as absent.
    fn claims(&self) -> (Vec<Alias>, Option<Extended>) {
        let generated = self.resource_claim_statuses.and_then(|json| serde_json::from_str(json.get()).ok());
        let extended =
            self.extended_resource_claim_status.and_then(|json| serde_json::from_str(json.get()).ok());
        (generated.unwrap_or_default(), extended)
    }

    /// The filter has left nothing of the containers' statuses but their reasons for waiting.
    fn is_refused(&self) -> bool {
        let mut statuses = self.init_container_statuses.iter().chain(&self.container_statuses);
        statuses.any(|statuses| statuses.get().contains(r#""CreateContainerError""#))
    }
}

impl Pod<'_> {
    /// The UID by which the runtime knows the static pod that this one is the mirror of.
    pub(crate) fn mirrored(&self) -> Option<&str> {
        self.metadata.annotation("kubernetes.io/config.mirror")
    }

    /// Most mirror pods have no event.
    pub(super) fn change(&self) -> Option<PodEvent> {
        let pod = self.manifest();
        match self.mirrored() {
            Some(uid) => pod.spec.node_critical.then(|| PodEvent::CriticalMirror(uid.into())),
            None => Some(PodEvent::Changed(pod)),
        }
    }

    pub(super) fn uid(&self) -> PodUid {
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

    fn traits(&self, priority: Option<&Priority>) -> PodTraits {
        let controller =
            self.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        PodTraits {
            owner: controller.map(|owner| Owner { kind: owner.kind.clone(), name: owner.name.clone() }),
            // In doubt, the pod is protected.
            is_critical: priority.is_none_or(Priority::is_critical),
            declines_counters: self.metadata.annotation("berth.dev/cpi") == Some("false"),
        }
    }

    pub(crate) fn manifest(&self) -> Manifest {
        let Metadata { namespace, name, creation_timestamp, deletion_timestamp, .. } = &self.metadata;
        let name = PodName {
            namespace: namespace.clone().unwrap_or_default(),
            name: name.clone().unwrap_or_default(),
        };
        let mut claims = Vec::new();
        let spec = match self.read_spec() {
            Ok(spec) => {
                let (generated, extended) = self.status.as_ref().map(PodStatus::claims).unwrap_or_default();
                claims = spec.claims(&generated, extended);
                spec.to_pod(self.uid(), name)
            }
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
        let (status, priority) =
            (self.status.as_ref(), serde_json::from_str::<Priority>(self.spec_text()).ok());
        let mut manifest = Manifest::new(spec);
        manifest.traits = self.traits(priority.as_ref());
        manifest.priority = priority.and_then(|priority| priority.priority).unwrap_or(0);
        manifest.created =
            creation_timestamp.as_ref().and_then(|time| time.parse().ok()).map(Timestamp::as_second);
        manifest.finished =
            matches!(status.and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
        manifest.claims = claims;
        manifest.prediction =
            self.metadata.annotation(Prediction::ANNOTATION).map(Prediction::parse).unwrap_or_default();
        if manifest.spec.is_pinnable() {
            manifest.metadata = self.metadata.for_classes();
        }
        manifest.is_terminating = deletion_timestamp.is_some();
        manifest.is_refused = status.is_some_and(PodStatus::is_refused);
        manifest
    }
}

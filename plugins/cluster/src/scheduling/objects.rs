//! The objects that scheduling reads, and their JSON.

use berth_model::{Manifest, PodName};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::NodeObject;
use crate::api::{Collection, Limits, PODS};
use crate::filter::{Keep, watched_fields};
use crate::watch::{Query, wire};

/// Some 2,000 pinned containers.
const MAX_REPORT_BYTES: usize = 512 << 10;

pub(super) const NAMES: Keep =
    Keep::Fields(&[("namespace", Keep::SHORT), ("name", Keep::SHORT), ("resourceVersion", Keep::SHORT)]);

pub(super) trait Watched: Sized {
    fn query() -> Query;

    /// `None` for an object that is of no interest.
    fn parse(json: &[u8]) -> serde_json::Result<Option<Self>>;
}

/// A pod anywhere in the cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterPod {
    /// What it asks for, and how far it has come.
    pub manifest: Manifest,
    /// The node that it is bound to.
    pub node: Option<String>,
    /// The node on which other pods are being preempted for it.
    pub nominated_node: Option<String>,
    /// The scheduler's reason for not having bound it.
    pub why_unschedulable: Option<String>,
}

/// A node's report, as text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RawReport {
    /// The node's name.
    pub node: String,
    /// Changes with the report.
    pub version: String,
    /// Its JSON. `None` if there is none, or over 512 KiB.
    pub spec: Option<Box<RawValue>>,
}

/// Whether a pod has got past its start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodPhase {
    /// The pod.
    pub name: PodName,
    /// Its phase is Pending.
    pub is_pending: bool,
}

#[derive(Deserialize)]
pub(super) struct Object<S> {
    #[serde(default)]
    pub(super) metadata: Names,
    spec: Option<S>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Names {
    namespace: Option<String>,
    pub(super) name: Option<String>,
    resource_version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Binding {
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    nominated_node_name: Option<String>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    reason: Option<String>,
    message: Option<String>,
}

impl ClusterPod {
    /// A pod that is neither bound nor nominated.
    pub fn new(manifest: Manifest) -> Self {
        Self { manifest, node: None, nominated_node: None, why_unschedulable: None }
    }

    /// Reads a Pod object.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        Self::with(&serde_json::from_slice(json)?, json)
    }

    fn with(pod: &wire::Pod<'_>, json: &[u8]) -> serde_json::Result<Self> {
        let Object::<Binding> { spec, status, .. } = serde_json::from_slice(json)?;
        let Status { nominated_node_name, conditions, .. } = status.unwrap_or_default();
        let unschedulable =
            conditions.into_iter().flatten().find(|it| it.reason.as_deref() == Some("Unschedulable"));
        Ok(Self {
            manifest: pod.manifest(),
            node: spec.and_then(|spec| spec.node_name).filter(|name| !name.is_empty()),
            nominated_node: nominated_node_name.filter(|name| !name.is_empty()),
            why_unschedulable: unschedulable.and_then(|condition| condition.message),
        })
    }
}

impl Watched for ClusterPod {
    fn query() -> Query {
        const CONDITION: Keep = Keep::Fields(&[("reason", Keep::All), ("message", Keep::All)]);
        const STATUS: Keep = Keep::Fields(&[
            ("phase", Keep::SHORT),
            ("nominatedNodeName", Keep::SHORT),
            ("conditions", Keep::UpTo(64 << 10, &CONDITION)),
        ]);
        const FIELDS: (Keep, Keep) =
            watched_fields!(("metadata", wire::METADATA), ("spec", wire::SPEC), ("status", STATUS));
        // Finished pods are not selected out: that would look like a forced deletion, after which a pod may run on.
        let collection = Collection { limits: &Limits::CLUSTER, ..PODS };
        Query { noun: "pod", collection, selector: String::new(), fields: &FIELDS }
    }

    fn parse(json: &[u8]) -> serde_json::Result<Option<Self>> {
        let pod: wire::Pod<'_> = serde_json::from_slice(json)?;
        pod.mirrored().is_none().then(|| Self::with(&pod, json)).transpose()
    }
}

impl RawReport {
    /// The fields, in their order.
    pub fn new(node: String, version: String, spec: Option<Box<RawValue>>) -> Self {
        Self { node, version, spec }
    }
}

impl Watched for RawReport {
    fn query() -> Query {
        const SPEC: Keep = Keep::UpTo(MAX_REPORT_BYTES, &Keep::All);
        const FIELDS: (Keep, Keep) = watched_fields!(("metadata", NAMES), ("spec", SPEC));
        let collection =
            Collection { path: NodeObject::Report.path(), items: "reports", limits: &Limits::CLUSTER };
        Query { noun: "report", collection, selector: String::new(), fields: &FIELDS }
    }

    fn parse(json: &[u8]) -> serde_json::Result<Option<Self>> {
        let Object { metadata: Names { name, resource_version, .. }, spec, .. } =
            serde_json::from_slice(json)?;
        Ok(name.map(|node| Self::new(node, resource_version.unwrap_or_default(), spec)))
    }
}

impl Watched for PodPhase {
    fn query() -> Query {
        const STATUS: Keep = Keep::Fields(&[("phase", Keep::SHORT)]);
        const FIELDS: (Keep, Keep) = watched_fields!(("metadata", NAMES), ("status", STATUS));
        Query { noun: "phase", collection: PODS, selector: String::new(), fields: &FIELDS }
    }

    fn parse(json: &[u8]) -> serde_json::Result<Option<Self>> {
        let Object::<Binding> { metadata, status, .. } = serde_json::from_slice(json)?;
        let is_pending = status.and_then(|status| status.phase).is_none_or(|phase| phase == "Pending");
        let name = metadata.namespace.zip(metadata.name).map(|(namespace, name)| PodName { namespace, name });
        Ok(name.map(|name| Self { name, is_pending }))
    }
}

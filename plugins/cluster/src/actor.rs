//! What berth does to pods through the API server: warnings and evictions.

use berth_managers::{PodName, PodUid};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::{Request, Status};
use serde_json::json;

use crate::Access;
use crate::api::{Cause, REQUEST_LIMIT, client, quietly};

/// Acts on the pods of one node.
///
/// Calls are rare, so each reads the credentials and connects anew. A late server, a rotated token or a failed
/// call therefore has no bearing on the next. No call is retried, and none takes more than 30 seconds.
#[derive(Clone, Debug)]
pub struct Actor {
    node: String,
    access: Access,
}

/// The API server's answer to an eviction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is being deleted. It runs on for up to its grace period.
    Accepted,
    /// A disruption budget forbids it for now, as the text explains.
    Blocked(String),
    /// The pod no longer exists, though another may have its name.
    Gone,
}

/// Why a call of an [`Actor`] failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum ActError {
    #[error("cannot {step} pod {pod}: berth lacks the right to create {resource}")]
    MissingRight { step: &'static str, pod: PodName, resource: &'static str, source: Cause },
    #[error("cannot {step} pod {pod}")]
    Failed { step: &'static str, pod: PodName, source: Cause },
}

impl Actor {
    /// Reads and sends nothing yet.
    pub fn new(node: String, access: Access) -> Self {
        Self { node, access }
    }

    /// Creates a Warning event on a pod, which `kubectl describe pod` shows.
    pub async fn warn(
        &self,
        pod: &PodName,
        uid: &PodUid,
        reason: &str,
        message: &str,
    ) -> Result<(), ActError> {
        let now = Time(Timestamp::now());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": pod.namespace, "generateName": format!("{}-", pod.name)},
            "involvedObject": {
                "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "berth", "host": self.node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let request = collection(pod, "events").create(&PostParams::default(), event.to_string().into());
        let sent = async { Ok(client(&self.access).await?.request_text(request?).await?) };
        match quietly(REQUEST_LIMIT, sent).await {
            Ok(_) => Ok(()),
            Err(cause) => Err(ActError::new("record an event on", pod, "events", cause)),
        }
    }

    /// Asks for a pod's eviction. The UID keeps a later pod of the same name safe.
    pub async fn evict(&self, pod: &PodName, uid: &PodUid) -> Result<Eviction, ActError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let body = eviction.to_string().into();
        let request =
            collection(pod, "pods").create_subresource("eviction", &pod.name, &PostParams::default(), body);
        let sent = async { Ok(client(&self.access).await?.request_text(request?).await?) };
        match quietly(REQUEST_LIMIT, sent).await {
            Ok(_) => Ok(Eviction::Accepted),
            Err(cause) => status(&cause)
                .and_then(|status| Eviction::from_refusal(status, uid))
                .ok_or_else(|| ActError::new("evict", pod, "pods/eviction", cause)),
        }
    }
}

impl Eviction {
    /// Each of these codes has other causes too, such as an overloaded server for 429, and those are errors.
    fn from_refusal(status: &Status, uid: &PodUid) -> Option<Self> {
        match status.code {
            NOT_FOUND if status.reason == "NotFound" => Some(Self::Gone),
            CONFLICT if status.message.contains(uid.as_str()) => Some(Self::Gone),
            TOO_MANY_REQUESTS => {
                let causes = &status.details.as_ref()?.causes;
                let budget = causes.iter().find(|cause| cause.reason == "DisruptionBudget")?;
                Some(Self::Blocked(budget.message.clone()))
            }
            _ => None,
        }
    }
}

impl ActError {
    fn new(step: &'static str, pod: &PodName, resource: &'static str, source: Cause) -> Self {
        let pod = pod.clone();
        // Admission also answers 403, as in a namespace that is being deleted. These are the authorizer's words.
        let is_denial =
            |status: &Status| status.code == FORBIDDEN && status.message.contains("cannot create resource");
        if status(&source).is_some_and(is_denial) {
            Self::MissingRight { step, pod, resource, source }
        } else {
            Self::Failed { step, pod, source }
        }
    }
}

const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const TOO_MANY_REQUESTS: u16 = 429;

fn collection(pod: &PodName, resource: &str) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/{resource}", pod.namespace))
}

fn status(cause: &Cause) -> Option<&Status> {
    match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status),
        _ => None,
    }
}

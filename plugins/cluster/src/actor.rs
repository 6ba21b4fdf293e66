//! The single calls that berth makes to the API server: events, evictions, and a look at its own DaemonSet.

use berth_model::{PodName, PodUid};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{GetParams, PostParams};
use kube::core::{Request, Status};
use serde_json::{Value, json};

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

/// Something to tell about a pod or the node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// Without one it is about the node.
    pub pod: Option<(PodName, PodUid)>,
    /// Whether someone may have to act.
    pub is_warning: bool,
    /// One word in CamelCase, to select by.
    pub reason: &'static str,
    /// For people.
    pub message: String,
}

/// Whether an object exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It does.
    Present,
    /// It does not, or is being deleted.
    Gone,
    /// berth has no right to know.
    Hidden,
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
    #[error("cannot {step}: berth lacks the right to create {resource}")]
    MissingRight { step: String, resource: &'static str, source: Cause },
    #[error("cannot {step}")]
    Unreachable { step: String, source: Cause },
    #[error("cannot {step}")]
    Failed { step: String, source: Cause },
}

impl Actor {
    /// Reads and sends nothing yet.
    pub fn new(node: String, access: Access) -> Self {
        Self { node, access }
    }

    /// Creates an event, which `kubectl describe` shows.
    pub async fn record(&self, event: &Event) -> Result<(), ActError> {
        // The kubelet too gives its node's name as the UID, and `kubectl describe node` looks for that.
        let (namespace, name, object) = match &event.pod {
            Some((PodName { namespace, name }, uid)) => {
                let object = json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid});
                (namespace.as_str(), name, object)
            }
            None => ("default", &self.node, json!({"kind": "Node", "name": self.node, "uid": self.node})),
        };
        let now = Time(Timestamp::now());
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": namespace, "generateName": format!("{name}-")},
            "involvedObject": object,
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "berth", "host": self.node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let request = collection(namespace, "events").create(&PostParams::default(), body.to_string().into());
        let sent = async { Ok(client(&self.access).await?.request_text(request?).await?) };
        quietly(REQUEST_LIMIT, sent).await.map(drop).map_err(|cause| {
            let subject = event.pod.as_ref().map_or("the node".into(), |(pod, _)| format!("pod {pod}"));
            ActError::new(format!("record an event on {subject}"), "events", cause)
        })
    }

    /// Looks for a DaemonSet.
    pub async fn daemon_set(&self, namespace: &str, name: &str) -> Result<Presence, ActError> {
        let request = Request::new(format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"));
        let request = request.get_metadata(name, &GetParams::default());
        let sent = async { Ok(client(&self.access).await?.request::<Value>(request?).await?) };
        match quietly(REQUEST_LIMIT, sent).await {
            Ok(found) if found["metadata"]["deletionTimestamp"].is_string() => Ok(Presence::Gone),
            Ok(_) => Ok(Presence::Present),
            Err(cause) => match status(&cause).map(|status| status.code) {
                Some(NOT_FOUND) => Ok(Presence::Gone),
                Some(UNAUTHORIZED | FORBIDDEN) => Ok(Presence::Hidden),
                _ => Err(ActError::Failed {
                    step: format!("look up DaemonSet {namespace}/{name}"),
                    source: cause,
                }),
            },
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
        let request = collection(&pod.namespace, "pods").create_subresource(
            "eviction",
            &pod.name,
            &PostParams::default(),
            body,
        );
        let sent = async { Ok(client(&self.access).await?.request_text(request?).await?) };
        match quietly(REQUEST_LIMIT, sent).await {
            Ok(_) => Ok(Eviction::Accepted),
            Err(cause) => status(&cause)
                .and_then(|status| Eviction::from_refusal(status, uid))
                .ok_or_else(|| ActError::new(format!("evict pod {pod}"), "pods/eviction", cause)),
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
    fn new(step: String, resource: &'static str, source: Cause) -> Self {
        // Admission also answers 403, as in a namespace that is being deleted. These are the authorizer's words.
        let is_denial =
            |status: &Status| status.code == FORBIDDEN && status.message.contains("cannot create resource");
        match status(&source) {
            Some(status) if is_denial(status) => Self::MissingRight { step, resource, source },
            Some(_) => Self::Failed { step, source },
            None => Self::Unreachable { step, source },
        }
    }
}

const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const TOO_MANY_REQUESTS: u16 = 429;

fn collection(namespace: &str, resource: &str) -> Request {
    Request::new(format!("/api/v1/namespaces/{namespace}/{resource}"))
}

fn status(cause: &Cause) -> Option<&Status> {
    match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status),
        _ => None,
    }
}

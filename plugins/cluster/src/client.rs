//! The single calls that berth makes to the API server: events, evictions, and a look at its own DaemonSet.

use berth_model::{PodName, PodUid};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{GetParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use crate::Access;
use crate::api::{Cause, REQUEST_TIMEOUT, Refusal, Server, within};
use crate::filter::Keep;

/// Acts on the pods of one node.
///
/// Calls are rare, so each reads the credentials and connects anew. A late server, a rotated token or a failed
/// call therefore has no bearing on the next. No request takes more than 30 seconds, and none is retried.
#[derive(Clone, Debug)]
pub struct ApiClient {
    node: String,
    access: Access,
}

/// Something to tell about a pod or the node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// The pod that the event is about, or `None` for the node.
    pub pod: Option<(PodName, PodUid)>,
    /// Whether someone may have to act.
    pub is_warning: bool,
    /// A single word in CamelCase, to select by.
    pub reason: &'static str,
    /// For people.
    pub message: String,
}

/// Whether an object exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The object exists.
    Present,
    /// The object does not exist, or is being deleted.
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

/// Why a call of an [`ApiClient`] failed.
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

impl ApiClient {
    /// Reads and sends nothing yet.
    pub fn new(node: String, access: Access) -> Self {
        Self { node, access }
    }

    /// Creates an event, which `kubectl describe` shows.
    pub async fn record(&self, event: &Event) -> Result<(), ActError> {
        self.record_through(&mut None, event).await
    }

    /// The same through `server`, which is made first if there is none.
    pub(crate) async fn record_through(
        &self,
        server: &mut Option<Server>,
        event: &Event,
    ) -> Result<(), ActError> {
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
        self.post(server, request).await.map_err(|cause| {
            let subject = event.pod.as_ref().map_or("the node".into(), |(pod, _)| format!("pod {pod}"));
            ActError::new(format!("record an event on {subject}"), "events", cause)
        })
    }

    /// Looks for a DaemonSet.
    pub async fn daemon_set(&self, namespace: &str, name: &str) -> Result<Presence, ActError> {
        let request = Request::new(format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"));
        let request = request.get_metadata(name, &GetParams::default());
        let get =
            async { Server::new(&self.access).await?.send(request?).await?.object::<Value>(&DELETION).await };
        match within(REQUEST_TIMEOUT, get).await {
            Ok(found) if found["metadata"]["deletionTimestamp"].is_string() => Ok(Presence::Gone),
            Ok(_) => Ok(Presence::Present),
            Err(cause) => match Refusal::code_of(&cause) {
                Some(StatusCode::NOT_FOUND) => Ok(Presence::Gone),
                Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Ok(Presence::Hidden),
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
        match self.post(&mut None, request).await {
            Ok(()) => Ok(Eviction::Accepted),
            Err(cause) => Refusal::of(&cause)
                .and_then(|refusal| Eviction::from_refusal(refusal, uid))
                .ok_or_else(|| ActError::new(format!("evict pod {pod}"), "pods/eviction", cause)),
        }
    }

    async fn post(
        &self,
        server: &mut Option<Server>,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<(), Cause> {
        let exchange = async {
            let server = match server {
                Some(server) => server,
                None => server.insert(Server::new(&self.access).await?),
            };
            // The answer only repeats the request, but hanging up on it would show in the server's log.
            server.send(request?).await?.start().await;
            Ok(())
        };
        within(REQUEST_TIMEOUT, exchange).await
    }
}

impl Eviction {
    /// Each of these codes has other causes too, such as an overloaded server for 429, and those are errors.
    fn from_refusal(refusal: &Refusal, uid: &PodUid) -> Option<Self> {
        match refusal.code {
            StatusCode::NOT_FOUND if refusal.reason == "NotFound" => Some(Self::Gone),
            StatusCode::CONFLICT if refusal.message.contains(uid.as_str()) => Some(Self::Gone),
            StatusCode::TOO_MANY_REQUESTS => {
                let budget = refusal.causes.iter().find(|cause| cause.reason == "DisruptionBudget")?;
                Some(Self::Blocked(budget.message.clone()))
            }
            _ => None,
        }
    }
}

impl ActError {
    fn new(step: String, resource: &'static str, source: Cause) -> Self {
        // Admission also answers 403, as in a namespace that is being deleted. These are the authorizer's words.
        let is_denial = |refusal: &Refusal| {
            refusal.code == StatusCode::FORBIDDEN && refusal.message.contains("cannot create resource")
        };
        match Refusal::of(&source) {
            Some(refusal) if is_denial(refusal) => Self::MissingRight { step, resource, source },
            Some(_) => Self::Failed { step, source },
            None => Self::Unreachable { step, source },
        }
    }
}

const DELETION: Keep = Keep::Fields(&[("metadata", Keep::Fields(&[("deletionTimestamp", Keep::SHORT)]))]);

fn collection(namespace: &str, resource: &str) -> Request {
    Request::new(format!("/api/v1/namespaces/{namespace}/{resource}"))
}

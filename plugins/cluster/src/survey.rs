//! The doctor's questions about what runs on a node.

use std::time::Duration;

use berth_model::PodName;
use http::StatusCode;
use kube::api::GetParams;
use kube::core::Request;
use serde_json::Value;

use crate::Access;
use crate::api::{Cause, PODS, Paging, Refusal, Server, list_keeping, within};
use crate::filter::Keep;

/// Asks the API server about one node.
#[derive(Debug)]
pub struct Survey {
    /// The node's name.
    pub node: String,
    /// How to reach the server.
    pub access: Access,
    /// How long each question may take.
    pub limit: Duration,
}

/// A pod that has not finished. Its texts are not escaped.
#[derive(Debug)]
pub struct Resident {
    /// The pod's namespace and name.
    pub name: PodName,
    /// The images of its containers.
    pub images: Vec<String>,
    /// The runtime that its container IDs name, once a container has started.
    pub runtime: Option<String>,
}

/// A question that got no answer. Only ever shown, so each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    /// The server refused.
    #[error("this account may not {0}")]
    Forbidden(&'static str),
    /// Anything else.
    #[error("cannot {0}: {1}")]
    Failed(&'static str, Cause),
}

impl Survey {
    /// The runtime as the kubelet reports it, such as `containerd://2.1.9`.
    pub async fn runtime(&self) -> Result<String, SurveyError> {
        let get = async {
            let request = Request::new("/api/v1/nodes").get(&self.node, &GetParams::default())?;
            let node: Value = Server::new(&self.access).await?.send(request).await?.object(&NODE).await?;
            let runtime = node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str();
            Ok(runtime.ok_or("it has no status yet")?.to_owned())
        };
        self.ask("read the Node object", get).await
    }

    /// The node's pods, static ones included.
    pub async fn residents(&self) -> Result<Vec<Resident>, SurveyError> {
        let list = async {
            let selector =
                format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", self.node);
            let (server, mut residents) = (Server::new(&self.access).await?, Vec::new());
            let each = |json: &[u8]| {
                residents.push(resident(&serde_json::from_slice(json)?));
                Ok(())
            };
            // No token can expire within the doctor's timeout, so there is no second attempt.
            server.list(PODS, &selector, Paging::Pages, &LIST, each).await?;
            Ok(residents)
        };
        self.ask("list the node's pods", list).await
    }

    async fn ask<T>(
        &self,
        step: &'static str,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, SurveyError> {
        within(self.limit, request).await.map_err(|cause| match Refusal::of(&cause) {
            Some(refusal) if refusal.code == StatusCode::FORBIDDEN => SurveyError::Forbidden(step),
            Some(refusal) => SurveyError::Failed(step, refusal.message.clone().into()),
            None => SurveyError::Failed(step, cause),
        })
    }
}

const NODE: Keep = Keep::Fields(&[("status", Keep::Fields(&[("nodeInfo", NODE_INFO)]))]);
const NODE_INFO: Keep = Keep::Fields(&[("containerRuntimeVersion", Keep::SHORT)]);

const LIST: Keep = Keep::Fields(&list_keeping(Keep::Items(&POD)));
const POD: Keep = Keep::Fields(&[
    ("metadata", Keep::Fields(&[("namespace", Keep::SHORT), ("name", Keep::SHORT)])),
    ("spec", Keep::UpTo(MAX_PART_BYTES, &SPEC)),
    ("status", Keep::UpTo(MAX_PART_BYTES, &STATUS)),
]);
const SPEC: Keep = Keep::Fields(&[("containers", Keep::Fields(&[("image", Keep::All)]))]);
const STATUS: Keep = Keep::Fields(&[("containerStatuses", Keep::Fields(&[("containerID", Keep::All)]))]);

/// The images or IDs of about 1,000 containers. A larger pod is listed without them.
const MAX_PART_BYTES: usize = 128 << 10;

fn resident(pod: &Value) -> Resident {
    let metadata = |field| pod["metadata"][field].as_str().unwrap_or_default().to_owned();
    let mut ids = texts(&pod["status"]["containerStatuses"], "containerID");
    Resident {
        name: PodName { namespace: metadata("namespace"), name: metadata("name") },
        images: texts(&pod["spec"]["containers"], "image").map(Into::into).collect(),
        runtime: ids.find_map(|id| Some(id.split_once("://")?.0.into())),
    }
}

/// The same text field of each object in a list.
fn texts<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = &'a str> {
    list.as_array().into_iter().flatten().filter_map(move |object| object[field].as_str())
}

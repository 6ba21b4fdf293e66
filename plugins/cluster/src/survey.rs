//! One-off questions about what runs on a node.

use std::time::Duration;

use berth_model::PodName;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{GetParams, ListParams};
use kube::core::{ObjectList, Request};

use crate::Access;
use crate::api::{Cause, PODS, client, quietly};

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
    /// Its namespace and name.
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
            let node: Node = client(&self.access).await?.request(request).await?;
            let info = node.status.and_then(|status| status.node_info);
            Ok(info.ok_or("it has no status yet")?.container_runtime_version)
        };
        self.ask("read the Node object", get).await
    }

    /// The node's pods, static ones included.
    pub async fn residents(&self) -> Result<Vec<Resident>, SurveyError> {
        let list = async {
            let selector =
                format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", self.node);
            let request = Request::new(PODS).list(&ListParams::default().fields(&selector))?;
            let pods: ObjectList<Pod> = client(&self.access).await?.request(request).await?;
            Ok(pods.into_iter().map(resident).collect())
        };
        self.ask("list the node's pods", list).await
    }

    async fn ask<T>(
        &self,
        step: &'static str,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, SurveyError> {
        quietly(self.limit, request).await.map_err(|cause| match cause.downcast_ref() {
            Some(kube::Error::Api(status)) if status.code == FORBIDDEN => SurveyError::Forbidden(step),
            Some(kube::Error::Api(status)) => SurveyError::Failed(step, status.message.clone().into()),
            _ => SurveyError::Failed(step, cause),
        })
    }
}

const FORBIDDEN: u16 = 403;

fn resident(pod: Pod) -> Resident {
    let (namespace, name) =
        (pod.metadata.namespace.unwrap_or_default(), pod.metadata.name.unwrap_or_default());
    let containers = pod.spec.into_iter().flat_map(|spec| spec.containers);
    let statuses = pod.status.and_then(|status| status.container_statuses).unwrap_or_default();
    Resident {
        name: PodName { namespace, name },
        images: containers.filter_map(|container| container.image).collect(),
        runtime: statuses
            .iter()
            .find_map(|status| Some(status.container_id.as_ref()?.split_once("://")?.0.into())),
    }
}

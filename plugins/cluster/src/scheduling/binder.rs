//! The extender's writes.

use berth_model::{PodName, PodUid, Prediction};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::json;

use super::RequestError;
use crate::Access;
use crate::api::{Connection, Refusal};

/// Binds pods, and has the scheduler try them again. No request takes more than 30 seconds, and none is retried.
pub struct Binder(Connection);

/// A binding that was not confirmed.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct BindError {
    error: RequestError,
    /// The pod may have been bound all the same.
    pub is_in_doubt: bool,
}

impl Binder {
    /// Reads and sends nothing yet.
    pub fn new(access: Access) -> Self {
        Self(Connection::new(access))
    }

    /// The API server copies the prediction to the pod in the same write.
    pub async fn bind(
        &self,
        pod: &PodName,
        uid: &PodUid,
        node: &str,
        prediction: &Prediction,
    ) -> Result<(), BindError> {
        let mut binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": uid},
            "target": {"kind": "Node", "name": node},
        });
        if !prediction.is_empty() {
            binding["metadata"]["annotations"] = json!({Prediction::ANNOTATION: prediction.to_string()});
        }
        let request = pods(pod).create_subresource(
            "binding",
            &pod.name,
            &PostParams::default(),
            binding.to_string().into(),
        );
        self.0.call(request).await.map(drop).map_err(|cause| BindError {
            error: RequestError::new(format!("bind pod {pod}"), &cause),
            is_in_doubt: Refusal::code_of(&cause).is_none_or(|code| code.is_server_error()),
        })
    }

    /// Any change to a waiting pod makes the scheduler try it again. This one needs no right that a scheduler lacks.
    pub async fn wake(&self, pod: &PodName, uid: &PodUid) -> Result<(), RequestError> {
        let patch = json!({"metadata": {"uid": uid, "annotations": {"berth.dev/room-seen": Timestamp::now().to_string()}}});
        let request =
            pods(pod).patch_subresource("status", &pod.name, &PatchParams::default(), &Patch::Merge(patch));
        match self.0.call(request).await {
            // The pod has gone, and another may have its name.
            Err(cause)
                if Refusal::code_of(&cause).is_none_or(|code| !matches!(code.as_u16(), 404 | 409 | 422)) =>
            {
                Err(RequestError::new(format!("wake pod {pod}"), &cause))
            }
            _ => Ok(()),
        }
    }
}

fn pods(pod: &PodName) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace))
}

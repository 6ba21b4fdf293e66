//! One look at a cluster, with a person's kubeconfig.

use std::path::Path;

use serde::de::IgnoredAny;

use super::objects::{NAMES, Object, Watched};
use super::{ClusterPod, RawReport, RequestError};
use crate::api::{Cause, Collection, Limits, Paging, Refusal, Server, list_keeping};
use crate::filter::Keep;
use crate::watch::Query;

/// Reads a cluster as kubectl would reach it.
pub struct Kubectl(Server);

impl Kubectl {
    /// Without a file, `KUBECONFIG` or `~/.kube/config` counts. Nothing is sent yet.
    pub async fn new(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Self, RequestError> {
        let server = Server::as_kubectl(kubeconfig, context).await;
        server
            .map(Self)
            .map_err(|cause| RequestError::new("use the kubeconfig; name one with --kubeconfig", &cause))
    }

    /// Passes on every node's report.
    pub async fn reports(&self, each: impl FnMut(RawReport)) -> Result<(), RequestError> {
        self.list(each)
            .await
            .map_err(|cause| match Refusal::code_of(&cause).is_some_and(|code| code == 404) {
                true => "the cluster has no NodeReports; set the chart's reports.enabled".into(),
                false => cause,
            })
            .map_err(|cause| RequestError::new("list the nodes' reports", &cause))
    }

    /// Passes on every pod but mirror pods.
    pub async fn pods(&self, each: impl FnMut(ClusterPod)) -> Result<(), RequestError> {
        self.list(each).await.map_err(|cause| RequestError::new("list the cluster's pods", &cause))
    }

    /// The names of all nodes.
    pub async fn nodes(&self) -> Result<Vec<String>, RequestError> {
        const NODES: Collection =
            Collection { path: "/api/v1/nodes", items: "nodes", limits: &Limits::CLUSTER };
        const LIST: Keep = Keep::Fields(&list_keeping(Keep::Items(&Keep::Fields(&[("metadata", NAMES)]))));
        let mut names = Vec::new();
        let each = |json: &[u8]| {
            names.extend(serde_json::from_slice::<Object<IgnoredAny>>(json)?.metadata.name);
            Ok(())
        };
        let listed = self.0.list(NODES, "", Paging::Pages, &LIST, each).await;
        listed.map(|_| names).map_err(|cause| RequestError::new("list the cluster's nodes", &cause))
    }

    async fn list<T: Watched>(&self, mut each: impl FnMut(T)) -> Result<(), Cause> {
        let Query { collection, selector, fields, .. } = T::query();
        let each = |json: &[u8]| {
            T::parse(json)?.into_iter().for_each(&mut each);
            Ok(())
        };
        self.0.list(collection, &selector, Paging::Pages, &fields.0, each).await.map(drop)
    }
}

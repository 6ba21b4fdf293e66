//! Listing objects one at a time, whether or not the server splits the list into pages.

use std::time::Duration;

use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Cause, Server, Version, within};
use crate::filter::{Filter, Keep, Piece};

/// A kind of object, in all namespaces.
#[derive(Clone, Copy)]
pub(crate) struct Collection {
    pub(crate) path: &'static str,
    /// What messages call them.
    pub(crate) items: &'static str,
    pub(crate) limits: &'static Limits,
}

/// Of one list, with all its pages.
pub(crate) struct Limits {
    items: usize,
    pages: usize,
    sent_bytes: usize,
    /// What is left after filtering.
    kept_bytes: usize,
    timeout: Duration,
}

impl Limits {
    /// The bytes are those of more than 250 pods of the largest size that etcd stores by default. The server gives up
    /// on a single request after the same time.
    pub(crate) const NODE: Self = Self {
        items: MAX_PODS,
        pages: 1000,
        sent_bytes: 512 << 20,
        kept_bytes: MAX_KEPT_BYTES,
        timeout: Duration::from_secs(60),
    };

    /// Kubernetes supports 150,000 pods.
    pub(crate) const CLUSTER: Self = Self {
        items: 500_000,
        pages: 10_000,
        sent_bytes: 16 << 30,
        kept_bytes: 1 << 30,
        timeout: Duration::from_secs(600),
    };
}

/// Those of one node.
pub(crate) const PODS: Collection = Collection { path: "/api/v1/pods", items: "pods", limits: &Limits::NODE };

/// Pages spare the server's memory. berth's own does not depend on them.
const PAGE_ITEMS: u32 = 500;

/// A cluster keeps up to 12,500 finished pods by default, and one node can have them all.
pub(crate) const MAX_PODS: usize = 20_000;
/// What is left of all of a node's pods after filtering.
pub(crate) const MAX_KEPT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Paging {
    Pages,
    /// In one answer, which has no `continue` token that could expire.
    Whole,
}

/// The fields of a list, given what to keep of its `items`, which must be a [`Keep::Items`].
pub(crate) const fn list_keeping(items: Keep) -> [(&'static str, Keep); 2] {
    const METADATA: Keep = Keep::Fields(&[("resourceVersion", Keep::All), ("continue", Keep::All)]);
    [("metadata", METADATA), ("items", items)]
}

impl Server {
    /// Passes each selected object's filtered JSON to `each`. Naming no version makes this a consistent read: the
    /// list has every pod that was bound before the first page was asked for.
    pub(crate) async fn list(
        &self,
        Collection { path, items, limits }: Collection,
        selector: &str,
        paging: Paging,
        fields: &'static Keep,
        mut each: impl FnMut(&[u8]) -> Result<(), Cause>,
    ) -> Result<Version, Cause> {
        let mut params = ListParams::default().fields(selector);
        params.limit = (paging == Paging::Pages).then_some(PAGE_ITEMS);
        let (mut count, mut kept_bytes) = (0, 0);
        let mut take = |json: &[u8]| {
            (count, kept_bytes) = (count + 1, kept_bytes + json.len());
            if count > limits.items {
                return Err(format!("the list has over {} {items}", limits.items).into());
            }
            if kept_bytes > limits.kept_bytes {
                let mib = limits.kept_bytes >> 20;
                return Err(format!("the list has over {mib} MiB in the fields that berth reads").into());
            }
            each(json)
        };
        let pages = async {
            let mut sent_bytes = 0;
            for _ in 0..limits.pages {
                let body = self.send(Request::new(path).list(&params)?).await?;
                let mut reader = body.reader(Filter::new(fields)).with_max_bytes(limits.sent_bytes);
                let Page { metadata, .. } = loop {
                    match reader.require().await? {
                        Piece::Item(json) => take(&json)?,
                        Piece::Object(json) => break serde_json::from_slice(&json)?,
                    }
                };
                sent_bytes += reader.total_bytes();
                if sent_bytes > limits.sent_bytes {
                    return Err(format!("the list has over {} MiB", limits.sent_bytes >> 20).into());
                }
                match metadata.next.filter(|token| !token.is_empty()) {
                    None => return Ok(metadata.resource_version),
                    Some(token) if params.continue_token.as_ref() == Some(&token) => {
                        return Err("the list's continue token does not advance".into());
                    }
                    token => params.continue_token = token,
                }
            }
            Err(format!("the list has over {} pages", limits.pages).into())
        };
        within(limits.timeout, pages).await
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    /// The filter empties an array. Anything else must not pass for a node without pods.
    #[serde(rename = "items")]
    _items: Option<[IgnoredAny; 0]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: Version,
    #[serde(rename = "continue")]
    next: Option<String>,
}

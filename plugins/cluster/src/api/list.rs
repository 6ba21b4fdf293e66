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
}

pub(crate) const PODS: Collection = Collection { path: "/api/v1/pods", items: "pods" };

/// Pages spare the server's memory. berth's own does not depend on them.
const PAGE_ITEMS: u32 = 500;

/// A cluster keeps up to 12,500 finished pods by default, and one node can have them all.
pub(crate) const MAX_PODS: usize = 20_000;
const MAX_PAGES: usize = 1000;
/// What the server sends: more than 250 pods of the largest size that etcd stores by default.
const MAX_SENT_BYTES: usize = 512 << 20;
/// What is left of all pods after filtering.
pub(crate) const MAX_KEPT_BYTES: usize = 16 << 20;
/// For all pages together. The server gives up on a single request after as long.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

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
        Collection { path, items }: Collection,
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
            if count > MAX_PODS {
                return Err(format!("the list has over {MAX_PODS} {items}").into());
            }
            if kept_bytes > MAX_KEPT_BYTES {
                let mib = MAX_KEPT_BYTES >> 20;
                return Err(format!("the list has over {mib} MiB in the fields that berth reads").into());
            }
            each(json)
        };
        let pages = async {
            let mut sent_bytes = 0;
            for _ in 0..MAX_PAGES {
                let body = self.send(Request::new(path).list(&params)?).await?;
                let mut reader = body.reader(Filter::new(fields)).with_max_bytes(MAX_SENT_BYTES);
                let Page { metadata, .. } = loop {
                    match reader.require().await? {
                        Piece::Item(json) => take(&json)?,
                        Piece::Object(json) => break serde_json::from_slice(&json)?,
                    }
                };
                sent_bytes += reader.total_bytes();
                if sent_bytes > MAX_SENT_BYTES {
                    return Err(format!("the list has over {} MiB", MAX_SENT_BYTES >> 20).into());
                }
                match metadata.next.filter(|token| !token.is_empty()) {
                    None => return Ok(metadata.resource_version),
                    Some(token) if params.continue_token.as_ref() == Some(&token) => {
                        return Err("the list's continue token does not advance".into());
                    }
                    token => params.continue_token = token,
                }
            }
            Err(format!("the list has over {MAX_PAGES} pages").into())
        };
        within(LIST_TIMEOUT, pages).await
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

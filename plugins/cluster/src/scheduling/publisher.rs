//! Keeping an object that is named after a node, and owned by it, up to date.

use std::time::Duration;

use berth_model::describe;
use kube::api::{GetParams, Patch, PatchParams};
use kube::core::Request;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Access;
use crate::api::{Cause, Connection, Refusal};
use crate::backoff::Backoff;

/// After each write. Of all that changes meanwhile, only the last is written.
const PAUSE: Duration = Duration::from_millis(250);

/// The kinds of object that a node publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeObject {
    /// berth's own NodeReport.
    Report,
    /// The NodeResourceTopology that other schedulers read.
    Topology,
}

impl NodeObject {
    pub(super) const fn path(self) -> &'static str {
        match self {
            Self::Report => "/apis/berth.dev/v1alpha1/nodereports",
            Self::Topology => "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies",
        }
    }

    fn version_and_kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Report => ("berth.dev/v1alpha1", "NodeReport"),
            Self::Topology => ("topology.node.k8s.io/v1alpha2", "NodeResourceTopology"),
        }
    }
}

/// Writes the node's object whenever `source` changes, until its sender is dropped. `fields` gives all but the object's
/// kind and metadata, if there is anything to write yet.
pub async fn publish<T>(
    node: &str,
    access: Access,
    object: NodeObject,
    mut source: watch::Receiver<T>,
    fields: impl Fn(&T) -> Option<Value>,
) {
    let mut writer = Writer { connection: Connection::new(access), node, object, owner: None, uid: None };
    let (_, kind) = object.version_and_kind();
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
    let (mut written, mut is_failing) = (None, false);
    loop {
        let latest = fields(&source.borrow_and_update());
        let Some(latest) = latest.filter(|latest| written.as_ref() != Some(latest)) else {
            match source.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        };
        let outcome = writer.write(&latest).await;
        match (&outcome, is_failing) {
            (Ok(()), true) => info!("the node's {kind} is published again"),
            (Err(cause), false) => {
                warn!("cannot publish the node's {kind}, and keeps trying: {}", explain(cause))
            }
            _ => {}
        }
        // A write that failed may have landed.
        (written, is_failing) = (outcome.is_ok().then_some(latest), outcome.is_err());
        let pause = match outcome {
            Ok(()) => {
                backoff.reset();
                PAUSE
            }
            Err(cause) => backoff.next(Refusal::of(&cause).and_then(|refusal| refusal.retry_after)),
        };
        sleep(pause).await;
    }
}

struct Writer<'a> {
    connection: Connection,
    node: &'a str,
    object: NodeObject,
    /// The Node's UID. It is read again after a failure.
    owner: Option<String>,
    /// The object's own, at the last write.
    uid: Option<String>,
}

impl Writer<'_> {
    async fn write(&mut self, fields: &Value) -> Result<(), Cause> {
        let earlier = self.uid.clone();
        self.apply(fields.clone()).await?;
        // The object had gone, perhaps with its Node. Under a former Node's UID it would be collected again.
        if earlier.is_some_and(|earlier| Some(earlier) != self.uid) {
            self.owner = None;
            self.apply(fields.clone()).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, mut fields: Value) -> Result<(), Cause> {
        let owner = match self.owner.take() {
            Some(owner) => owner,
            None => {
                let request = Request::new("/api/v1/nodes").get_metadata(self.node, &GetParams::default());
                self.connection.call(request).await?.ok_or("the Node has no UID")?
            }
        };
        let (version, kind) = self.object.version_and_kind();
        (fields["apiVersion"], fields["kind"]) = (version.into(), kind.into());
        let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": owner}]);
        fields["metadata"] = json!({"name": self.node, "ownerReferences": owners});
        let params = PatchParams::apply("berth").force();
        self.uid = self
            .connection
            .call(Request::new(self.object.path()).patch_metadata(self.node, &params, &Patch::Apply(fields)))
            .await?;
        self.owner = Some(owner);
        Ok(())
    }
}

fn explain(cause: &Cause) -> String {
    match Refusal::of(cause) {
        // The answer for a missing Node names its kind.
        Some(refusal) if refusal.code == 404 && !refusal.message.starts_with("nodes ") => {
            "the cluster lacks its CustomResourceDefinition; see docs/scheduling.md".into()
        }
        _ => describe(cause.as_ref()),
    }
}

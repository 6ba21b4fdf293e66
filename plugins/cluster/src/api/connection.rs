//! Many short requests over the same few connections.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};

use super::{Access, Cause, REQUEST_TIMEOUT, Refusal, Server, within};
use crate::filter::Keep;

/// Each needs a connection of its own.
const MAX_PARALLEL: usize = 16;

const UID: Keep = Keep::Fields(&[("metadata", Keep::Fields(&[("uid", Keep::SHORT)]))]);

pub(crate) struct Connection {
    access: Access,
    server: Mutex<Option<Arc<Server>>>,
    turns: Semaphore,
}

impl Connection {
    /// Reads and sends nothing yet.
    pub(crate) fn new(access: Access) -> Self {
        Self { access, server: Mutex::default(), turns: Semaphore::new(MAX_PARALLEL) }
    }

    /// Returns the UID of the object in the answer, if it has one.
    pub(crate) async fn call(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Option<String>, Cause> {
        let exchange = async {
            let _turn = self.turns.acquire().await?;
            let object: Value = self.server().await?.send(request?).await?.object(&UID).await?;
            Ok(object["metadata"]["uid"].as_str().map(str::to_owned))
        };
        let outcome = within(REQUEST_TIMEOUT, exchange).await;
        // The credentials may be what failed.
        if outcome.as_ref().is_err_and(|cause| Refusal::code_of(cause).is_none_or(|code| code == 401)) {
            self.server.lock().await.take();
        }
        outcome
    }

    async fn server(&self) -> Result<Arc<Server>, Cause> {
        let mut server = self.server.lock().await;
        Ok(match &*server {
            Some(server) => server.clone(),
            None => server.insert(Arc::new(Server::new(&self.access).await?)).clone(),
        })
    }
}

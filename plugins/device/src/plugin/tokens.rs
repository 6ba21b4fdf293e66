//! The resource whose devices are tokens for free CPUs. See `docs/devices.md`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_managers::{ResourceName, Token};
use tokio::sync::watch;
use tonic::Status;

use super::proto::{ContainerAllocateResponse, Device};
use super::registration;
use super::service::{Plugin, listed};

/// Serves the latest `tokens` to whichever kubelet comes, until dropped. It registers once there are some.
pub async fn serve_tokens(plugin_dir: &Path, tokens: watch::Receiver<Vec<Token>>) {
    serve(plugin_dir, tokens, Duration::from_secs(1)).await;
}

pub(super) async fn serve(plugin_dir: &Path, mut tokens: watch::Receiver<Vec<Token>>, tick: Duration) {
    if tokens.wait_for(|tokens| !tokens.is_empty()).await.is_ok() {
        registration::maintain(Arc::new(Tokens { name: Token::RESOURCE.into(), tokens }), plugin_dir, tick)
            .await;
    }
}

struct Tokens {
    name: ResourceName,
    tokens: watch::Receiver<Vec<Token>>,
}

impl Plugin for Tokens {
    type Stock = Vec<Token>;

    fn name(&self) -> &ResourceName {
        &self.name
    }

    fn stock(&self) -> watch::Receiver<Vec<Token>> {
        self.tokens.clone()
    }

    fn list(tokens: &Vec<Token>) -> Vec<Device> {
        tokens.iter().map(|token| listed(&token.id(), !token.is_withdrawn, [token.node])).collect()
    }

    /// Even a token that has just been withdrawn is given: its pod can wait for room, and an error would fail it.
    fn allocate(&self, _: &[String]) -> Result<ContainerAllocateResponse, Status> {
        Ok(ContainerAllocateResponse::default())
    }
}

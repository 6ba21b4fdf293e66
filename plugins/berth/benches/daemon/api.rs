//! An API server on loopback that lists pods, streams their changes and accepts events.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use crate::workload::Workload;

/// A real server breaks its silence this often, and berth takes a longer one for a dead connection.
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
const BOOKMARK: &str = "{\"type\":\"BOOKMARK\",\"object\":{\"metadata\":{\"resourceVersion\":\"1\"}}}\n";

#[derive(Clone, Default)]
pub(crate) struct Api(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    manifests: BTreeMap<String, String>,
    changes: Option<UnboundedSender<String>>,
    /// The changes since the latest list, until a watch takes them over.
    unwatched: Option<UnboundedReceiver<String>>,
    is_watched: bool,
    events: usize,
}

impl Api {
    /// Starts to serve, and returns a kubeconfig that leads here.
    pub(crate) async fn serve(&self) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let server = format!("http://{}", listener.local_addr()?);
        let api = self.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                // A request that fails shows as a warning in the daemon's log.
                tokio::spawn(api.clone().answer(stream));
            }
        });
        let config = json!({
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "users": [{"name": "bench", "user": {}}],
            "clusters": [{"name": "bench", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        });
        Ok(config.to_string())
    }

    pub(crate) fn add(&self, workload: &Workload) {
        let (mut state, manifest) = (self.state(), workload.manifest());
        state.announce("ADDED", &manifest);
        state.manifests.insert(workload.pod.uid.clone(), manifest);
    }

    pub(crate) fn delete(&self, workload: &Workload) {
        let mut state = self.state();
        if let Some(manifest) = state.manifests.remove(&workload.pod.uid) {
            state.announce("DELETED", &manifest);
        }
    }

    pub(crate) fn forget_watch(&self) {
        self.state().is_watched = false;
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.state().is_watched
    }

    /// How many events have been posted.
    pub(crate) fn events(&self) -> usize {
        self.state().events
    }

    async fn answer(self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head).await? > 0, "the request was cut short");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(Ok(0), str::parse)?];
        stream.read_exact(&mut body).await?;
        // Closing the connection ends the body.
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").await?;
        if head.starts_with("POST ") {
            self.state().events += 1;
            stream.write_all(&body).await?;
        } else if head.contains("watch=true") {
            let mut changes = self.state().unwatched.take().context("a watch came without a list")?;
            self.state().is_watched = true;
            while let Some(line) =
                timeout(BOOKMARK_EVERY, changes.recv()).await.unwrap_or_else(|_| Some(BOOKMARK.into()))
            {
                stream.write_all(line.as_bytes()).await?;
            }
        } else {
            let list = self.state().list();
            stream.write_all(list.as_bytes()).await?;
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn list(&mut self) -> String {
        let (changes, unwatched) = unbounded_channel();
        (self.changes, self.unwatched) = (Some(changes), Some(unwatched));
        let items = itertools::join(self.manifests.values(), ",");
        format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{items}]}}"#)
    }

    fn announce(&self, kind: &str, manifest: &str) {
        if let Some(changes) = &self.changes {
            // A daemon that has gone lists again.
            let _ = changes.send(format!("{{\"type\":\"{kind}\",\"object\":{manifest}}}\n"));
        }
    }
}

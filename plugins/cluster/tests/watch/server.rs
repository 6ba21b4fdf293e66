//! An API server on loopback whose every answer the test gives.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use berth_cluster::{Access, ApiClient, ClaimReader, Survey, follow_pods};
use berth_model::PodEvent;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub(crate) struct Server {
    listener: TcpListener,
    folder: TempDir,
}

/// A request that waits for its answer. Dropping it cuts the connection.
pub(crate) struct Request {
    pub(crate) target: String,
    head: String,
    stream: BufReader<TcpStream>,
}

impl Server {
    pub(crate) async fn new() -> Self {
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap(), folder: TempDir::new().unwrap() }
    }

    pub(crate) fn write_kubeconfig(&self) {
        self.write_kubeconfig_for(json!({}));
    }

    /// Returns the token's path, where there is no file yet.
    pub(crate) fn write_kubeconfig_with_token_file(&self) -> PathBuf {
        let token = self.folder.path().join("token");
        self.write_kubeconfig_for(json!({"tokenFile": token}));
        token
    }

    fn write_kubeconfig_for(&self, user: Value) {
        let server = format!("http://{}", self.listener.local_addr().unwrap());
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": user}],
            "clusters": [{"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        });
        fs::write(self.kubeconfig(), config.to_string()).unwrap();
    }

    pub(crate) fn start_watch(&self) -> (mpsc::Receiver<PodEvent>, JoinHandle<()>) {
        let (sender, events) = mpsc::channel(16);
        (events, tokio::spawn(follow_pods("node-1".into(), Access::Kubeconfig(self.kubeconfig()), sender)))
    }

    pub(crate) fn client(&self) -> ApiClient {
        ApiClient::new("node-1".into(), Access::Kubeconfig(self.kubeconfig()))
    }

    pub(crate) fn claim_reader(&self) -> ClaimReader {
        ClaimReader::new("node-1".into(), Access::Kubeconfig(self.kubeconfig()))
    }

    pub(crate) fn survey(&self) -> Survey {
        Survey {
            node: "node-1".into(),
            access: Access::Kubeconfig(self.kubeconfig()),
            limit: Duration::from_secs(60),
        }
    }

    /// Accepts a request while the clock runs fast. Small steps keep the client's own timeouts from firing.
    pub(crate) async fn accept_skipping_time(&self) -> Request {
        loop {
            if let Ok(accepted) = tokio::time::timeout(Duration::from_millis(1), self.listener.accept()).await
            {
                return Request::read(accepted.unwrap().0).await;
            }
            tokio::time::pause();
            tokio::time::advance(Duration::from_millis(100)).await;
            tokio::time::resume();
        }
    }

    pub(crate) async fn expect_post(&self, path: &str) -> (Request, Value) {
        let mut request = self.accept().await;
        assert!(request.head.starts_with("POST "), "{}", request.head);
        assert_eq!(request.target.trim_end_matches('?'), path);
        let mut body = vec![0; request.header("content-length").unwrap().parse().unwrap()];
        request.stream.read_exact(&mut body).await.unwrap();
        (request, serde_json::from_slice(&body).unwrap())
    }

    pub(crate) async fn expect_list(&self) -> Request {
        let request = self.accept_for_node().await;
        assert!(!request.target.contains("watch=true"), "{}", request.target);
        request
    }

    pub(crate) async fn expect_watch(&self, since: &str) -> Request {
        let request = self.accept_for_node().await;
        assert!(request.target.contains("watch=true"), "{}", request.target);
        assert!(request.target.ends_with(&format!("resourceVersion={since}")), "{}", request.target);
        request
    }

    async fn accept_for_node(&self) -> Request {
        let request = self.accept().await;
        assert!(request.target.contains("fieldSelector=spec.nodeName%3Dnode-1"), "{}", request.target);
        request
    }

    pub(crate) async fn accept(&self) -> Request {
        Request::read(self.listener.accept().await.unwrap().0).await
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }
}

impl Request {
    async fn read(stream: TcpStream) -> Self {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        Self { target: head.split(' ').nth(1).unwrap().into(), head, stream }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub(crate) async fn list(self, version: &str, pods: &[Value]) {
        self.answer(200, json!({"metadata": {"resourceVersion": version}, "items": pods})).await;
    }

    pub(crate) async fn fail(self, code: u16) {
        self.answer(code, json!({"kind": "Status", "status": "Failure", "code": code, "message": "no"}))
            .await;
    }

    pub(crate) async fn page(self, version: &str, next: &str, pods: &[Value]) {
        self.answer(200, json!({"metadata": {"resourceVersion": version, "continue": next}, "items": pods}))
            .await;
    }

    /// Sheds the request as priority and fairness does: with a header and plain text.
    pub(crate) async fn throttle(mut self, seconds: u32) {
        self.head(429, &format!("retry-after: {seconds}\r\n")).await;
        self.chunk("Too many requests, please try again later.\n").await;
        self.close().await;
    }

    /// Repeats `more` until the client hangs up, and returns how many bytes that took.
    pub(crate) async fn flood(mut self, code: u16, start: &str, more: &str) -> usize {
        self.head(code, "").await;
        self.chunk(&format!(" {start}")).await;
        let mut sent = 0;
        while self.chunk(more).await {
            sent += more.len();
        }
        sent
    }

    pub(crate) async fn open(mut self) -> Self {
        self.head(200, "").await;
        self
    }

    pub(crate) async fn event(&mut self, kind: &str, object: Value) {
        self.chunk(&format!("{}\n", json!({"type": kind, "object": object}))).await;
    }

    pub(crate) async fn close(mut self) {
        self.chunk("").await;
    }

    pub(crate) async fn answer(mut self, code: u16, body: Value) {
        self.head(code, "").await;
        self.chunk(&body.to_string()).await;
        self.close().await;
    }

    async fn head(&mut self, code: u16, extra: &str) {
        let head =
            format!("HTTP/1.1 {code} -\r\n{extra}connection: close\r\ntransfer-encoding: chunked\r\n\r\n");
        self.stream.write_all(head.as_bytes()).await.unwrap();
    }

    /// Returns whether the client is still there.
    pub(crate) async fn chunk(&mut self, text: &str) -> bool {
        self.stream.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes()).await.is_ok()
    }
}

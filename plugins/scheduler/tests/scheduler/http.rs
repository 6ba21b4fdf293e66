//! The extender's socket, while it cannot reach an API server.

use std::net::SocketAddr;

use berth_cluster::Access;
use berth_scheduler::{Cluster, Extender, Scoring};
use prometheus_client::registry::Registry;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::world::SILENCE;

async fn post(address: SocketAddr, verb: &str, body: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request =
        format!("POST /{verb} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    format!("{} {}", &answer[9..12], answer.split_once("\r\n\r\n").unwrap().1)
}

#[tokio::test]
async fn each_call_that_cannot_be_answered_is_told_why_and_ordinary_pods_pass() {
    let (listener, access) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Access::Kubeconfig("/nonexistent".into()));
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        Extender::new(Cluster::new(Scoring::Pack, SILENCE), access, &mut Registry::default()).run(listener),
    );
    let pod = |limits| json!({"metadata": {"uid": "u"}, "spec": {"containers": [{"name": "a", "resources": {"limits": limits}}]}});
    let (ordinary, pinned) = (pod(json!({})), pod(json!({"cpu": 1, "memory": "1Gi"})));
    let question = |pod| json!({"Pod": pod, "Nodes": null, "NodeNames": ["a"]}).to_string();
    let victims = json!({"a": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}, "b": {"Pods": null, "NumPDBViolations": 0}});
    for (verb, body, expected) in [
        ("filter", question(&ordinary), r#"200 {"NodeNames":["a"]}"#),
        ("prioritize", question(&pinned), "200 []"),
        ("filter", question(&pinned), r#"200 {"Error":"berth has yet to list"#),
        (
            "filter",
            json!({"Pod": pinned, "Nodes": {"items": []}}).to_string(),
            r#"200 {"Error":"berth takes nodes by name"#,
        ),
        ("filter", "[".repeat(100_000), r#"200 {"Error":"berth cannot read the request"#),
        (
            "preempt",
            json!({"Pod": ordinary, "NodeNameToMetaVictims": victims}).to_string(),
            r#"200 {"NodeNameToMetaVictims":{"a":{"Pods":[{"UID":"v"}],"NumPDBViolations":1}}}"#,
        ),
        (
            "bind",
            json!({"PodName": "a", "PodNamespace": "b", "PodUID": "c", "Node": "a"}).to_string(),
            r#"200 {"Error":"berth has not been asked"#,
        ),
        ("bind", "{}".into(), "400 berth cannot read the request: missing field"),
        ("bind", " ".repeat(4097), "413 the request is over 4 KiB"),
        ("score", String::new(), "404 POST to /filter"),
    ] {
        let answer = post(address, verb, &body).await;
        assert!(answer.starts_with(expected), "{verb}: {answer}");
    }
}

//! Clients that misbehave, on the HTTP port and on the control socket.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use berth_nri::testing::Options;

use crate::node::Node;
use crate::{pinned, started};

/// More than either server takes, and few enough for the usual limit on this process's descriptors.
const CROWD: usize = 150;

fn http_client(node: &Node, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(node.address()).unwrap();
    // The daemon may close before it has read all.
    let _ = stream.write_all(request.as_bytes());
    stream
}

fn control_client(node: &Node, request: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect(node.path("state/control.sock")).unwrap();
    let _ = stream.write_all(request);
    stream
}

/// What comes before the daemon closes the connection. Closing with input unread is a reset.
fn answer(mut stream: impl Read) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8(answer).unwrap()
}

/// A daemon that may have only `descriptors` open.
async fn started_with(descriptors: u32) -> Node {
    let mut node = Node::new(Options::default());
    let (daemon, mut shell) = (node.command(), Command::new("sh"));
    shell.current_dir(node.path("")).arg("-c").arg(format!(r#"ulimit -n {descriptors} && exec "$0" "$@""#));
    shell.arg(daemon.get_program()).args(daemon.get_args());
    node.start_with(shell).await;
    node
}

#[tokio::test]
async fn an_http_crowd_leaves_descriptors_for_probes_scrapes_and_admissions() {
    let mut node = started_with(120).await;
    for (name, request, cpus) in [
        ("silent", "", "2-3"),
        ("unfinished", "GET /healthz HTTP/1.1\r\nHost:", "4-5"),
        ("bodiless", "GET /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n", "6-7"),
        ("deaf", "GET /metrics HTTP/1.1\r\n\r\n", "8-9"),
    ] {
        let _crowd: Vec<_> = (0..CROWD).map(|_| http_client(&node, request)).collect();
        assert!(node.get("/healthz").starts_with("HTTP/1.0 200"), "{name}");
        assert!(node.get("/metrics").contains("berth_build_info"), "{name}");
        assert_eq!(node.run(name, 2000).await.unwrap(), pinned(cpus));
    }
    assert!(!node.log().contains("cannot accept"), "{}", node.log());
}

#[tokio::test]
async fn a_probe_is_answered_although_a_crowd_has_taken_the_last_descriptor() {
    let node = started_with(48).await;
    let _crowd: Vec<_> = (0..60).map(|_| http_client(&node, "")).collect();
    assert!(node.get("/healthz").starts_with("HTTP/1.0 200"));
    node.until(|node| node.log().contains("cannot accept a connection")).await;
}

#[tokio::test]
async fn a_connection_carries_one_request_of_bounded_size() {
    let node = started().await;
    let pipelined = answer(http_client(&node, &"GET /healthz HTTP/1.1\r\n\r\n".repeat(3)));
    assert_eq!(pipelined.matches("HTTP/1.1 200").count(), 1, "{pipelined}");
    assert!(pipelined.contains("connection: close"), "{pipelined}");

    let huge =
        answer(http_client(&node, &format!("GET /healthz HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000))));
    assert!(huge.starts_with("HTTP/1.1 431"), "{huge}");

    for request in [&[b' '; 20_000][..], b"\xff\n"] {
        assert!(answer(control_client(&node, request)).contains("does not know this request"));
    }
}

#[tokio::test]
async fn a_request_that_is_never_finished_times_out() {
    let node = started().await;
    let (http, control) = (http_client(&node, "GET /hea"), control_client(&node, b"\"Sta"));
    assert_eq!([answer(http), answer(control)], ["", ""]);
}

#[tokio::test]
async fn a_crowd_on_the_control_socket_leaves_room_for_status_and_admissions() {
    let mut node = started_with(120).await;
    for (name, request, cpus) in
        [("silent", "", "2-3"), ("unfinished", "\"Sta", "4-5"), ("deaf", "\"Status\"\n", "6-7")]
    {
        let _crowd: Vec<_> = (0..CROWD).map(|_| control_client(&node, request.as_bytes())).collect();
        assert!(node.ask("status").await.unwrap().contains("Shared pool"), "{name}");
        assert_eq!(node.run(name, 2000).await.unwrap(), pinned(cpus));
    }
    assert!(node.kubelet.calls() < CROWD, "{} calls", node.kubelet.calls());
    assert!(!node.log().contains("cannot accept"), "{}", node.log());
}

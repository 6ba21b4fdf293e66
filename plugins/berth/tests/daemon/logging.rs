//! The log on streams that fail, and text from outside in the log and in answers.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

use berth_nri::testing::Options;
use serde_json::{Value, json};

use crate::node::{self, Node};
use crate::pinned;

const HOSTILE: &str = "a\nFORGED\r\u{1b}[2J\u{9b}\u{2028}z";

fn is_harmless(text: &str) -> bool {
    !text.contains(['\r', '\u{1b}', '\u{9b}', '\u{2028}']) && !text.contains("\nFORGED")
}

/// A daemon that logs to a pipe, the pipe, and the daemon's HTTP address.
async fn started_on_a_pipe() -> (Node, BufReader<PipeReader>, String) {
    let (mut node, (reader, writer)) = (Node::new(Options::default()), io::pipe().unwrap());
    let mut command = node.command();
    command.stderr(writer);
    node.spawn(command).await;
    let mut log = BufReader::new(reader);
    let address = (&mut log).lines().find_map(|line| node::address(&line.unwrap())).unwrap();
    (node, log, address)
}

fn lost_lines(address: &str) -> u64 {
    let metrics = node::get(address, "/metrics");
    metrics
        .lines()
        .find_map(|line| line.strip_prefix("berth_log_lines_lost_total "))
        .unwrap()
        .parse()
        .unwrap()
}

#[tokio::test]
async fn a_log_on_a_full_disk_does_not_stop_the_daemon() {
    let mut node = Node::new(Options::default());
    let mut command = node.command();
    command.stderr(File::options().write(true).open("/dev/full").unwrap());
    node.spawn(command).await;
    assert_eq!(node.run("db", 2000).await.unwrap(), pinned("2-3"));
}

#[tokio::test]
async fn lines_for_a_closed_pipe_are_counted() {
    let (mut node, log, address) = started_on_a_pipe().await;
    assert_eq!(lost_lines(&address), 0);
    drop(log);
    assert_eq!(node.run("db", 2000).await.unwrap(), pinned("2-3"));
    node.until(|_| lost_lines(&address) > 0).await;
}

#[tokio::test]
async fn a_pipe_that_nobody_reads_holds_up_neither_admissions_nor_the_exit() {
    let (mut node, _log, address) = started_on_a_pipe().await;
    // Each refusal is logged with the pod's name.
    for index in 0..300 {
        node.run_named(&format!("huge{index}"), &"x".repeat(8000), 99_000).await.unwrap_err();
    }
    node.until(|_| lost_lines(&address) > 0).await;
    assert_eq!(node.run("db", 2000).await.unwrap(), pinned("2-3"));
    assert!(node.terminate_daemon().await.success());
}

#[tokio::test]
async fn a_fatal_error_is_written_before_the_exit_and_stays_on_its_line() {
    let node = Node::new(Options::default());
    for format in ["text", "json"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.args(node.command().get_args().filter(|arg| *arg != "--cgroup-root=cgroup"));
        command.current_dir(node.path("")).args(["--log-format", format, "--cgroup-root", HOSTILE]);
        let output = command.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), log.lines().count()), (Some(1), 1), "{log}");
        assert!(is_harmless(&log) && log.contains(r"a\nFORGED\r"), "{log}");
        if format == "json" {
            let line: Value = serde_json::from_str(&log).unwrap();
            assert!(line["message"].as_str().unwrap().contains(HOSTILE), "{log}");
        }
    }
}

#[tokio::test]
async fn a_pods_name_stays_text_in_the_log_and_in_the_status() {
    let mut node = crate::started().await;
    node.run_named("db", HOSTILE, 2000).await.unwrap();
    node.until(|node| node.log().contains(r"default/a\nFORGED\r\u{1b}[2J")).await;
    let mut json = Command::new(env!("CARGO_BIN_EXE_berth"));
    json.args(["status", "-o", "json", "--state-dir"]).arg(node.path("state"));
    let json = tokio::task::spawn_blocking(move || json.output()).await.unwrap().unwrap().stdout;
    assert_eq!(serde_json::from_slice::<Value>(&json).unwrap()["pods"][0]["name"], HOSTILE);
    for text in [node.log(), node.ask("status").await.unwrap(), String::from_utf8(json).unwrap()] {
        assert!(is_harmless(&text), "{text}");
    }
}

#[tokio::test]
async fn an_error_from_the_daemon_keeps_only_the_line_breaks_of_its_list() {
    let node = Node::new(Options::default());
    fs::create_dir(node.path("state")).unwrap();
    let daemon = UnixListener::bind(node.path("state/control.sock")).unwrap();
    std::thread::spawn(move || {
        let mut stream = daemon.accept().unwrap().0;
        BufReader::new(&stream).read_line(&mut String::new()).unwrap();
        write!(stream, "{}", json!({"Err": format!("refused:\n  pod {HOSTILE}")})).unwrap();
    });
    let error = node.ask("release").await.unwrap_err();
    assert!(is_harmless(&error) && error.starts_with("error: refused:\n  pod a\\nFORGED"), "{error}");
}

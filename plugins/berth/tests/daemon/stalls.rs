//! Files that never answer. Opening a FIFO blocks as a stalled disk does, for as long as nobody opens its other end.

use std::fs;
use std::path::Path;
use std::process::Command;

use berth_nri::Adjustment;

use crate::node::get;
use crate::{pinned, started};

fn stall(path: &Path) {
    let fifo = path.with_extension("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    fs::rename(fifo, path).unwrap();
}

#[tokio::test]
async fn a_stalled_save_holds_up_neither_shared_containers_nor_restarts_nor_the_status() {
    let mut node = started().await;
    node.run("gone", 2000).await.unwrap();
    node.run("kept", 2000).await.unwrap();
    stall(&node.path("state/state.json.new"));
    node.delete("gone").await;
    node.until(|node| node.log().contains("pod default/gone: released")).await;

    assert_eq!(node.run("half", 500).await.unwrap(), Adjustment::default());
    node.runtime.remove("kept").await.unwrap();
    assert_eq!(node.run("kept", 2000).await.unwrap(), pinned("4-5"));
    assert!(!node.ask("status").await.unwrap().contains("default/gone"));
    node.until(|node| node.log().contains("the disk did not finish the write in time")).await;
    assert!(node.state().contains("gone"), "the save did not stall: {}", node.state());
}

#[tokio::test]
async fn the_probes_answer_while_an_admission_waits_for_the_disk() {
    let mut node = started().await;
    node.run("first", 2000).await.unwrap();
    let (draft, address) = (node.path("state/state.json.new"), node.address());
    stall(&draft);
    let probe = tokio::task::spawn_blocking(move || {
        let answers = [(); 20].map(|()| get(&address, "/healthz"));
        // Only now can the write go on. It fails, since a FIFO cannot be synced.
        fs::read(draft).unwrap();
        answers
    });
    // A static pod starts all the same.
    assert_eq!(node.run("second", 2000).await.unwrap(), Adjustment::default());
    node.until(|node| node.log().contains("runs unpinned: cannot save berth's state: cannot write")).await;
    assert!(probe.await.unwrap().iter().all(|answer| answer.starts_with("HTTP/1.0 200")));
}

#[tokio::test]
async fn a_settings_file_that_hangs_holds_up_no_admission() {
    let mut node = started().await;
    stall(&node.path("config.yaml"));
    // This returns once the daemon has opened the file, and its read then lasts until the writer is dropped.
    let path = node.path("config.yaml");
    let _writer = tokio::task::spawn_blocking(|| fs::File::create(path).unwrap()).await.unwrap();
    assert_eq!(node.run("db", 2000).await.unwrap(), pinned("2-3"));
}

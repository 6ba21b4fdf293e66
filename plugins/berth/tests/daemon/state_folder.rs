//! The state folder, removed under a running daemon.

use std::fs;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use berth_device::PodResources;

use crate::{pinned, started};

#[tokio::test]
async fn the_sockets_the_state_and_the_lock_come_back_in_a_new_folder() {
    let mut node = started().await;
    node.run("before", 2000).await.unwrap();
    // In one step, since the daemon may put a file back while a folder is being emptied.
    fs::rename(node.path("state"), node.path("old")).unwrap();
    fs::remove_dir_all(node.path("old")).unwrap();

    let sockets = ["state/control.sock", "state/pod-resources/kubelet.sock"].map(|name| node.path(name));
    node.until(|_| sockets.iter().all(|socket| UnixStream::connect(socket).is_ok())).await;
    assert!(node.ask("status").await.unwrap().contains("default/before"));
    let [_, endpoint] = sockets;
    assert!(PodResources::new(endpoint).kubelet_manages(Duration::from_secs(60)).await.unwrap().cpus);

    assert_eq!(node.run("after", 2000).await.unwrap(), pinned("4-5"));
    assert!(node.state().contains("before") && node.state().contains("after"), "{}", node.state());
    assert!(String::from_utf8(node.command().output().unwrap().stderr).unwrap().contains("is locked"));
}

#[tokio::test]
async fn removed_files_are_written_again_unasked() {
    let mut node = started().await;
    node.run("db", 2000).await.unwrap();
    let files = ["state/state.json", "state/settings.yaml"].map(|name| node.path(name));
    node.until(|_| files.iter().all(|file| file.exists())).await;
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    node.until(|_| files.iter().all(|file| file.exists())).await;
    assert!(node.state().contains(r#""cpus":"2-3""#), "{}", node.state());
}

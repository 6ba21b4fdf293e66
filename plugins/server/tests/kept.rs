//! Sockets that come back, in real folders and on a paused clock.
#![cfg(test)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_server::{FolderMode, KeptSocket, Listener};
use tempfile::TempDir;
use tokio::time::timeout;

fn bound() -> (TempDir, PathBuf, KeptSocket) {
    let root = TempDir::new().unwrap();
    let path = root.path().join("state/a.sock");
    let socket = KeptSocket::bind(&path, FolderMode::Unchanged).unwrap();
    (root, path, socket)
}

async fn let_it_check(socket: &mut KeptSocket) {
    timeout(Duration::from_secs(5), socket.accept()).await.unwrap_err();
}

async fn expect_back(socket: &mut KeptSocket, path: &Path) {
    let_it_check(socket).await;
    let _client = UnixStream::connect(path).unwrap();
    socket.accept().await.unwrap();
    assert_eq!((mode(path.parent().unwrap()), mode(path)), (0o700, 0o600));
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test(start_paused = true)]
async fn a_socket_comes_back_however_it_went() {
    let (root, path, mut socket) = bound();
    let folder = path.parent().unwrap();
    fs::remove_file(&path).unwrap();
    expect_back(&mut socket, &path).await;

    fs::remove_dir_all(folder).unwrap();
    expect_back(&mut socket, &path).await;

    fs::rename(folder, root.path().join("old")).unwrap();
    expect_back(&mut socket, &path).await;

    fs::remove_file(&path).unwrap();
    fs::write(&path, "not a socket").unwrap();
    expect_back(&mut socket, &path).await;
}

#[tokio::test(start_paused = true)]
async fn an_obstacle_is_waited_out() {
    let (_root, path, mut socket) = bound();
    let folder = path.parent().unwrap();
    fs::remove_dir_all(folder).unwrap();
    fs::write(folder, "not a folder").unwrap();
    let_it_check(&mut socket).await;
    fs::remove_file(folder).unwrap();
    expect_back(&mut socket, &path).await;
}

#[tokio::test(start_paused = true)]
async fn another_listeners_socket_is_left_alone_while_it_listens() {
    let (_root, path, mut socket) = bound();
    fs::remove_file(&path).unwrap();
    let other = UnixListener::bind(&path).unwrap();
    let_it_check(&mut socket).await;
    assert!(UnixStream::connect(&path).is_ok());
    let_it_check(&mut socket).await;

    drop(other);
    expect_back(&mut socket, &path).await;
}

#[tokio::test]
async fn only_a_folder_of_the_sockets_own_has_its_mode_changed() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    for (asked, expected) in [(FolderMode::Unchanged, 0o755), (FolderMode::Private, 0o700)] {
        KeptSocket::bind(&folder.path().join("a.sock"), asked).unwrap();
        assert_eq!(mode(folder.path()), expected);
    }
}

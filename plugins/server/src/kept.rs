//! A socket that is made again when its file or its folder goes.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::{Listener, Socket};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// What becomes of the mode of a socket's folder that exists already. A new folder always gets 0700.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FolderMode {
    /// The mode stays, since the folder has other uses.
    Unchanged,
    /// The mode becomes 0700.
    Private,
}

/// A [`Socket`] that checks its path every few seconds while it is being served.
#[derive(Debug)]
pub struct KeptSocket {
    socket: Socket,
    path: PathBuf,
    mode: FolderMode,
    next_check: Instant,
    /// Why the socket could not be made last time, so that a lasting cause is logged once.
    failure: Option<ErrorKind>,
}

impl KeptSocket {
    /// Creates the folder if it is missing, and then does as [`Socket::bind`].
    pub fn bind(path: &Path, mode: FolderMode) -> io::Result<Self> {
        let next_check = Instant::now() + CHECK_INTERVAL;
        Ok(Self { socket: bind(path, mode)?, path: path.to_owned(), mode, next_check, failure: None })
    }

    async fn restore(&mut self) {
        match self.bind_again().await {
            Ok(socket) => {
                warn!("{} was removed or replaced; listening there again", self.path.display());
                (self.socket, self.failure) = (socket, None);
            }
            Err(error) => {
                if self.failure.replace(error.kind()) != Some(error.kind()) {
                    warn!("cannot listen at {} again: {error}; still trying", self.path.display());
                }
            }
        }
    }

    async fn bind_again(&self) -> io::Result<Socket> {
        // A second daemon may have taken a new folder, and keeps its sockets. A full backlog shows as `WouldBlock`.
        if let Ok(_) | Err(ErrorKind::WouldBlock) =
            UnixStream::connect(&self.path).await.map_err(|error| error.kind())
        {
            return Err(io::Error::new(ErrorKind::AddrInUse, "another process listens there"));
        }
        // Making files can wait for a slow disk.
        let (path, mode) = (self.path.clone(), self.mode);
        spawn_blocking(move || bind(&path, mode)).await?
    }
}

impl Listener for KeptSocket {
    type Stream = UnixStream;

    async fn accept(&mut self) -> io::Result<UnixStream> {
        loop {
            let mut socket = &self.socket;
            tokio::select! {
                biased;
                () = sleep_until(self.next_check) => {}
                stream = socket.accept() => return stream,
            }
            if !self.socket.is_in_place() {
                self.restore().await;
            }
            self.next_check = Instant::now() + CHECK_INTERVAL;
        }
    }
}

fn bind(path: &Path, mode: FolderMode) -> io::Result<Socket> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if mode == FolderMode::Private {
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
    }
    Socket::bind(path)
}

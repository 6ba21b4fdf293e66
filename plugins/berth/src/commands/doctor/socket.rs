//! Whether anything listens on a Unix socket. Nothing is sent.

use std::io::ErrorKind;
use std::path::Path;

use tokio::net::UnixStream;
use tokio::time::timeout;

use super::{Finding, TIMEOUT};

/// Connects and hangs up. If nothing listens, the finding says `meaning` and gives `fix`.
pub(super) async fn knock(socket: &Path, meaning: &str, fix: &str) -> Result<(), Finding> {
    let path = socket.display();
    let why = match timeout(TIMEOUT, UnixStream::connect(socket)).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => match error.kind() {
            ErrorKind::PermissionDenied => {
                let remedy = "run as root, and where SELinux enforces with `seLinuxOptions: {type: spc_t}`";
                return Err(Finding::skip(format!("this user may not connect to {path}; {remedy}")));
            }
            ErrorKind::NotFound => format!("there is no socket at {path}"),
            ErrorKind::ConnectionRefused => format!("{path} is stale, and nothing listens on it"),
            _ => format!("cannot connect to {path}: {error}"),
        },
        Err(_) => format!("{path} accepted no connection in {TIMEOUT:?}"),
    };
    Err(Finding::fail(format!("{meaning}: {why}"), fix))
}

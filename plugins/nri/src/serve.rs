//! Staying connected.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tracing::{debug, warn};

use crate::Event;
use crate::session::{self, Progress};

/// Containers start unseen while the plugin is away, so the first retries are quick.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

/// Where to connect, and as whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plugin {
    /// The runtime's socket, usually `/var/run/nri/nri.sock`. It need not exist yet.
    pub socket: PathBuf,
    /// ASCII letters, digits and `_.+-`.
    pub name: String,
    /// From 0 to 99. The runtime calls its plugins in ascending order.
    pub index: u8,
}

/// Passes the runtime's calls to `events` until their receiver is dropped, and connects again
/// whenever the connection is lost.
pub async fn serve(plugin: Plugin, events: mpsc::Sender<Event>) {
    tokio::select! {
        // A reply sent just before the receiver was dropped still goes out.
        biased;
        () = stay_connected(&plugin, &events) => {}
        () = events.closed() => {}
    }
}

async fn stay_connected(plugin: &Plugin, events: &mpsc::Sender<Event>) {
    let socket = plugin.socket.display();
    let mut delay = FIRST_RETRY;
    let mut last_reason = String::new();
    loop {
        let (began, mut progress) = (Instant::now(), Progress::Silent);
        let Err(error) = session::run(plugin, events, &mut progress).await;
        // A runtime that drops the plugin right after each Synchronize is not hurried.
        if progress == Progress::Serving || began.elapsed() > SLOWEST_RETRY {
            delay = FIRST_RETRY;
        }
        let heard = progress != Progress::Silent;
        if events.is_closed() || (heard && events.send(Event::Disconnected).await.is_err()) {
            return;
        }
        let reason = error.to_string();
        if heard || reason != last_reason {
            warn!(%socket, reason, "no NRI connection; retrying");
        } else {
            debug!(%socket, reason, "still no NRI connection");
        }
        last_reason = reason;
        tokio::time::sleep(delay).await;
        delay = (delay * 2).min(SLOWEST_RETRY);
    }
}

//! The accept loop. A full server closes its idlest connection, since refusing the newest would refuse a probe.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet, yield_now};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use crate::Connection;

const GRACE: Duration = Duration::from_millis(50);

/// How long connections outlive their server, so that they can end their answers.
const LINGER: Duration = Duration::from_secs(1);

/// A source of connections.
pub trait Listener {
    /// One connection's bytes.
    type Stream;

    /// Waits for the next connection.
    fn accept(&mut self) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn accept(&mut self) -> io::Result<TcpStream> {
        Ok(TcpListener::accept(self).await?.0)
    }
}

/// The bounds of one server.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most connections that are served at once.
    pub connections: usize,
    /// A connection that is idle for this long is closed.
    pub idle_timeout: Duration,
    /// How long a newcomer waits for room before the oldest connection is closed, even if it is busy.
    pub max_wait: Option<Duration>,
    /// How long a connection must have been idle before it is closed for a newcomer. This gives a client in a
    /// crowd the time to speak, and bounds the rate at which a crowd that keeps reconnecting is accepted.
    pub grace: Duration,
}

impl Limits {
    /// The limits, in the order of the fields, with a grace of 50 ms.
    pub const fn new(connections: usize, idle_timeout: Duration, max_wait: Option<Duration>) -> Self {
        Self { connections, idle_timeout, max_wait, grace: GRACE }
    }

    /// The same limits with another grace.
    pub const fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }
}

/// Runs `handle` in a task for each connection, until dropped. To close a connection, its future is dropped.
pub async fn serve<L: Listener, F>(
    mut listener: L,
    limits: Limits,
    mut handle: impl FnMut(L::Stream, Connection) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut clients = Clients::default();
    loop {
        match listener.accept().await {
            Ok(stream) => {
                clients.make_room(limits).await;
                let connection = Connection::new();
                clients.spawn(handle(stream, connection.clone()), connection, limits.idle_timeout);
            }
            // Without a free descriptor every `accept` fails at once, which must not become a busy loop.
            Err(error) => {
                debug!("cannot accept a connection: {error}");
                if !clients.close_idlest(limits.grace).await {
                    sleep(limits.grace).await;
                }
            }
        }
    }
}

#[derive(Default)]
struct Clients {
    tasks: JoinSet<()>,
    /// Oldest first.
    open: Vec<(Connection, AbortHandle)>,
    /// Tells the tasks that the server is gone, by being dropped.
    alive: watch::Sender<()>,
}

impl Clients {
    fn spawn(
        &mut self,
        work: impl Future<Output = ()> + Send + 'static,
        connection: Connection,
        idle_timeout: Duration,
    ) {
        let (watched, mut alive) = (connection.clone(), self.alive.subscribe());
        let orphaned = async move {
            let _ = alive.changed().await;
            sleep(LINGER).await;
        };
        let task = self.tasks.spawn(async move {
            tokio::select! {
                // After a stall of the thread, a request that came in time is still served.
                biased;
                () = work => {}
                () = watched.idle_for(idle_timeout) => {}
                () = orphaned => {}
            }
        });
        self.open.push((connection, task));
    }

    async fn make_room(&mut self, limits: Limits) {
        let arrived = Instant::now();
        while self.count() >= limits.connections {
            // Lets the tasks see what their clients have sent, before one of them is judged idle.
            yield_now().await;
            if self.count() < limits.connections || self.close_idlest(limits.grace).await {
                return;
            }
            if limits.max_wait.is_some_and(|wait| arrived.elapsed() >= wait) {
                return self.close(0).await;
            }
            let next =
                self.idlest().map_or(limits.grace, |(since, _)| limits.grace.saturating_sub(since.elapsed()));
            let _ = timeout(next, self.tasks.join_next()).await;
        }
    }

    /// Returns whether a connection was past its grace.
    async fn close_idlest(&mut self, grace: Duration) -> bool {
        self.forget_ended();
        let Some((_, index)) = self.idlest().filter(|(since, _)| since.elapsed() >= grace) else {
            return false;
        };
        self.close(index).await;
        true
    }

    /// Returns once the connection's descriptor is free.
    async fn close(&mut self, index: usize) {
        let Some((_, task)) = self.open.get(index) else { return };
        task.abort();
        while !task.is_finished() && self.tasks.join_next().await.is_some() {}
    }

    fn idlest(&self) -> Option<(Instant, usize)> {
        let open = self.open.iter().enumerate();
        open.filter_map(|(index, (connection, _))| Some((connection.idle_since()?, index))).min()
    }

    fn count(&mut self) -> usize {
        self.forget_ended();
        self.open.len()
    }

    fn forget_ended(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        self.open.retain(|(_, task)| !task.is_finished());
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.tasks.detach_all();
    }
}

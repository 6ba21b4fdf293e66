//! The accept loop, on pipes in memory and a paused clock.
#![cfg(test)]

use std::io;
use std::time::Duration;

use berth_server::{Connection, Limits, Listener, serve};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);

/// The byte that makes the server work for an hour.
const WORK: u8 = b'w';

struct Backlog(mpsc::UnboundedReceiver<io::Result<DuplexStream>>);

impl Listener for Backlog {
    type Stream = DuplexStream;

    async fn accept(&mut self) -> io::Result<DuplexStream> {
        self.0.recv().await.unwrap()
    }
}

/// An echo server for two clients.
struct Server {
    backlog: mpsc::UnboundedSender<io::Result<DuplexStream>>,
    task: JoinHandle<std::convert::Infallible>,
}

impl Server {
    fn start(max_wait: Option<Duration>) -> Self {
        let (backlog, waiting) = mpsc::unbounded_channel();
        Self {
            backlog,
            task: tokio::spawn(serve(Backlog(waiting), Limits::new(2, IDLE_TIMEOUT, max_wait), echo)),
        }
    }

    fn connect(&self) -> DuplexStream {
        let (client, server) = duplex(1);
        self.backlog.send(Ok(server)).unwrap();
        client
    }

    async fn busy_client(&self) -> DuplexStream {
        let mut client = self.connect();
        client.write_u8(WORK).await.unwrap();
        sleep(SECOND).await;
        client
    }

    fn fail_accept(&self) {
        self.backlog.send(Err(io::Error::other("too many open files"))).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn echo(mut stream: DuplexStream, connection: Connection) {
    while let Ok(byte) = stream.read_u8().await {
        if byte == WORK {
            let _busy = connection.busy();
            sleep(3600 * SECOND).await;
        }
        let _ = stream.write_u8(byte).await;
    }
}

async fn is_served(client: &mut DuplexStream) -> bool {
    client.write_u8(b'.').await.is_ok() && client.read_u8().await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_full_server_closes_its_idlest_connection_for_a_newcomer() {
    let server = Server::start(None);
    let (mut oldest, mut idlest) = (server.busy_client().await, server.connect());
    sleep(3590 * SECOND).await;
    assert!(!is_served(&mut idlest).await, "it has timed out");
    idlest = server.connect();
    assert_eq!(oldest.read_u8().await.unwrap(), WORK);

    assert!(is_served(&mut server.connect()).await);
    assert!(!is_served(&mut idlest).await);
    assert!(is_served(&mut oldest).await);
}

#[tokio::test(start_paused = true)]
async fn a_client_in_a_crowd_has_time_to_speak() {
    let server = Server::start(None);
    let mut client = server.connect();
    let _crowd: Vec<_> = (0..100).map(|_| server.connect()).collect();
    sleep(Duration::from_millis(40)).await;
    client.write_u8(WORK).await.unwrap();
    assert_eq!(client.read_u8().await.unwrap(), WORK);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_waits_while_all_connections_are_busy() {
    let server = Server::start(None);
    let (mut first, mut second) = (server.busy_client().await, server.busy_client().await);
    assert!(timeout(10 * SECOND, is_served(&mut server.connect())).await.is_err());
    assert_eq!((first.read_u8().await.unwrap(), second.read_u8().await.unwrap()), (WORK, WORK));
    assert!(is_served(&mut server.connect()).await);
}

#[tokio::test(start_paused = true)]
async fn after_the_longest_wait_the_oldest_busy_connection_makes_room() {
    let server = Server::start(Some(SECOND));
    let (mut first, mut second) = (server.busy_client().await, server.busy_client().await);
    assert!(is_served(&mut server.connect()).await);
    assert!(first.read_u8().await.is_err());
    assert_eq!(second.read_u8().await.unwrap(), WORK);
}

#[tokio::test(start_paused = true)]
async fn dribbling_does_not_put_off_the_timeout() {
    let (server, start) = (Server::start(None), Instant::now());
    let mut client = server.connect();
    while is_served(&mut client).await {
        sleep(7 * SECOND).await;
    }
    assert_eq!(start.elapsed().as_secs(), 105);
}

#[tokio::test(start_paused = true)]
async fn without_descriptors_the_loop_frees_an_idle_connection_and_then_pauses() {
    let server = Server::start(None);
    let mut idle = server.connect();
    sleep(SECOND).await;
    let start = Instant::now();
    (0..101).for_each(|_| server.fail_accept());
    assert!(is_served(&mut server.connect()).await);
    assert!(start.elapsed() >= 5 * SECOND);
    assert!(!is_served(&mut idle).await);
}

#[tokio::test(start_paused = true)]
async fn connections_end_soon_after_their_server() {
    let server = Server::start(None);
    let mut client = server.busy_client().await;
    drop(server);
    assert!(timeout(2 * SECOND, client.read_u8()).await.unwrap().is_err());
}

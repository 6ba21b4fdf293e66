//! Large answers that are the same for every client, such as the metrics. A crowd costs little more than one client.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

/// The most snapshots that clients may be reading at once.
const MAX_HELD: usize = 4;

/// At least as many as a server has connections, so that all who wait share a snapshot.
const MAX_WAITING: usize = 64;

/// A handle on the task that takes the snapshots.
#[derive(Clone)]
pub(crate) struct Snapshots(mpsc::Sender<oneshot::Sender<Bytes>>);

impl Snapshots {
    /// Calls `take` on demand, one call at a time and with `pause` between two.
    pub(crate) fn start<F>(pause: Duration, mut take: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Option<Vec<u8>>> + Send,
    {
        let (sender, mut requests) = mpsc::channel::<oneshot::Sender<Bytes>>(MAX_WAITING);
        tokio::spawn(async move {
            let (mut waiting, mut held) = (Vec::new(), Vec::<Weak<Vec<u8>>>::new());
            while requests.recv_many(&mut waiting, MAX_WAITING).await > 0 {
                held.retain(|snapshot| snapshot.strong_count() > 0);
                let snapshot = if held.len() < MAX_HELD {
                    take().await.map(Arc::new).inspect(|new| held.push(Arc::downgrade(new)))
                } else {
                    held.last().and_then(Weak::upgrade)
                };
                if let Some(bytes) = snapshot.map(Shared).map(Bytes::from_owner) {
                    waiting.drain(..).for_each(|reply| drop(reply.send(bytes.clone())));
                }
                waiting.clear();
                tokio::time::sleep(pause).await;
            }
        });
        Self(sender)
    }

    /// A snapshot that was begun after this call, or `None` if taking it failed. While slow readers hold
    /// [`MAX_HELD`] of them, it is the newest of those, which is no older than the server lets a reader be.
    pub(crate) async fn get(&self) -> Option<Bytes> {
        let (reply, snapshot) = oneshot::channel();
        self.0.send(reply).await.ok()?;
        snapshot.await.ok()
    }
}

struct Shared(Arc<Vec<u8>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    fn numbered() -> Snapshots {
        let mut numbers = 1..=u8::MAX;
        Snapshots::start(Duration::ZERO, move || ready(numbers.next().map(|number| vec![number])))
    }

    #[tokio::test]
    async fn clients_that_wait_together_share_a_snapshot_and_a_later_one_gets_a_fresh_one() {
        let snapshots = numbered();
        let (first, second) = tokio::join!(snapshots.get(), snapshots.get());
        assert_eq!([first, second, snapshots.get().await].map(|bytes| bytes.unwrap()[0]), [1, 1, 2]);
    }

    #[tokio::test]
    async fn stuck_readers_hold_only_a_few_snapshots() {
        let (snapshots, mut stuck) = (numbered(), Vec::new());
        for _ in 0..6 {
            stuck.push(snapshots.get().await.unwrap());
        }
        assert_eq!(stuck.concat(), [1, 2, 3, 4, 4, 4]);
        stuck.remove(0);
        assert_eq!(snapshots.get().await.unwrap()[0], 5);
    }
}

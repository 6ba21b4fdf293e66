//! The state file, written on a thread of its own so that a stalled disk stalls nothing else.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use berth_checkpoint::{Loaded, Store};
use berth_engine::{Event, FORMAT_VERSION, Saved};
use berth_managers::describe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tracing::warn;

use super::or_never;

/// How often to look whether someone has removed the file or its folder.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The controller starts one save at a time, so neither queue grows.
pub(in crate::daemon) struct StateFile {
    states: Sender<Vec<u8>>,
    outcomes: UnboundedReceiver<Result<(), String>>,
}

impl StateFile {
    /// Locks `dir` and reads what an earlier run left there.
    pub(in crate::daemon) fn open(dir: &Path) -> anyhow::Result<(Self, Saved)> {
        let mut store = Store::open(dir)?;
        let (stored, saved) = load(&mut store)?.unzip();
        let ((states, inbox), (outbox, outcomes)) = (mpsc::channel(), unbounded_channel());
        thread::Builder::new()
            .name("state".into())
            .spawn(move || write(store, stored, &inbox, &outbox))
            .context("cannot start the thread that saves")?;
        Ok((Self { states, outcomes }, saved.unwrap_or_default()))
    }

    pub(super) fn save(&self, state: Vec<u8>) {
        // The thread ends only when this handle is dropped.
        let _ = self.states.send(state);
    }

    pub(super) async fn next(&mut self) -> Event {
        Event::Saved(or_never(self.outcomes.recv().await).await)
    }
}

/// Saves each state that comes, and puts the `stored` one back if the file is lost.
fn write(
    mut store: Store,
    mut stored: Option<Vec<u8>>,
    states: &Receiver<Vec<u8>>,
    outcomes: &UnboundedSender<Result<(), String>>,
) {
    let mut has_complained = false;
    loop {
        match states.recv_timeout(CHECK_INTERVAL) {
            Ok(state) => {
                // A replaced file is freed at its last close. Held open, that comes after the outcome is sent.
                let _replaced = File::open(store.path());
                let outcome = store.save(FORMAT_VERSION, &state).map_err(|error| describe(&error));
                stored = outcome.is_ok().then_some(state).or(stored);
                let _ = outcomes.send(outcome);
            }
            Err(RecvTimeoutError::Timeout) => {
                let Some(state) = stored.as_ref().filter(|_| store.is_lost()) else { continue };
                let (outcome, path) = (store.save(FORMAT_VERSION, state), store.path().display());
                match &outcome {
                    Ok(()) => warn!("someone else had removed or changed {path}; it is written again"),
                    Err(_) if has_complained => {}
                    Err(error) => warn!("someone else has removed or changed {path}: {}", describe(error)),
                }
                has_complained = outcome.is_err();
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// The stored state, as bytes and decoded, unless there is none that can be used.
fn load(store: &mut Store) -> anyhow::Result<Option<(Vec<u8>, Saved)>> {
    let (kept, reason) = match store.load(FORMAT_VERSION)? {
        Loaded::Missing => return Ok(None),
        Loaded::Damaged { kept, reason } => (kept, reason.to_string()),
        Loaded::Found { state, .. } => match Saved::decode(&state) {
            Ok(saved) => return Ok(Some((state, saved))),
            Err(error) => (store.set_aside()?, describe(&error)),
        },
    };
    warn!(
        "the state file is damaged ({reason}); kept it as {} and rebuilding from running containers",
        kept.display()
    );
    Ok(None)
}

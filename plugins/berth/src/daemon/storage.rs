//! The engine's storage: the checkpoint, written on a thread so that a stalled disk cannot stall the runtime.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use berth_checkpoint::{Loaded, Store};
use berth_engine::{FORMAT_VERSION, SaveError, Saved, Storage};
use tracing::warn;

pub(super) struct StateFile {
    states: Sender<Vec<u8>>,
    outcomes: Receiver<Result<(), berth_checkpoint::Error>>,
    /// A save that was given up on is still under way. If it lands, it holds a grant that nobody uses yet.
    overdue: bool,
    deadline: Instant,
}

impl StateFile {
    /// Locks `dir` and reads what an earlier run left there.
    pub(super) fn open(dir: &Path) -> anyhow::Result<(Self, Saved)> {
        let mut store = Store::open(dir)?;
        let saved = load(&mut store)?;
        let (states, inbox) = mpsc::channel::<Vec<u8>>();
        let (outbox, outcomes) = mpsc::channel();
        let write =
            move || inbox.iter().try_for_each(|state| outbox.send(store.save(FORMAT_VERSION, &state)));
        thread::Builder::new()
            .name("state".into())
            .spawn(write)
            .context("cannot start the thread that saves")?;
        Ok((Self { states, outcomes, overdue: false, deadline: Instant::now() }, saved))
    }

    /// Lets the saves from here on take `limit` in all. A save that fails refuses a container, and the kubelet
    /// tries again; a plugin that is late is dropped, and the container starts unpinned.
    pub(super) fn allow(&mut self, limit: Duration) {
        self.deadline = Instant::now() + limit;
    }
}

impl Storage for StateFile {
    fn save(&mut self, state: Vec<u8>) -> Result<(), SaveError> {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        if self.overdue && self.outcomes.recv_timeout(left(self.deadline)).is_err() {
            return Err("the disk has not finished an earlier write".into());
        }
        self.states.send(state)?;
        let outcome = self.outcomes.recv_timeout(left(self.deadline));
        self.overdue = outcome.is_err();
        Ok(outcome.map_err(|_| "the disk did not finish the write in time")??)
    }
}

fn load(store: &mut Store) -> anyhow::Result<Saved> {
    let (kept, reason) = match store.load(FORMAT_VERSION)? {
        Loaded::Missing => return Ok(Saved::default()),
        Loaded::Damaged { kept, reason } => (kept, reason.to_string()),
        Loaded::Found { state, .. } => match Saved::decode(&state) {
            Ok(saved) => return Ok(saved),
            Err(error) => (store.set_aside()?, format!("{:#}", anyhow::Error::new(error))),
        },
    };
    warn!(
        "the state file is damaged ({reason}); kept it as {} and rebuilding from running containers",
        kept.display()
    );
    Ok(Saved::default())
}

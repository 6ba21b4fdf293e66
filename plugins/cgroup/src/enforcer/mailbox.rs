//! What the enforcer's handles and its thread tell each other.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use berth_model::{CgroupPath, CgroupSettings, SettingsByCgroup};
use tokio::sync::{Notify, oneshot};

use crate::Unmet;

/// What the handles and the worker share.
#[derive(Default)]
pub(super) struct Mailbox {
    inbox: Mutex<Inbox>,
    posted: Notify,
}

#[derive(Default)]
pub(super) struct Inbox {
    requests: Option<Pending>,
    pub(super) outstanding: bool,
    pub(super) owes_systemd: bool,
    pub(super) repairs: BTreeSet<CgroupPath>,
    /// Direct writes are reported only once, so they wait here and not in a reply that may never be read.
    pub(super) direct: BTreeSet<CgroupPath>,
}

/// All that was asked since the worker last looked.
#[derive(Default)]
pub(super) struct Pending {
    pub(super) settings: Option<SettingsByCgroup>,
    /// To be made after `settings`.
    pub(super) changes: BTreeMap<CgroupPath, Option<CgroupSettings>>,
    pub(super) recheck: bool,
    pub(super) waiters: Vec<Waiter>,
    pub(super) stop: bool,
}

/// A caller of `settle`.
pub(super) struct Waiter {
    pub(super) deadline: Instant,
    pub(super) reply: oneshot::Sender<Vec<Unmet>>,
}

impl Mailbox {
    pub(super) fn post(&self, request: impl FnOnce(&mut Pending)) {
        request(self.lock().requests.get_or_insert_default());
        self.posted.notify_one();
    }

    /// Whether a pass would find nothing to do and nothing to report.
    pub(super) fn is_at_rest(&self) -> bool {
        let inbox = self.lock();
        inbox.requests.is_none() && !inbox.outstanding
    }

    pub(super) fn owes_systemd(&self) -> bool {
        self.lock().owes_systemd
    }

    pub(super) fn take_repairs(&self) -> BTreeSet<CgroupPath> {
        mem::take(&mut self.lock().repairs)
    }

    pub(super) fn take_direct(&self) -> BTreeSet<CgroupPath> {
        mem::take(&mut self.lock().direct)
    }

    pub(super) async fn filled(&self) {
        // A notice can outlive its request, and must not cause a pass of its own.
        while self.lock().requests.is_none() {
            self.posted.notified().await;
        }
    }

    pub(super) fn take(&self) -> Pending {
        let mut inbox = self.lock();
        inbox.outstanding |= inbox.requests.is_some();
        inbox.requests.take().unwrap_or_default()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

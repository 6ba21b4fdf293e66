//! The handle through which the daemon submits the desired settings and waits for them.

mod ancestors;
mod entry;
mod mailbox;
mod private;
mod systemd;
mod tracker;
mod units;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use berth_model::{CgroupPath, CgroupSettings, SettingsByCgroup};
use tokio::sync::oneshot;

use self::mailbox::{Mailbox, Waiter};
pub use self::systemd::Bus;
pub use self::units::{UnitError, Units};
use crate::Hierarchy;

/// Gives cgroups their desired settings, on a thread of its own that ends when the last clone is dropped.
///
/// Only real changes are written, parents first, through systemd where a cgroup is one of its units. Where
/// systemd fails or is too slow, the files are written directly and systemd is told once it answers again.
/// A cgroup that does not exist is skipped, and looked for again on the next pass.
///
/// On v1 a cgroup below a QoS cgroup takes that cgroup's CPUs, unless it has settings of its own. On v2 asking
/// for every online CPU clears the cpuset of a QoS cgroup or pod, so that CPUs that come online later are not
/// shut out.
#[derive(Clone)]
pub struct Enforcer {
    owner: Arc<Owner>,
}

/// How a wait for the settings ended. The default value means that all went the ordinary way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settled {
    /// The units whose files were written directly since the last wait, for want of systemd.
    pub direct: Vec<CgroupPath>,
    /// The cgroups that lack their desired settings even so.
    pub unmet: Vec<Unmet>,
    /// The worker did not answer, as when the kernel holds up a write. Nothing is known about the cgroups.
    pub stalled: bool,
}

/// A cgroup that could not be given its desired settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    /// The cgroup.
    pub path: CgroupPath,
    /// What went wrong, for people.
    pub reason: String,
}

/// The system had no thread or file descriptor to spare for the worker.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the thread that sets cgroups")]
pub struct StartError(#[source] io::Error);

impl Enforcer {
    /// Starts the worker, with no settings. The bus is not connected until there is something to change.
    pub fn start(hierarchy: Hierarchy, bus: Bus) -> Result<Self, StartError> {
        let mailbox = Arc::new(Mailbox::default());
        let work = worker::run(hierarchy, bus, mailbox.clone());
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(StartError)?;
        thread::Builder::new()
            .name("cgroups".into())
            .spawn(move || runtime.block_on(work))
            .map_err(StartError)?;
        Ok(Self { owner: Arc::new(Owner(mailbox)) })
    }

    /// Replaces all desired settings, and returns at once. A cgroup that is no longer named is left as it is.
    pub fn submit(&self, settings: SettingsByCgroup) {
        self.mailbox()
            .post(|requests| (requests.settings, requests.changes) = (Some(settings), BTreeMap::new()));
    }

    /// Changes the desired settings of some cgroups, and returns at once. One with `None` is left as it is from now on.
    pub fn amend(&self, changes: BTreeMap<CgroupPath, Option<CgroupSettings>>) {
        self.mailbox().post(|requests| requests.changes.extend(changes));
    }

    /// Asks for every cgroup to be read again and for any drift to be repaired, and returns at once.
    pub fn recheck(&self) {
        self.mailbox().post(|requests| requests.recheck = true);
    }

    /// The cgroups that had their settings, were found changed and were set right, since the last call.
    pub fn take_repairs(&self) -> Vec<CgroupPath> {
        self.mailbox().take_repairs().into_iter().collect()
    }

    /// Whether systemd has yet to hear of something that was written directly, and would undo it at a reload.
    pub fn owes_systemd(&self) -> bool {
        self.mailbox().owes_systemd()
    }

    /// Waits until every cgroup that exists has its settings. After `timeout` the rest are written directly,
    /// which is given half a second more.
    ///
    /// Dropping the future withdraws its timeout, and leaves its report to the next wait.
    pub async fn settle(&self, timeout: Duration) -> Settled {
        let mut unmet = Vec::new();
        if !self.mailbox().is_at_rest() {
            let (reply, replied) = oneshot::channel();
            let waiter = Waiter { deadline: Instant::now() + timeout, reply };
            self.mailbox().post(|requests| requests.waiters.push(waiter));
            match tokio::time::timeout(timeout + GRACE, replied).await {
                Ok(Ok(reply)) => unmet = reply,
                Ok(Err(_)) | Err(_) => return Settled { stalled: true, ..Settled::default() },
            }
        }
        Settled { direct: self.mailbox().take_direct().into_iter().collect(), unmet, stalled: false }
    }

    fn mailbox(&self) -> &Mailbox {
        &self.owner.0
    }
}

const GRACE: Duration = Duration::from_millis(500);

/// Stops the worker when it is dropped.
struct Owner(Arc<Mailbox>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.post(|requests| requests.stop = true);
    }
}

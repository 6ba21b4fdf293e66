//! The thread that gives cgroups their desired settings, through systemd or else directly.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_engine::{Applied, CgroupChanges, Event, Nesting, Source};
use berth_managers::{CgroupPath, CgroupSettings, SettingsByCgroup};
use berth_topology::CpuSet;

use crate::jobs::Task;
use crate::node::{Part, Trouble};
use crate::promises::{Breach, Promise, ensure};
use crate::runtime::CALL_TIMEOUT;
use crate::world::World;

/// How long a wait goes on for the direct writes, after its timeout.
const GRACE: Duration = Duration::from_millis(500);

/// Like the real one, it does not look again at a cgroup that has its settings until it is told to.
#[derive(Default)]
pub(crate) struct Enforcer {
    /// The sum of all changes that it was handed.
    pub(crate) desired: SettingsByCgroup,
    /// The settings that it was handed since the last check.
    pub(crate) fresh: SettingsByCgroup,
    met: BTreeSet<CgroupPath>,
    /// As of its latest pass.
    pub(crate) online: CpuSet,
    pub(crate) is_behind: bool,
    /// systemd has yet to hear of a direct write.
    pub(crate) owes_systemd: bool,
}

impl Enforcer {
    pub(crate) fn submit(&mut self, changes: CgroupChanges) {
        for (path, settings) in changes {
            self.met.remove(&path);
            if let Some(settings) = settings {
                self.fresh.insert(path.clone(), settings.clone());
                self.desired.insert(path, settings);
            } else {
                self.desired.remove(&path);
            }
        }
    }

    pub(crate) fn recheck(&mut self) {
        self.met.clear();
    }
}

impl World {
    pub(crate) fn start_pass(&mut self) {
        self.process.enforcer.is_behind = true;
        if self.process.jobs.due(|task| matches!(task, Task::Pass)).is_none() {
            self.begin(Part::Cgroups, Task::Pass);
        }
    }

    pub(crate) fn start_settling(&mut self, timeout: Duration) {
        self.process.inbox.pop_from(Source::Cgroups);
        self.start_pass();
        let is_stalled = self.node.trouble(Part::Cgroups) == Some(Trouble::Stalled);
        let latest = self.node.now + timeout + if is_stalled { GRACE } else { Duration::ZERO };
        let pass = self.process.jobs.due(|task| matches!(task, Task::Pass)).unwrap();
        self.process.jobs.put(pass.min(latest), Task::Settle);
    }

    pub(crate) fn enforce(&mut self) -> Applied {
        if matches!(self.node.trouble(Part::Cgroups), Some(Trouble::Failing | Trouble::Stalled)) {
            return Applied::No;
        }
        let (enforcer, is_away) = (&mut self.process.enforcer, self.node.fails(Part::Systemd));
        enforcer.owes_systemd &= is_away;
        if enforcer.online != self.node.cgroups.online {
            enforcer.online.clone_from(&self.node.cgroups.online);
            enforcer.recheck();
        }
        for (path, settings) in &enforcer.desired {
            let cgroups = &mut self.node.cgroups;
            if !enforcer.met.contains(path) && cgroups.write(path, settings) {
                match (self.node.nesting, &settings.cpus) {
                    (Nesting::Subset, Some(cpus)) => {
                        cgroups.make_follow(path, cpus, |below| enforcer.desired.contains_key(below));
                    }
                    // All CPUs are written as no cpuset, which also holds for those that come online later.
                    (Nesting::Intersect, Some(cpus))
                        if cgroups.online.is_subset(cpus) && !settings.no_quota =>
                    {
                        cgroups.write(path, &CgroupSettings::on(self.node.hardware.cpus().clone()));
                    }
                    _ => {}
                }
                enforcer.met.insert(path.clone());
                enforcer.owes_systemd = is_away;
            }
        }
        enforcer.is_behind = false;
        self.story.count("cgroups written without systemd", enforcer.owes_systemd);
        if enforcer.owes_systemd { Applied::Directly } else { Applied::Yes }
    }

    pub(crate) fn changes_add_up(&self) -> Result<(), Breach> {
        let (handed, stated) = (&self.process.enforcer.desired, self.view().unwrap().cgroups());
        ensure!(handed == stated, ChangesAddUp, "the host has {handed:?}, and the view {stated:?}");
        Ok(())
    }

    /// A reload has the controller work out every cgroup anew, so with the same settings it must change none.
    pub(crate) fn recompute_cgroups(&mut self) -> Option<()> {
        let view = self.connected().filter(|_| self.knows_settings())?;
        // A reload also undoes the resizes that have just timed out, and may adopt a container.
        let undoing = CALL_TIMEOUT..CALL_TIMEOUT + Duration::from_secs(10);
        let is_due = self.process.resizes.iter().any(|&at| undoing.contains(&(self.node.now - at)));
        (!is_due && self.node.now < self.process.wake_at).then_some(())?;
        let (ledger, cgroups) = (view.ledger().clone(), view.cgroups().clone());

        self.story.tell(format_args!("the same settings are loaded again"));
        self.notify(Event::Reconfigured(Some(Box::new(self.node.allocator()))));
        self.check(|world| {
            let view = world.view().unwrap();
            let is_same = *view.cgroups() == cgroups || !view.ledger().iter().eq(ledger.iter());
            ensure!(is_same, ChangesAddUp, "the host had {cgroups:?}, and needs {:?}", view.cgroups());
            Ok(())
        });
        Some(())
    }
}

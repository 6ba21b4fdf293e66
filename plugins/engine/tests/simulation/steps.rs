//! All that can happen in one step.

use std::time::Duration;

use fastrand::Rng;

use crate::disk::Mishap;
use crate::node::Part;
use crate::node::Trouble::{Failing, Slow, Stalled};
use crate::world::World;

pub(crate) struct Step {
    pub(crate) name: &'static str,
    weight: u32,
    is_fault: bool,
    /// Returns `None`, with nothing changed, if the step is not possible now.
    pub(crate) take: fn(&mut World) -> Option<()>,
}

const STEPS: &[Step] = &[
    usual("pods scheduled", 40, World::schedule_pod),
    usual("kubelet steps", 600, |world| world.on_some_pod(World::advance_pod)),
    usual("resize steps", 160, |world| world.on_some_pod(|world, at| world.resize(at, false))),
    usual("pods ended", 20, |world| world.on_some_pod(World::end_pod)),
    usual("watch events", 80, World::advance_watch),
    usual("late runtime events", 80, World::send_late_event),
    usual("jobs ended", 200, World::await_job),
    usual("answers to jobs taken in", 100, World::deliver),
    usual("moments passed", 20, |world| world.wait(Duration::from_millis(60))),
    usual("full recomputations", 20, World::recompute_cgroups),
    usual("cpusets reconciled by the kubelet", 60, |world| world.on_some_pod(World::reconcile_cpuset)),
    usual("handovers tried", 80, World::hand_over),
    usual("kubelet starts", 30, World::start_kubelet),
    usual("released daemons stopped", 10, World::stop_released_daemon),
    usual("repairs", 15, World::repair),
    usual("timeouts restored", 20, World::restore_timeout),
    usual("upkeeps", 30, |world| world.wait(Duration::from_secs(5))),
    usual("daemon starts", 40, World::start_daemon),
    usual("connections", 40, World::connect),
    usual("API server starts", 6, World::start_api_server),
    usual("disks cleared", 10, World::clear_disk),
    fault("container crashes", 20, |world| world.on_some_pod(World::crash_container)),
    fault("sandboxes lost", 6, |world| world.on_some_pod(World::stop_sandbox)),
    fault("forced deletions", 8, |world| world.on_some_pod(World::force_delete)),
    fault("creations failed", 20, |world| {
        world.on_some_pod(|world, at| world.fail_creation(at, Duration::ZERO))
    }),
    fault("events repeated", 10, World::repeat_event),
    fault("events lost", 15, World::lose_event),
    fault("disconnections", 6, World::disconnect),
    fault("API server outages", 3, World::stop_api_server),
    fault("long silences", 2, |world| world.wait(Duration::from_secs(130))),
    fault("daemon kills", 3, World::kill_daemon),
    fault("crashes set for a save", 4, |world| world.light_fuse(Mishap::Crash)),
    fault("errors set for a save", 6, |world| world.light_fuse(Mishap::Error)),
    fault("disks filled", 3, World::fill_disk),
    fault("state files damaged", 6, World::damage_state),
    fault("resizes asked for", 40, |world| world.on_some_pod(World::ask_resize)),
    fault("resizes that the runtime is to fail", 30, |world| {
        world.on_some_pod(|world, at| world.resize(at, true))
    }),
    fault("changes of settings", 2, World::change_settings),
    fault("CPUs plugged or unplugged", 4, World::hotplug),
    fault("power cuts", 1, World::cut_power),
    fault("daemon stops", 2, World::stop_daemon),
    fault("daemon kills in a command", 20, World::kill_daemon_in_command),
    fault("freezes", 3, World::set_freeze),
    fault("timeouts shortened", 2, World::shorten_timeout),
    fault("slow or stalled disks", 6, |world| world.trouble(Part::Disk, &[Slow, Stalled])),
    fault("troubles with cgroups", 3, |world| world.trouble(Part::Cgroups, &[Slow, Stalled, Failing])),
    fault("systemd outages", 2, |world| world.trouble(Part::Systemd, &[Failing])),
    fault("troubles with occupancy", 2, |world| world.trouble(Part::Occupancy, &[Failing])),
    fault("troubles with policies", 3, |world| world.trouble(Part::Policies, &[Slow, Stalled, Failing])),
    fault("troubles with devices", 3, |world| world.trouble(Part::Devices, &[Slow, Stalled, Failing])),
    fault("troubles with reloads", 3, |world| world.trouble(Part::Reload, &[Slow, Stalled, Failing])),
    fault("troubles with the kubelet's files", 2, |world| {
        world.trouble(Part::KubeletFiles, &[Slow, Stalled, Failing])
    }),
    fault("throttles asked for", 20, World::ask_throttle),
    fault("scale-downs", 2, World::scale_down),
    fault("kubelet stops", 5, World::stop_kubelet),
    fault("policies switched on a drained node", 1, World::switch_policies),
    fault("releases asked for", 1, World::release),
];

/// How likely each step is in one run. Each run has only some of the faults, since one can hide another.
pub(crate) struct Mix(Vec<u32>);

impl Mix {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let mut sum = 0;
        let running_sum = |step: &Step| {
            sum += step.weight * rng.choice(if step.is_fault { [0, 0, 1, 3] } else { [1, 1, 2, 3] }).unwrap();
            sum
        };
        Self(STEPS.iter().map(running_sum).collect())
    }

    pub(crate) fn draw(&self, rng: &mut Rng) -> &'static Step {
        let point = rng.u32(..self.0[STEPS.len() - 1]);
        &STEPS[self.0.partition_point(|&sum| sum <= point)]
    }
}

const fn usual(name: &'static str, weight: u32, take: fn(&mut World) -> Option<()>) -> Step {
    Step { name, weight, is_fault: false, take }
}

const fn fault(name: &'static str, weight: u32, take: fn(&mut World) -> Option<()>) -> Step {
    Step { is_fault: true, ..usual(name, weight, take) }
}

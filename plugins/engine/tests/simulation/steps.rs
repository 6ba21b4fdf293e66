//! All that can happen in one step.

use std::time::Duration;

use fastrand::Rng;

use crate::disk::Mishap;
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
    usual("cgroup passes", 80, World::enforce),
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

//! A container's counters for one window: all of its CPUs, or nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::time::Duration;

use berth_topology::{CpuId, CpuSet, Machine};
use nix::errno::Errno;
use tracing::debug;

use super::backend::DESCRIPTORS_PER_GROUP;
use super::container::Container;
use super::{Backend, Group};
use crate::Counts;

/// Owns the open counters. However a turn ends, dropping it is what closes them.
pub(super) struct Turn<G> {
    cpus: CpuSet,
    /// Each with the kind of its core.
    groups: Vec<(u8, G)>,
    began: Duration,
}

/// What a whole turn counted.
pub(super) struct Tally {
    /// Empty if the container did not run.
    pub(super) counts: Vec<Counts>,
    /// The turn's length, less the share that was lost to multiplexing.
    pub(super) covered: Duration,
}

/// Why a turn gave no sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dropped {
    OpenFailed,
    ReadFailed,
    NotScheduled,
    CpusetChanged,
    CpuOffline,
    UnknownCpu,
    CgroupGone,
    OverBudget,
}

/// The kind of each CPU's core.
pub(super) struct CoreKinds {
    by_cpu: BTreeMap<CpuId, u8>,
    is_hybrid: bool,
}

impl<G: Group> Turn<G> {
    pub(super) fn begin(
        backend: &mut impl Backend<Group = G>,
        container: &Container,
        cpus: CpuSet,
        kinds: &CoreKinds,
        now: Duration,
    ) -> Result<Self, Dropped> {
        let failed = |error| Dropped::OpenFailed.caused_by(&error, container);
        // Each counter holds the cgroup itself, so the directory need not stay open.
        let directory = File::open(&container.directory).map_err(failed)?;
        let open = |cpu| Ok((kinds.of(cpu)?, backend.open(&directory, cpu).map_err(failed)?));
        let groups = cpus.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { cpus, groups, began: now })
    }

    pub(super) fn descriptors(&self) -> usize {
        self.groups.len() * DESCRIPTORS_PER_GROUP
    }

    /// Fails if the counters no longer cover exactly the CPUs that the container can use.
    pub(super) fn check(&self, container: &Container) -> Result<(), Dropped> {
        let cpus = container.cpus().ok_or(Dropped::CgroupGone)?;
        if cpus == self.cpus { Ok(()) } else { Err(Dropped::CpusetChanged) }
    }

    pub(super) fn finish(mut self, container: &Container, now: Duration) -> Result<Tally, Dropped> {
        let mut by_kind = BTreeMap::new();
        let (mut enabled, mut running) = (0.0, 0.0);
        for (core_kind, group) in &mut self.groups {
            let reading = group.read().map_err(|error| Dropped::ReadFailed.caused_by(&error, container))?;
            let reading = reading.scaled().ok_or(Dropped::NotScheduled)?;
            by_kind
                .entry(*core_kind)
                .or_insert(Counts::none(*core_kind))
                .add(reading.cycles, reading.instructions);
            enabled += reading.enabled.as_secs_f64();
            running += reading.running.as_secs_f64();
        }
        self.check(container)?;

        let share = if running < enabled { running / enabled } else { 1.0 };
        Ok(Tally {
            counts: by_kind.into_values().filter(|sum| sum.cycles > 0 && sum.instructions > 0).collect(),
            covered: now.saturating_sub(self.began).mul_f64(share),
        })
    }
}

impl Dropped {
    pub(super) const LABELS: [(Self, &str); 8] = [
        (Self::OpenFailed, "open_failed"),
        (Self::ReadFailed, "read_failed"),
        (Self::NotScheduled, "not_scheduled"),
        (Self::CpusetChanged, "cpuset_changed"),
        (Self::CpuOffline, "cpu_offline"),
        (Self::UnknownCpu, "unknown_cpu"),
        (Self::CgroupGone, "cgroup_gone"),
        (Self::OverBudget, "over_budget"),
    ];

    /// This reason, unless the error has a more telling one.
    fn caused_by(self, error: &io::Error, container: &Container) -> Self {
        debug!("cannot use the counters of {:?}: {error}", container.directory);
        if !container.directory.is_dir() {
            Self::CgroupGone
        } else if error.raw_os_error().map(Errno::from_raw) == Some(Errno::ENODEV) {
            Self::CpuOffline
        } else {
            self
        }
    }
}

impl CoreKinds {
    pub(super) fn new(machine: &Machine) -> Self {
        let cores = machine.cores();
        Self {
            by_cpu: cores.iter().flat_map(|core| core.cpus.iter().map(|cpu| (cpu, core.kind))).collect(),
            is_hybrid: cores.iter().any(|core| core.kind != 0),
        }
    }

    /// A CPU that was offline when the machine was read has a known kind only if there is just one.
    fn of(&self, cpu: CpuId) -> Result<u8, Dropped> {
        self.by_cpu.get(&cpu).copied().or((!self.is_hybrid).then_some(0)).ok_or(Dropped::UnknownCpu)
    }
}

impl Counts {
    pub(super) fn none(core_kind: u8) -> Self {
        Self { core_kind, cycles: 0, instructions: 0 }
    }

    pub(super) fn add(&mut self, cycles: u64, instructions: u64) {
        self.cycles = self.cycles.saturating_add(cycles);
        self.instructions = self.instructions.saturating_add(instructions);
    }
}

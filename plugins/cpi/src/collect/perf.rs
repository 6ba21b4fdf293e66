//! Perf events in cgroup mode.

use std::fs::File;
use std::io;

use berth_topology::CpuId;
use nix::errno::Errno;
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Counter, ReadFormat};

use super::pmu::HybridPmus;
use super::{Backend, Counters, Group, Reading};

pub(super) struct Perf {
    counters: Counters,
    pmus: HybridPmus,
}

pub(super) struct PerfGroup {
    // The member is declared first so that it is closed before its leader.
    instructions: Counter,
    cycles: Counter,
}

impl Perf {
    pub(super) fn new(counters: Counters) -> Self {
        Self { counters, pmus: HybridPmus::read("/sys/bus/event_source/devices".into()) }
    }

    fn builder<'a>(&mut self, event: Hardware, cgroup: &'a File, cpu: CpuId) -> Builder<'a> {
        let mut builder = Builder::new(event);
        if self.counters == Counters::Software {
            builder.event(Software::CPU_CLOCK);
        } else {
            builder.attrs_mut().config |= self.pmus.selector(cpu);
        }
        let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        builder.observe_cgroup(cgroup).one_cpu(cpu.0.into()).read_format(ReadFormat::GROUP | times);
        // A system call suffers from a neighbour like any other code, and some PMUs cannot exclude anything.
        builder.include_kernel().include_hv();
        builder
    }
}

impl Backend for Perf {
    type Group = PerfGroup;

    fn open(&mut self, cgroup: &File, cpu: CpuId) -> io::Result<PerfGroup> {
        let mut cycles = self.builder(Hardware::CPU_CYCLES, cgroup, cpu).build()?;
        // An enabled member waits for its leader, so that both start at the same instant.
        let instructions =
            self.builder(Hardware::INSTRUCTIONS, cgroup, cpu).enabled(true).build_with_group(&mut cycles)?;
        cycles.enable()?;
        Ok(PerfGroup { instructions, cycles })
    }
}

impl Group for PerfGroup {
    fn read(&mut self) -> io::Result<Reading> {
        let data = self.cycles.read_group()?;
        // The kernel breaks up the groups of a CPU that goes offline, and does not mend them when it is back.
        let count = |counter| data.get(counter).map(|entry| entry.value()).ok_or(Errno::ENODEV);
        Ok(Reading {
            cycles: count(&self.cycles)?,
            instructions: count(&self.instructions)?,
            enabled: data.time_enabled().ok_or(io::ErrorKind::InvalidData)?,
            running: data.time_running().ok_or(io::ErrorKind::InvalidData)?,
        })
    }
}

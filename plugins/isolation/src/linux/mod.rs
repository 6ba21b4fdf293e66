//! The machine's own settings: files in procfs, sysfs and the cgroup hierarchy, systemd, and irqbalance.

mod cgroups;
pub(crate) mod files;
mod host_cpuset;
mod irqbalance;
mod mask;
mod store;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::PathBuf;

use berth_cgroup::{Bus, Hierarchy, UnitError, Units, Version};
use berth_model::CgroupPath;
use berth_topology::CpuSet;
use nix::errno::Errno;

use self::files::FileError;
use self::irqbalance::Irqbalance;
use self::store::Store;
use crate::Part;
use crate::journal::Records;
use crate::kernel::{Fault, Kernel, Knob, Value};

const IRQS: &str = "proc/irq";
const WORKQUEUES: &str = "sys/devices/virtual/workqueue";
const CPUS: &str = "sys/devices/system/cpu";

/// The word for a latency of zero, since `0` means no cap.
const NO_LATENCY: &str = "n/a";

/// Where the machine's settings are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Access {
    /// Holds the host's `proc/irq`, `sys/devices` and `run`.
    pub host: PathBuf,
    /// This process's own procfs.
    pub proc: PathBuf,
    /// The cgroups.
    pub cgroups: Hierarchy,
    /// Where systemd is.
    pub bus: Bus,
    /// The folder for the journals.
    pub state: PathBuf,
}

impl Access {
    /// The fields, in their order.
    pub fn new(host: PathBuf, proc: PathBuf, cgroups: Hierarchy, bus: Bus, state: PathBuf) -> Self {
        Self { host, proc, cgroups, bus, state }
    }

    pub(crate) fn journal(&self, part: Part) -> PathBuf {
        self.state.join(format!("isolation-{part}.json"))
    }
}

pub(crate) struct Linux {
    part: Part,
    access: Access,
    store: Store,
    units: Units,
    irqbalance: Irqbalance,
}

impl Linux {
    pub(crate) fn new(part: Part, access: Access) -> Self {
        Self {
            part,
            store: Store::new(access.journal(part), &access.proc),
            units: Units::new(access.bus.clone()),
            irqbalance: Irqbalance::new(access.host.join("run/irqbalance")),
            access,
        }
    }

    pub(crate) fn load(&self) -> Records {
        self.store.load()
    }

    fn irq(&self, number: u32) -> PathBuf {
        self.access.host.join(format!("{IRQS}/{number}"))
    }

    fn file(&self, knob: &Knob) -> PathBuf {
        let Access { host, cgroups, .. } = &self.access;
        match knob {
            Knob::DefaultAffinity => host.join(IRQS).join("default_smp_affinity"),
            Knob::Irq(number) => self.irq(*number).join("smp_affinity_list"),
            Knob::IrqbalanceBan(socket) => self.irqbalance.socket(socket),
            Knob::Workqueues => host.join(WORKQUEUES).join("cpumask"),
            Knob::HostCpuset => host_cpuset::directory(cgroups).join("cpuset.cpus"),
            Knob::ResumeLatency(cpu) => host.join(format!("{CPUS}/cpu{cpu}/power/pm_qos_resume_latency_us")),
            Knob::Cpuset(cgroup) => cgroups::directory(cgroups, cgroup).join("cpuset.cpus"),
            Knob::Exclusive(cgroup) => cgroups::directory(cgroups, cgroup).join(cgroups::EXCLUSIVE),
            Knob::Partition(cgroup) => cgroups::directory(cgroups, cgroup).join("cpuset.cpus.partition"),
        }
    }

    fn read_file(&self, knob: &Knob) -> Result<Value, FileError> {
        let (file, possible) = (self.file(knob), self.access.cgroups.possible_cpus());
        match knob {
            Knob::DefaultAffinity => files::read(&file, mask::parse).map(Value::Cpus),
            // From Linux 6.8 the mask itself also lacks what partitions have taken.
            Knob::Workqueues => {
                let requested = Some(file.with_file_name("cpumask_requested")).filter(|it| it.exists());
                files::read(&requested.unwrap_or(file), mask::parse).map(Value::Cpus)
            }
            Knob::ResumeLatency(_) => files::read(&file, |text| match text {
                NO_LATENCY => Some(Value::Latency(Some(0))),
                micros => micros.parse().ok().map(|micros| Value::Latency((micros > 0).then_some(micros))),
            }),
            Knob::Partition(_) => files::read(&file, |state| Some(Value::Partition(state.into()))),
            Knob::Cpuset(_) => files::read_cpus(&file)
                .map(|own| Value::Cpus(if own.is_empty() { possible.clone() } else { own })),
            _ => files::read_cpus(&file).map(Value::Cpus),
        }
    }

    /// A file that is missing or read-only has most likely not been mounted.
    fn fault(&self, error: &FileError) -> Fault {
        let is_unmounted = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ReadOnlyFilesystem);
        Fault::Failed(match self.part {
            part if is_unmounted && !error.path().starts_with(self.access.cgroups.root()) => {
                format!("{error}; if the host has it, set the chart's value isolation.{part} to mount it")
            }
            _ => error.to_string(),
        })
    }
}

impl Kernel for Linux {
    fn irqs(&mut self) -> Result<Vec<Knob>, Fault> {
        let names = files::folders(&self.access.host.join(IRQS)).map_err(|error| self.fault(&error))?;
        let mut irqs: Vec<Knob> = names.iter().filter_map(|name| name.parse().ok()).map(Knob::Irq).collect();
        irqs.sort_unstable();
        Ok(irqs)
    }

    fn irqbalance(&mut self) -> Vec<Knob> {
        self.irqbalance.sockets().into_iter().map(Knob::IrqbalanceBan).collect()
    }

    fn host_cpusets(&mut self, kubepods: &CgroupPath) -> Result<Vec<Knob>, Fault> {
        match self.access.cgroups.version() {
            Version::V1 => host_cpuset::check(&self.access.proc).map(|()| vec![Knob::HostCpuset]),
            Version::V2 => match cgroups::beside(&self.access.cgroups, kubepods) {
                Ok(cgroups) => Ok(cgroups.into_iter().map(Knob::Cpuset).collect()),
                Err(error) => Err(self.fault(&error)),
            },
        }
    }

    fn read(&mut self, knob: &Knob) -> Result<Option<Value>, Fault> {
        if let Knob::IrqbalanceBan(socket) = knob {
            return Ok(self.irqbalance.ban(socket)?.map(Value::Cpus));
        }
        match (self.read_file(knob), knob) {
            (Ok(value), _) => Ok(Some(value)),
            (Err(error), Knob::HostCpuset) if error.is_gone() => Ok(Some(Value::Cpus(CpuSet::new()))),
            (Err(error), Knob::Irq(_) | Knob::Cpuset(_) | Knob::Exclusive(_) | Knob::Partition(_))
                if error.is_gone() =>
            {
                Ok(None)
            }
            (Err(error), _) => Err(self.fault(&error)),
        }
    }

    fn write(&mut self, knob: &Knob, value: &Value) -> Result<(), Fault> {
        let file = self.file(knob);
        let written = match (knob, value) {
            (Knob::IrqbalanceBan(socket), _) => return self.irqbalance.set_ban(socket, &value.cpus()),
            (Knob::HostCpuset, _) => {
                host_cpuset::check(&self.access.proc)?;
                host_cpuset::set(&self.access, &value.cpus())
            }
            (Knob::DefaultAffinity | Knob::Workqueues, _) => files::write(&file, mask::format(&value.cpus())),
            (_, Value::Cpus(cpus)) => files::write(&file, cpus),
            (_, Value::Latency(Some(0))) => files::write(&file, NO_LATENCY),
            (_, Value::Latency(micros)) => files::write(&file, micros.unwrap_or(0)),
            (_, Value::Partition(state)) => files::write(&file, state),
        };
        match (knob, written) {
            (_, Ok(())) => Ok(()),
            (Knob::Irq(_), Err(error)) => match error.errno() {
                Some(Errno::EIO | Errno::EPERM | Errno::EACCES) => Err(Fault::Unmovable),
                Some(Errno::ENOSPC) => Err(Fault::Failed(format!(
                    "{value} have no interrupt vector left for {knob}; leave more CPUs shared"
                ))),
                _ => Err(self.fault(&error)),
            },
            (_, Err(error)) => Err(self.fault(&error)),
        }
    }

    fn allow_cpus(&mut self, cgroup: &CgroupPath, cpus: &CpuSet) -> Result<(), UnitError> {
        self.units.allow_cpus(cgroup, cpus)
    }

    fn is_in_flight(&mut self, knob: &Knob) -> bool {
        matches!(knob, Knob::IrqbalanceBan(socket) if self.irqbalance.is_in_flight(socket))
    }

    fn route(&mut self, irq: u32) -> Option<(String, CpuSet)> {
        let folder = self.irq(irq);
        let handlers = files::folders(&folder).ok().filter(|handlers| !handlers.is_empty())?;
        let cpus = files::read_cpus(&folder.join("effective_affinity_list")).ok()?;
        Some((handlers.join(", "), cpus))
    }

    fn check_partitions(&mut self, pod: &CgroupPath) -> Result<(), Fault> {
        cgroups::check_partitions(&self.access, pod)
    }

    fn clear_siblings(&mut self, cgroup: &CgroupPath, is_in_the_way: &dyn Fn(&CpuSet) -> bool) {
        cgroups::clear_siblings(&self.access.cgroups, cgroup, is_in_the_way);
    }

    fn save(&mut self, records: &Records) -> Result<(), Fault> {
        self.store.save(records)
    }

    fn is_journal_lost(&mut self) -> bool {
        self.store.is_lost()
    }
}

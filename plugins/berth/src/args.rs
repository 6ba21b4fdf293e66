//! The options that several commands share.

use std::path::PathBuf;

use berth_topology::{CpuSet, Machine, PciDevice, Source};
use clap::{Args, ValueEnum};

/// Which machine a command is about. Without either option it is this one.
#[derive(Clone, Debug, Args)]
pub(crate) struct MachineArgs {
    /// Use the machine in this hwloc XML file, as `lstopo FILE.xml` writes it
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// Use an imagined machine, such as "package:2 numa:2 l3:1 core:8 pu:2"
    #[arg(long, value_name = "DESCRIPTION", conflicts_with = "topology")]
    synthetic: Option<String>,

    /// Take the machine to have been booted with these isolated CPUs, which XML files do not record
    #[arg(long, value_name = "LIST")]
    isolcpus: Option<CpuSet>,
}

/// Which daemon a command is for.
#[derive(Debug, Args)]
pub(crate) struct DaemonArgs {
    /// Where the daemon keeps its state and its sockets
    #[arg(long, value_name = "DIR", default_value = "/var/lib/berth")]
    pub(crate) state_dir: PathBuf,
}

/// The form of a command's output.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl MachineArgs {
    pub(crate) fn is_live(&self) -> bool {
        self.topology.is_none() && self.synthetic.is_none()
    }

    pub(crate) fn load(&self) -> anyhow::Result<Machine> {
        self.booted(Machine::load(&self.source())?)
    }

    pub(crate) fn load_with_devices(&self) -> anyhow::Result<(Machine, Vec<PciDevice>)> {
        let (machine, devices) = Machine::load_with_devices(&self.source())?;
        Ok((self.booted(machine)?, devices))
    }

    fn booted(&self, machine: Machine) -> anyhow::Result<Machine> {
        let Some(isolated) = &self.isolcpus else { return Ok(machine) };
        let (online, missing) = (machine.cpus(), isolated - machine.cpus());
        anyhow::ensure!(
            missing.is_empty(),
            "--isolcpus names CPUs {missing}, which are not online; choose from {online}"
        );
        Ok(machine.with_isolated_cpus(isolated))
    }

    fn source(&self) -> Source {
        match (&self.topology, &self.synthetic) {
            (Some(path), _) => Source::Xml(path.clone()),
            (None, Some(description)) => Source::Synthetic(description.clone()),
            (None, None) => Source::Live,
        }
    }
}

//! The options that several commands share.

use std::path::PathBuf;

use berth_topology::{Machine, PciDevice, Source};
use clap::{Args, ValueEnum};

/// Which machine a command is about. Without either option it is this one.
#[derive(Clone, Debug, Args)]
#[group(multiple = false)]
pub(crate) struct MachineArgs {
    /// Use the machine in this hwloc XML file, as `lstopo FILE.xml` writes it
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// Use an imagined machine, such as "package:2 numa:2 l3:1 core:8 pu:2"
    #[arg(long, value_name = "DESCRIPTION")]
    synthetic: Option<String>,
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
        Ok(Machine::load(&self.source())?)
    }

    pub(crate) fn load_with_devices(&self) -> anyhow::Result<(Machine, Vec<PciDevice>)> {
        Ok(Machine::load_with_devices(&self.source())?)
    }

    fn source(&self) -> Source {
        match (&self.topology, &self.synthetic) {
            (Some(path), _) => Source::Xml(path.clone()),
            (None, Some(description)) => Source::Synthetic(description.clone()),
            (None, None) => Source::Live,
        }
    }
}

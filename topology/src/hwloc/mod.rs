//! Loads a [`Machine`] through hwloc.
//!
//! hwloc trusts its input: a missing attribute or a wild number can crash it or keep it busy for minutes.
//! So [`xml`] and [`synthetic`] screen what users supply before it reaches the library.

mod convert;
mod mask;
mod synthetic;
mod xml;

use std::error::Error;
use std::fmt;
use std::path::PathBuf;

use hwlocality::Topology;
use hwlocality::topology::builder::BuildFlags;

use crate::{InvalidMachine, Machine};

/// Linux can be built for no more CPUs and NUMA nodes than these.
const MAX_CPUS: u16 = 8192;
const MAX_NODES: u16 = 1024;

/// Where the description of a machine comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The whole of this machine, whatever cpuset the process is in.
    Live,
    /// A file written by `lstopo`, in format 2.
    Xml(PathBuf),
    /// An hwloc synthetic description, such as `package:2 numa:2 core:8 pu:2`.
    Synthetic(String),
}

/// A source that gave no machine. The reason is its [`Error::source`].
#[derive(Debug, thiserror::Error)]
#[error("cannot load {origin}")]
pub struct LoadError {
    origin: Source,
    source: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Xml(#[from] xml::Fault),
    #[error(transparent)]
    Synthetic(#[from] synthetic::Fault),
    #[error(transparent)]
    Machine(#[from] InvalidMachine),
    #[error("hwloc failed")]
    Library(#[source] Box<dyn Error + Send + Sync>),
}

impl Machine {
    /// Reads a machine. Input that is malformed or larger than any real machine's is refused.
    pub fn load(source: &Source) -> Result<Self, LoadError> {
        load(source).map_err(|fault| LoadError { origin: source.clone(), source: fault })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Live => f.write_str("this machine's topology"),
            Self::Xml(path) => write!(f, "the topology in {}", path.display()),
            Self::Synthetic(description) => write!(f, "the synthetic topology \"{description:.80}\""),
        }
    }
}

fn load(source: &Source) -> Result<Machine, Fault> {
    // Without the second flag hwloc hops from CPU to CPU to run CPUID, disturbing pinned work. sysfs is enough.
    let flags = BuildFlags::INCLUDE_DISALLOWED
        | BuildFlags::DONT_CHANGE_BINDING
        | BuildFlags::IGNORE_MEMORY_ATTRIBUTES;
    let builder = Topology::builder().with_flags(flags).map_err(library)?;
    let builder = match source {
        Source::Live => builder,
        Source::Xml(path) => builder.from_xml(&xml::read(path)?).map_err(library)?,
        Source::Synthetic(description) => builder
            .from_synthetic(&synthetic::screen(description)?)
            .map_err(|_| synthetic::Fault::Rejected)?,
    };
    Ok(convert::machine(&builder.build().map_err(library)?)?)
}

fn library(error: impl Error + Send + Sync + 'static) -> Fault {
    Fault::Library(Box::new(error))
}

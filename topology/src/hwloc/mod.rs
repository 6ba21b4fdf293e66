//! Loads a [`Machine`] through hwloc.
//!
//! hwloc trusts its input: a missing attribute or a wild number can crash it or keep it busy for minutes.
//! So [`xml`] and [`synthetic`] screen what users supply before it reaches the library.

mod convert;
mod mask;
mod pci;
mod synthetic;
mod xml;

use std::error::Error;
use std::path::PathBuf;
use std::{fmt, fs};

use hwlocality::Topology;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};
use hwlocality::topology::export::xml::XMLExportFlags;
use roxmltree::Document;

use crate::{CpuSet, InvalidMachine, Machine, PciDevice};

/// Linux can be built for no more CPUs and NUMA nodes than these.
const MAX_CPUS: u16 = 8192;
const MAX_NODES: u16 = 1024;

/// Where the description of a machine comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The whole of this machine, whatever cpuset the process is in.
    Live,
    /// A file written by `lstopo`, in format 2 or 3.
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

    /// Reads a machine and its PCI devices, by address. On a live machine this takes longer than [`Self::load`].
    pub fn load_with_devices(source: &Source) -> Result<(Self, Vec<PciDevice>), LoadError> {
        load_with_devices(source).map_err(|fault| LoadError { origin: source.clone(), source: fault })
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
    match source {
        Source::Live => Ok(build(builder()?)?.with_isolated_cpus(&live_isolated_cpus())),
        Source::Xml(path) => from_document(&xml::parse(&xml::read(path)?)?),
        Source::Synthetic(description) => {
            let description = synthetic::screen(description)?;
            build(builder()?.from_synthetic(&description).map_err(|_| synthetic::Fault::Rejected)?)
        }
    }
}

fn load_with_devices(source: &Source) -> Result<(Machine, Vec<PciDevice>), Fault> {
    match source {
        Source::Live => live_with_devices(),
        Source::Xml(path) => {
            let text = xml::read(path)?;
            let document = xml::parse(&text)?;
            let machine = from_document(&document)?;
            let devices = pci::devices(&document, &machine)?;
            Ok((machine, devices))
        }
        Source::Synthetic(_) => Ok((load(source)?, Vec::new())),
    }
}

/// The devices are read from an export, so that a machine and its file place them by the same code.
fn live_with_devices() -> Result<(Machine, Vec<PciDevice>), Fault> {
    let builder = builder()?.with_io_type_filter(TypeFilter::KeepImportant).map_err(library)?;
    let builder = builder.with_type_filter(ObjectType::PCIDevice, TypeFilter::KeepAll).map_err(library)?;
    let topology = builder.build().map_err(library)?;
    let machine = convert::machine(&topology)?.with_isolated_cpus(&live_isolated_cpus());
    let export = topology.export_xml(XMLExportFlags::empty()).map_err(library)?;
    let mut devices = pci::devices(&xml::parse(&export)?, &machine)?;
    devices.iter_mut().for_each(|device| device.driver = pci::live_driver(&device.address));
    Ok((machine, devices))
}

/// hwloc does not report them.
fn live_isolated_cpus() -> CpuSet {
    let list = fs::read_to_string("/sys/devices/system/cpu/isolated");
    list.ok().and_then(|list| list.parse().ok()).unwrap_or_default()
}

fn from_document(document: &Document) -> Result<Machine, Fault> {
    build(builder()?.from_xml(&xml::rewrite(document)?).map_err(library)?)
}

fn builder() -> Result<TopologyBuilder, Fault> {
    // Without the second flag hwloc hops from CPU to CPU to run CPUID, disturbing pinned work. sysfs is enough.
    let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
    Topology::builder().with_flags(flags).map_err(library)
}

fn build(builder: TopologyBuilder) -> Result<Machine, Fault> {
    Ok(convert::machine(&builder.build().map_err(library)?)?)
}

fn library(error: impl Error + Send + Sync + 'static) -> Fault {
    Fault::Library(Box::new(error))
}

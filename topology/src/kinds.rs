//! The kinds of core and of memory that a machine has.

use serde::{Deserialize, Serialize};

use crate::{Core, CpuSet, Machine, NodeSet, NumaNode};

/// A kind of core on a hybrid chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CoreType {
    /// The large ones.
    Performance,
    /// The small ones.
    Efficiency,
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemoryType {
    /// The ordinary kind.
    Dram,
    /// High-bandwidth memory.
    Hbm,
    /// Any on a NUMA node without CPUs, such as CXL or persistent memory.
    Cpuless,
}

/// What hwloc says of a NUMA node that has no CPUs, or a special kind of memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryTraits {
    /// Such as `HBM` or `NVM`. Empty if there is none.
    pub subtype: String,
    /// The CPUs that it is local to.
    pub near: CpuSet,
}

impl MemoryTraits {
    /// The fields, in their order.
    pub fn new(subtype: String, near: CpuSet) -> Self {
        Self { subtype, near }
    }
}

impl CoreType {
    /// Every type.
    pub const ALL: [Self; 2] = [Self::Performance, Self::Efficiency];

    /// Its name in the settings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Performance => "performance",
            Self::Efficiency => "efficiency",
        }
    }
}

impl MemoryType {
    /// Every type.
    pub const ALL: [Self; 3] = [Self::Dram, Self::Hbm, Self::Cpuless];

    /// Its name in the settings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Dram => "dram",
            Self::Hbm => "hbm",
            Self::Cpuless => "cpuless",
        }
    }
}

impl Machine {
    /// The CPUs of the cores of one type. Where all cores are alike, they are of either.
    pub fn cpus_of_type(&self, wanted: CoreType) -> CpuSet {
        let kinds = || self.cores().iter().map(|core| core.kind);
        let Some(slowest) = kinds().min().filter(|&slowest| Some(slowest) < kinds().max()) else {
            return self.cpus().clone();
        };
        // There can be several kinds of small core, and of large ones. Only large ones have siblings, if any do.
        let with_siblings = self.cores().iter().filter(|core| core.cpus.len() > 1).map(|core| core.kind);
        let first_large = with_siblings.min().unwrap_or(0).max(slowest + 1);
        let is_wanted = |core: &&Core| (core.kind >= first_large) == (wanted == CoreType::Performance);
        self.cores().iter().filter(is_wanted).map(|core| &core.cpus).collect()
    }

    /// The NUMA nodes that have memory of one type. A GPU's is of none.
    pub fn nodes_of_type(&self, wanted: MemoryType) -> NodeSet {
        let has_memory = |node: &&NumaNode| node.memory > 0 && !node.gpu_memory;
        let is_all_apart = self.nodes().iter().filter(has_memory).all(|node| node.cpus.is_empty());
        let is_wanted = |node: &&NumaNode| {
            let subtype = self.memory_traits().get(&node.id).map_or("", |traits| &traits.subtype);
            match wanted {
                MemoryType::Dram if subtype.is_empty() => !node.cpus.is_empty() || is_all_apart,
                MemoryType::Dram => subtype == "DRAM",
                MemoryType::Hbm => matches!(subtype, "HBM" | "MCDRAM"),
                MemoryType::Cpuless => node.cpus.is_empty(),
            }
        };
        self.nodes().iter().filter(has_memory).filter(is_wanted).map(|node| node.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{NodeId, Parts, Socket};

    /// Each core is its CPUs and its kind.
    fn types(cores: &[(&str, u8)]) -> [String; 2] {
        let cores: Vec<Core> =
            cores.iter().map(|&(cpus, kind)| Core { cpus: cpus.parse().unwrap(), kind }).collect();
        let cpus: CpuSet = cores.iter().map(|core| &core.cpus).collect();
        let node = NumaNode {
            id: NodeId(0),
            cpus: cpus.clone(),
            memory: 0,
            hugepages: [].into(),
            gpu_memory: false,
        };
        let parts =
            Parts { sockets: vec![Socket { id: 0, cpus }], nodes: vec![node], cores, ..Parts::default() };
        let machine = Machine::new(parts).unwrap();
        CoreType::ALL.map(|wanted| machine.cpus_of_type(wanted).to_string())
    }

    #[test]
    fn kinds_of_core_fall_into_two_types() {
        assert_eq!(types(&[("0-1", 0), ("2-3", 0)]), ["0-3", "0-3"]);
        assert_eq!(types(&[("0-1", 1), ("2", 0)]), ["0-1", "2"]);
        assert_eq!(types(&[("0-1", 2), ("2", 1), ("3", 0)]), ["0-1", "2-3"]);
        assert_eq!(types(&[("0", 2), ("1", 1), ("2", 0)]), ["0-1", "2"]);
    }
}

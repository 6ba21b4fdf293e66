//! Which PMU counts on which CPU.
//!
//! Only Intel's hybrid processors need telling. On Arm the kernel finds the CPU's PMU itself.

use std::fs;
use std::path::{Path, PathBuf};

use berth_topology::{CpuId, CpuSet};

pub(super) struct HybridPmus {
    devices: PathBuf,
    pmus: Vec<Pmu>,
}

impl HybridPmus {
    /// Looks for the likes of `cpu_core` and `cpu_atom` in the kernel's folder of event sources.
    pub(super) fn read(devices: PathBuf) -> Self {
        let entries = fs::read_dir(&devices).into_iter().flatten().flatten();
        let hybrid = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"cpu_"));
        Self { pmus: hybrid.filter_map(|entry| Pmu::read(&entry.path())).collect(), devices }
    }

    /// The bits of a hardware event's `config` that choose the PMU of `cpu`. Zero leaves it to the kernel.
    pub(super) fn selector(&mut self, cpu: CpuId) -> u64 {
        // A PMU lists only online CPUs, so this one may have come since.
        if !self.pmus.is_empty() && self.owner(cpu).is_none() {
            *self = Self::read(self.devices.clone());
        }
        self.owner(cpu).map_or(0, |pmu| u64::from(pmu.number) << 32)
    }

    fn owner(&self, cpu: CpuId) -> Option<&Pmu> {
        self.pmus.iter().find(|pmu| pmu.cpus.contains(cpu))
    }
}

struct Pmu {
    number: u32,
    cpus: CpuSet,
}

impl Pmu {
    fn read(device: &Path) -> Option<Self> {
        let text = |file| fs::read_to_string(device.join(file)).ok();
        Some(Self { number: text("type")?.trim().parse().ok()?, cpus: text("cpus")?.trim().parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(devices: &Path, name: &str, number: u32, cpus: &str) {
        let device = devices.join(name);
        fs::create_dir_all(&device).unwrap();
        fs::write(device.join("type"), format!("{number}\n")).unwrap();
        fs::write(device.join("cpus"), format!("{cpus}\n")).unwrap();
    }

    #[test]
    fn each_hybrid_cpu_selects_its_own_pmu_even_if_it_came_online_late() {
        let devices = tempfile::tempdir().unwrap();
        describe(devices.path(), "cpu_core", 4, "0-3");
        describe(devices.path(), "cpu_atom", 10, "4-6");
        let mut pmus = HybridPmus::read(devices.path().into());
        describe(devices.path(), "cpu_atom", 10, "4-7");

        assert_eq!([3, 4, 7].map(|cpu| pmus.selector(CpuId(cpu))), [4 << 32, 10 << 32, 10 << 32]);
    }

    #[test]
    fn other_machines_leave_the_choice_to_the_kernel() {
        let devices = tempfile::tempdir().unwrap();
        describe(devices.path(), "armv8_pmuv3_0", 8, "0-3");

        assert_eq!(HybridPmus::read(devices.path().into()).selector(CpuId(0)), 0);
    }
}

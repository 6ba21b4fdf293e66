//! A folder that stands in for the procfs and sysfs of a machine with 256 CPUs and 2,000 IRQs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_topology::CpuSet;

const CPUS: usize = 256;
const IRQS: usize = 2000;

pub(crate) struct Machine(PathBuf);

impl Machine {
    /// Every IRQ may use every CPU, so each change of the exclusive ones rewrites them all.
    pub(crate) fn new(root: PathBuf) -> Result<Self> {
        let write = |file: &str, text: &str| {
            fs::create_dir_all(root.join(file).parent().unwrap_or(&root))?;
            fs::write(root.join(file), text)
        };
        let (mask, counts) = (["ffffffff"; CPUS / 32].join(","), ["12345"; CPUS].join(","));
        write("proc/irq/default_smp_affinity", &mask)?;
        write("sys/devices/virtual/workqueue/cpumask", &mask)?;
        write(
            "proc/stat",
            &String::from_iter((0..CPUS).map(|cpu| format!("cpu{cpu} 900 0 900 90000 9 0 9 0 0 0\n"))),
        )?;
        for cpu in 0..CPUS {
            write(&format!("sys/devices/system/cpu/cpu{cpu}/power/pm_qos_resume_latency_us"), "0")?;
        }
        for irq in 0..IRQS {
            write(&format!("proc/irq/{irq}/smp_affinity_list"), &format!("0-{}", CPUS - 1))?;
            write(&format!("sys/kernel/irq/{irq}/per_cpu_count"), &counts)?;
        }
        Ok(Self(root))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    /// Whether the IRQ that is moved last has left these CPUs.
    pub(crate) fn is_clear(&self, cpus: &CpuSet) -> Result<bool> {
        let mask: CpuSet =
            fs::read_to_string(self.0.join(format!("proc/irq/{}/smp_affinity_list", IRQS - 1)))?.parse()?;
        Ok(!mask.is_empty() && !mask.intersects(cpus))
    }
}

//! Whether the kubelet and berth reserve as many CPUs. The scheduler goes by the kubelet's figure alone.

use std::cmp::Ordering;
use std::fs;
use std::path::Path;

use super::Finding;
use crate::args::MachineArgs;
use crate::settings;

const ALIGN: &str = "Give the kubelet and berth the same reservedSystemCPUs, or the same CPU in kubeReserved and \
                     systemReserved.";

/// `in_force` is how many CPUs the running daemon reserves. Without it the settings file counts.
pub(super) fn check(
    kubepods: Option<&Path>,
    in_force: Option<usize>,
    config: Option<&Path>,
    machine: &MachineArgs,
) -> Finding {
    let Ok(machine) = machine.load() else { return Finding::skip("the machine is unknown") };
    let online = machine.cpus().len();
    let configured =
        || Some(settings::apply(settings::locate(config), machine).ok()?.allocator.reserved_cpus().len());
    let Some(own) = in_force.or_else(configured).filter(|&own| own > 0) else {
        return Finding::skip("berth's settings reserve no CPUs, or cannot be applied");
    };
    let Some(kubelets) = kubepods.and_then(allocatable_cpus).and_then(|cpus| online.checked_sub(cpus)) else {
        return Finding::skip(
            "what the kubelet reserves cannot be told from the CPU weight of its pods' cgroup",
        );
    };
    let both = format!("of {online} CPUs berth reserves {own} and the kubelet {kubelets}, rounded up");
    match own.cmp(&kubelets) {
        Ordering::Equal => Finding::ok(format!("berth and the kubelet both reserve {own} of {online} CPUs")),
        Ordering::Greater => {
            Finding::warn(format!("{both}, so pods are sent here that berth must refuse"), ALIGN)
        }
        Ordering::Less => Finding::warn(format!("{both}, so pods may be given the system's CPUs"), ALIGN),
    }
}

/// The whole CPUs that are allocatable. The kubelet gives the cgroup of all pods shares for just that much.
fn allocatable_cpus(kubepods: &Path) -> Option<usize> {
    let read = |file| fs::read_to_string(kubepods.join(file)).ok()?.trim().parse::<usize>().ok();
    // The kubelet maps 2..=262144 shares to a weight of 1..=10000, and rounds down.
    let at_most = |weight: usize| Some(weight.checked_mul(262_142)? / 9999 + 2);
    Some(read("cpu.shares").or_else(|| at_most(read("cpu.weight")?))? / 1024)
}

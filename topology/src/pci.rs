//! PCI devices and the NUMA nodes that they are near.

use crate::NodeSet;

/// One PCI function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PciDevice {
    /// Domain, bus, device and function, as in `0000:41:00.0`.
    pub address: String,
    /// The vendor's id.
    pub vendor: u16,
    /// The vendor's id for the model.
    pub device: u16,
    /// Class, subclass and programming interface, a byte each. hwloc does not know the last, and leaves it 0.
    pub class: u32,
    /// The kernel driver bound to it. hwloc's XML does not record one.
    pub driver: Option<String>,
    /// The nodes that it is near. With none its locality is unknown.
    pub nodes: NodeSet,
    /// What the operating system calls it, such as `eth0`, `nvme0n1` or `cuda0`.
    pub names: Vec<String>,
}

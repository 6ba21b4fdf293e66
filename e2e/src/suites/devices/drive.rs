//! The guest's NVMe drives, as its kernel shows them.

use anyhow::{Context, Result, ensure};

use crate::cluster::Hardware;
use crate::node::Node;
use crate::wait;

/// The drive behind one NUMA node.
#[derive(Clone, Copy)]
pub(super) struct Drive {
    pub(super) numa_node: u16,
}

impl Drive {
    pub(super) const ON_0: Self = Self { numa_node: 0 };
    pub(super) const ON_1: Self = Self { numa_node: 1 };
    pub(super) const ALL: [Self; 2] = [Self::ON_0, Self::ON_1];

    /// Its PCI address, which is also its id with the kubelet.
    pub(super) fn address(self) -> String {
        Hardware::drive_address(self.numa_node)
    }

    /// The names in `/dev` of its controller, and of its namespace as a block and a character device.
    /// The kernel numbers drives in the order in which they come up, so these are not fixed.
    pub(super) fn device_nodes(self, node: &Node) -> Result<Vec<String>> {
        let script = format!("cd {}/nvme && basename --multiple nvme* nvme*/nvme* nvme*/ng*", self.sysfs());
        wait::until(&format!("drive {} has a namespace", self.address()), || {
            let names = node.ssh(&format!("shopt -s failglob; {script}"))?;
            Ok(names.lines().map(str::to_owned).collect())
        })
    }

    /// The kernel agrees about its NUMA node.
    pub(super) fn expect_in_place(self, node: &Node) -> Result<()> {
        let found: i32 = node.ssh(&format!("cat {}/numa_node", self.sysfs()))?.trim_end().parse()?;
        let (address, expected) = (self.address(), i32::from(self.numa_node));
        ensure!(found == expected, "the guest has drive {address} on NUMA node {found}, not {expected}");
        Ok(())
    }

    /// Takes it off the bus for the length of `work`, and puts it back even if that fails.
    pub(super) fn while_unplugged(self, node: &Node, work: impl FnOnce() -> Result<()>) -> Result<()> {
        node.ssh(&format!("echo 1 >{}/remove", self.sysfs()))?;
        let worked = work();
        let returned = node.ssh("echo 1 >/sys/bus/pci/rescan").and_then(|_| self.device_nodes(node));
        worked?;
        returned.map(drop).with_context(|| format!("cannot plug drive {} back in", self.address()))
    }

    fn sysfs(self) -> String {
        format!("/sys/bus/pci/devices/{}", self.address())
    }
}

//! Which devices a container can open, tried from inside it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::Drive;
use crate::node::Node;
use crate::pod::HOST_DEV;
use crate::workload::Container;

/// Where berth tells a container the addresses of its drives.
pub(super) const VARIABLE: &str = "PCIDEVICE_EXAMPLE_COM_NVME";

/// What a container found when it tried both drives and `/dev/fuse`.
///
/// It tries each in its own `/dev`, and in the host's, where every node exists and only the
/// container's cgroup stands in the way.
pub(super) struct Access<'a> {
    node: &'a Node,
    container: String,
    variable: String,
    opened: BTreeSet<String>,
}

/// A device that a container is meant to have.
#[derive(Clone, Copy)]
pub(super) enum Held {
    Drive(Drive),
    Fuse,
}

impl<'a> Access<'a> {
    pub(super) fn of(node: &'a Node, container: &Container) -> Result<Self> {
        let output = container.exec(&format!(
            r#"echo "${VARIABLE}"
            for dev in /dev {HOST_DEV}; do
              for path in $dev/nvme[0-9]* $dev/ng[0-9]* $dev/fuse; do
                if test -e "$path" && true <>"$path"; then echo "$path"; fi
              done
            done"#
        ))?;
        let mut lines = output.lines().map(str::to_owned);
        let variable = lines.next().with_context(|| format!("{container} printed nothing"))?;
        Ok(Self { node, container: container.to_string(), variable, opened: lines.collect() })
    }

    /// It opened every node of these devices, for reading and writing, and no other.
    pub(super) fn opens_only(self, devices: &[Held]) -> Result<Self> {
        let mut names = Vec::new();
        for device in devices {
            match device {
                Held::Drive(drive) => names.extend(drive.device_nodes(self.node)?),
                Held::Fuse => names.push("fuse".to_owned()),
            }
        }
        let paths = |name| [format!("/dev/{name}"), format!("{HOST_DEV}/{name}")];
        let expected: BTreeSet<String> = names.iter().flat_map(paths).collect();
        let Self { container, opened, .. } = &self;
        ensure!(*opened == expected, "{container} can open {opened:?}, not {expected:?}");
        Ok(self)
    }

    /// Its environment names this drive.
    pub(super) fn was_told_of(self, drive: Drive) -> Result<()> {
        let (Self { container, variable, .. }, address) = (self, drive.address());
        ensure!(variable == address, "{container} has {VARIABLE}={variable}, not {address}");
        Ok(())
    }
}

/// The container has this drive, knows its address, and can open nothing else.
pub(super) fn expect_drive(node: &Node, container: &Container, drive: Drive) -> Result<()> {
    Access::of(node, container)?.opens_only(&[Held::Drive(drive)])?.was_told_of(drive)
}

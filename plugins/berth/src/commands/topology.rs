//! `berth topology`.

use berth_topology::{NodeSet, PciDevice};
use serde::Serialize;

use crate::api::Layout;
use crate::args::{Format, MachineArgs};
use crate::draw;

const EXAMPLES: &str = "\
Examples:
  berth topology
  berth topology --topology machine.xml -o json
  berth topology --synthetic 'package:2 numa:2(memory=64GiB) l3:2 core:4 pu:2'";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    machine: MachineArgs,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let (machine, devices) = args.machine.load_with_devices()?;
    match args.output {
        Format::Text => {
            let sections = [
                draw::summary(&machine),
                draw::map(&machine, &devices, &|_| None),
                draw::distances(&machine),
            ];
            super::print(&sections.join("\n"))
        }
        Format::Json => super::print_json(&Report {
            layout: Layout::new(&machine),
            pci_devices: devices.iter().map(Device::new).collect(),
        }),
    }
}

/// The JSON form. Scripts depend on it, so it is kept apart from `Machine`, which is free to change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(flatten)]
    layout: Layout,
    pci_devices: Vec<Device<'a>>,
}

/// The ids are in hexadecimal, as a selector in the settings takes them.
#[derive(Serialize)]
struct Device<'a> {
    address: &'a str,
    vendor: String,
    device: String,
    /// Without the programming interface, which hwloc does not know.
    class: String,
    driver: Option<&'a str>,
    /// Null if its locality is unknown.
    nodes: Option<&'a NodeSet>,
    names: &'a [String],
}

impl<'a> Device<'a> {
    fn new(device: &'a PciDevice) -> Self {
        Self {
            address: &device.address,
            vendor: format!("{:04x}", device.vendor),
            device: format!("{:04x}", device.device),
            class: format!("{:04x}", device.class >> 8),
            driver: device.driver.as_deref(),
            nodes: Some(&device.nodes).filter(|nodes| !nodes.is_empty()),
            names: &device.names,
        }
    }
}

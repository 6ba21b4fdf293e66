//! `berth nodes`. See `docs/scheduling.md`. Scripts depend on the JSON form.

use std::collections::BTreeMap;

use berth_managers::{PodName, ResourceName};
use berth_scheduler::{LargestPod, NodeMode};
use berth_topology::{Bytes, NodeSet};
use itertools::Itertools;
use serde::Serialize;

use super::cluster::{ClusterArgs, Snapshot};
use crate::api::{Policies, Room};
use crate::args::Format;
use crate::draw::{self, Page};
use crate::escape;

const EXAMPLES: &str = "\
Examples:
  berth nodes
  berth nodes --context staging worker-3
  berth nodes -o json | jq '.nodes[] | select(.largestPod.cpus >= 16) | .name'";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The nodes to show [default: all]
    #[arg(value_name = "NODE")]
    names: Vec<String>,

    #[command(flatten)]
    cluster: ClusterArgs,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize)]
struct Nodes<'a> {
    nodes: Vec<Node<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    name: &'a str,
    mode: &'static str,
    policies: Option<Policies>,
    numa_nodes: Vec<Room>,
    devices: Vec<Devices<'a>>,
    largest_pod: Option<Largest>,
    waiting: &'a [PodName],
    unreported_pods: usize,
}

#[derive(Serialize)]
struct Devices<'a> {
    resource: &'a ResourceName,
    nodes: &'a NodeSet,
    free: usize,
    all: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Largest {
    cpus: usize,
    memory_bytes: Option<u64>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let snapshot = args.cluster.look()?;
    if let Some(unknown) = args.names.iter().find(|name| !snapshot.names.contains(*name)) {
        anyhow::bail!("the cluster has no node {unknown:?}; `berth nodes` lists them");
    }
    let shown = snapshot.names.iter().filter(|name| args.names.is_empty() || args.names.contains(name));
    let nodes: Vec<Node<'_>> = shown.map(|name| Node::new(&snapshot, name)).collect();
    match args.output {
        Format::Text => super::print(&nodes.iter().map(Node::render).join("\n")),
        Format::Json => super::print_json(&Nodes { nodes }),
    }
}

impl<'a> Node<'a> {
    fn new(snapshot: &'a Snapshot, name: &'a str) -> Self {
        let node = snapshot.node(name);
        let mut devices: BTreeMap<_, (usize, usize)> = BTreeMap::new();
        for lot in node.room.into_iter().flat_map(|room| room.devices()) {
            let (free, all) = devices.entry((&lot.resource, &lot.nodes)).or_default();
            *free = free.saturating_add(if lot.holder.is_none() { lot.count } else { 0 });
            *all = all.saturating_add(lot.count);
        }
        let largest =
            node.room.filter(|_| node.mode == NodeMode::Enforcing).and_then(|room| room.largest_pod());
        Self {
            name,
            mode: node.mode.name(),
            policies: node.room.map(|room| Policies::of(room.allocator())),
            numa_nodes: node.room.map(|room| Room::list(room.allocator(), room.ledger())).unwrap_or_default(),
            devices: devices
                .into_iter()
                .map(|((resource, nodes), (free, all))| Devices { resource, nodes, free, all })
                .collect(),
            largest_pod: largest
                .map(|LargestPod { cpus, memory, .. }| Largest { cpus, memory_bytes: memory }),
            waiting: node.waiting,
            unreported_pods: node.unreported,
        }
    }

    fn render(&self) -> String {
        let mut page = Page::default();
        let policy = self.policies.iter().map(|policies| format!("topology {}", policies.topology));
        page.flow(&escape::text(self.name), "", "  ", [self.mode.to_owned()].into_iter().chain(policy));
        draw::free_by_node(&mut page, "  ", &self.numa_nodes);
        for (resource, lots) in &self.devices.iter().chunk_by(|lot| lot.resource) {
            let counts =
                lots.map(|lot| format!("{} of {} {}", lot.free, lot.all, draw::place(lot.nodes))).join(", ");
            page.prose(&format!("  Free {resource}:"), &counts);
        }
        if self.mode == NodeMode::Enforcing.name() {
            let largest = self.largest_pod.as_ref().map_or(
                "none with CPUs of its own".into(),
                |Largest { cpus, memory_bytes }| {
                    let memory = memory_bytes.map(|bytes| format!(" and {} of memory", Bytes(bytes)));
                    format!("{cpus} CPU{}{}", if *cpus == 1 { "" } else { "s" }, memory.unwrap_or_default())
                },
            );
            page.prose("  Largest pod:", &largest);
        }
        if !self.waiting.is_empty() {
            page.prose("  Waiting:", &self.waiting.iter().join(", "));
        }
        if self.unreported_pods > 0 {
            page.line(&format!("  Bound, and not yet in its report: {}", self.unreported_pods));
        }
        page.finish()
    }
}

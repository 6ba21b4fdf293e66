//! The tree of sockets, NUMA nodes, caches, cores and devices.

use std::collections::BTreeMap;
use std::mem;

use berth_topology::{Bytes, Core, CpuId, CpuSet, Machine, NodeSet, NumaNode, PciDevice};

use super::devices::{self, Row};
use super::page::{Page, width};

/// Draws each core as its CPUs in brackets, followed by the one-column marks that `mark` gives them, as in
/// `[0,8 a·]`. A node or cache that spans several parents appears under each, with the CPUs it has there.
pub(crate) fn map(machine: &Machine, devices: &[PciDevice], mark: &dyn Fn(CpuId) -> Option<char>) -> String {
    let mut map = Map::new(machine, devices, mark);
    let has_devices = !map.devices.is_empty();
    for socket in machine.sockets() {
        map.page.flow(&format!("Socket {}  CPUs", socket.id), "│", " ", [socket.cpus.to_string()]);
        let nodes = machine.nodes().iter().filter(|node| node.cpus.intersects(&socket.cpus));
        for (branch, node) in branches(nodes.collect()) {
            map.node(branch, node, &(&node.cpus & &socket.cpus));
        }
    }
    let memory_only: Vec<_> = machine.nodes().iter().filter(|node| node.cpus.is_empty()).collect();
    if !memory_only.is_empty() {
        map.page.line("Without CPUs");
    }
    for (branch, node) in branches(memory_only) {
        map.node(branch, node, &node.cpus);
    }
    map.other_devices();
    map.legend();
    if has_devices {
        map.page.line(devices::LEGEND);
    }
    map.page.finish()
}

struct Map<'a> {
    machine: &'a Machine,
    mark: &'a dyn Fn(CpuId) -> Option<char>,
    /// Those that are still to be drawn, by the nodes that they are near.
    devices: BTreeMap<NodeSet, Vec<Row>>,
    fastest_kind: u8,
    /// The widths that keep cores and cache ids in columns throughout the map.
    core_width: usize,
    cache_id_width: usize,
    page: Page,
}

/// The lines to the left of a child: on its first row, and on the rows below.
#[derive(Clone, Copy)]
struct Branch {
    first: &'static str,
    below: &'static str,
}

impl<'a> Map<'a> {
    fn new(machine: &'a Machine, devices: &[PciDevice], mark: &'a dyn Fn(CpuId) -> Option<char>) -> Self {
        let mut map = Self {
            machine,
            mark,
            devices: devices::rows(devices),
            fastest_kind: machine.cores().iter().map(|core| core.kind).max().unwrap_or(0),
            core_width: 0,
            cache_id_width: machine.caches().last().map_or(0, |cache| cache.id.to_string().len()),
            page: Page::default(),
        };
        map.core_width = machine.cores().iter().map(|core| width(&map.core(core))).max().unwrap_or(0);
        map
    }

    fn node(&mut self, branch: Branch, node: &NumaNode, cpus: &CpuSet) {
        let caches = self.machine.caches().iter().filter(|cache| cache.cpus.intersects(cpus));
        let mut groups: Vec<_> = caches
            .map(|cache| (format!("L3 {:<1$} ", cache.id, self.cache_id_width), &cache.cpus & cpus))
            .collect();
        let uncached = cpus - &groups.iter().map(|(_, cpus)| cpus).collect();
        if !uncached.is_empty() {
            groups.push(("cores ".to_owned(), uncached));
        }
        let mut rows: Vec<_> = groups.into_iter().map(|(label, cpus)| (label, self.cores(&cpus))).collect();
        rows.extend(self.devices.remove(&NodeSet::from_iter([node.id])).unwrap_or_default());

        let margin = format!("{}{}", branch.below, if rows.is_empty() { "" } else { "│" });
        self.page.flow(&format!("{}NUMA {}", branch.first, node.id), &margin, "  ", facts(node, cpus));
        self.rows(branch.below, rows);
    }

    /// The devices that belong under no single node.
    fn other_devices(&mut self) {
        for (nodes, rows) in mem::take(&mut self.devices) {
            if nodes.is_empty() {
                self.page.line("Devices of unknown locality");
            } else {
                self.page.flow("Devices near NUMA", "│", " ", [nodes.to_string()]);
            }
            self.rows("", rows);
        }
    }

    fn rows(&mut self, indent: &str, rows: Vec<Row>) {
        for (twig, (label, cells)) in branches(rows) {
            self.page.flow(
                &format!("{indent}{}{label}", twig.first),
                &format!("{indent}{}", twig.below),
                " ",
                cells,
            );
        }
    }

    fn cores(&self, cpus: &CpuSet) -> Vec<String> {
        let cores = self.machine.cores().iter().filter(|core| core.cpus.intersects(cpus));
        cores.map(|core| format!("{:1$}", self.core(core), self.core_width)).collect()
    }

    fn core(&self, core: &Core) -> String {
        let (open, close) = if core.kind == self.fastest_kind { ('[', ']') } else { ('(', ')') };
        if core.cpus.iter().all(|cpu| (self.mark)(cpu).is_none()) {
            return format!("{open}{}{close}", core.cpus);
        }
        let marks: String = core.cpus.iter().map(|cpu| (self.mark)(cpu).unwrap_or('·')).collect();
        format!("{open}{} {marks}{close}", core.cpus)
    }

    fn legend(&mut self) {
        let hybrid = self.machine.cores().iter().any(|core| core.kind != self.fastest_kind);
        self.page.line("");
        self.page.line(if hybrid {
            "[ ] holds the CPUs of one core, ( ) those of a slower core."
        } else {
            "[ ] holds the CPUs of one core."
        });
    }
}

/// What is said of a node where `cpus` of it are drawn.
fn facts(node: &NumaNode, cpus: &CpuSet) -> Vec<String> {
    let mut facts = vec![match (node.memory, node.gpu_memory) {
        (0, _) => "no memory reported".to_owned(),
        (bytes, true) => format!("{} of GPU memory", Bytes(bytes)),
        (bytes, false) => Bytes(bytes).to_string(),
    }];
    let pools = node.hugepages.iter().filter(|&(_, &count)| count > 0);
    let pools: Vec<_> = pools.map(|(&size, count)| format!("{count} × {}", Bytes(size).exact())).collect();
    if !pools.is_empty() {
        facts.push(format!("hugepages {}", pools.join(", ")));
    }
    if *cpus != node.cpus {
        facts.push("(spans sockets)".to_owned());
    }
    facts
}

fn branches<T>(children: Vec<T>) -> impl Iterator<Item = (Branch, T)> {
    const MIDDLE: Branch = Branch { first: "├─ ", below: "│  " };
    const LAST: Branch = Branch { first: "└─ ", below: "   " };
    let count = children.len();
    (1..).zip(children).map(move |(place, child)| (if place == count { LAST } else { MIDDLE }, child))
}

#[cfg(test)]
mod tests {
    use berth_topology::Shape;

    use super::*;
    use crate::draw::page::WIDTH;

    #[test]
    fn marks_follow_their_cores_cpus_in_order() {
        let machine =
            Machine::uniform(Shape { cores_per_cache: 3, threads_per_core: 2, ..Shape::default() }).unwrap();
        let drawing = map(&machine, &[], &|cpu| {
            [(0, 'R'), (3, 'a'), (5, 'b')].iter().find(|m| m.0 == cpu.0).map(|m| m.1)
        });
        assert!(drawing.contains("L3 0  [0,3 Ra] [1,4]    [2,5 ·b]\n"), "{drawing}");
    }

    #[test]
    fn a_device_near_several_nodes_is_drawn_once_and_its_names_are_harmless() {
        let machine =
            Machine::uniform(Shape { sockets: 2, nodes_per_socket: 2, ..Shape::default() }).unwrap();
        let card = PciDevice {
            address: "0000:01:00.0".into(),
            class: 0x02_0000,
            nodes: "0-1".parse().unwrap(),
            names: vec!["\u{1b}[2J\n網".repeat(40)],
            ..PciDevice::default()
        };
        let drawing = map(&machine, &[card], &|_| None);
        assert!(drawing.contains("Devices near NUMA 0-1\n└─ network"), "{drawing}");
        assert_eq!(drawing.matches("0000:01:00.0").count(), 1, "{drawing}");
        assert!(
            drawing.lines().all(|line| width(line) <= WIDTH && !line.contains(['\u{1b}', '網'])),
            "{drawing}"
        );
    }

    #[test]
    fn no_machine_is_drawn_wider_than_the_page() {
        for (nodes_per_socket, cores_per_cache, threads_per_core) in [(1, 200, 2), (40, 3, 8), (1, 2, 300)] {
            let shape =
                Shape { sockets: 2, nodes_per_socket, cores_per_cache, threads_per_core, ..Shape::default() };
            let machine = Machine::uniform(shape).unwrap();
            let drawing = map(&machine, &[], &|_| Some('a')) + &crate::draw::distances(&machine);
            assert!(drawing.lines().all(|line| width(line) <= WIDTH), "{drawing}");
        }
    }
}

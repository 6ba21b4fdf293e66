//! Who holds what: the marks on the map, and the words for a container's place.

use std::collections::BTreeMap;

use berth_topology::{CpuId, CpuSet, Machine, NodeSet};

use super::{Page, map};

const KEPT_MARK: char = '_';
const RESERVED_MARK: char = 'R';

/// For the pods that come after the letters have run out.
const OTHER_MARK: char = '*';

/// The pods that hold exclusive CPUs, each with its mark.
#[derive(Default)]
pub(crate) struct Holders {
    marks: BTreeMap<CpuId, char>,
    named: Vec<String>,
    has_others: bool,
}

impl Holders {
    /// Returns the pod's mark, which is blank if it holds no CPUs.
    pub(crate) fn add(&mut self, name: &str, cpus: &CpuSet) -> char {
        if cpus.is_empty() {
            return ' ';
        }
        let mut letters = ('a'..='z').chain('A'..='Z').filter(|&mark| mark != RESERVED_MARK);
        let Some(mark) = letters.nth(self.named.len()) else {
            self.add_unnamed(cpus);
            return OTHER_MARK;
        };
        self.named.push(format!("{mark} {name}"));
        self.marks.extend(cpus.iter().map(|cpu| (cpu, mark)));
        mark
    }

    pub(crate) fn add_unnamed(&mut self, cpus: &CpuSet) {
        self.has_others |= !cpus.is_empty();
        self.marks.extend(cpus.iter().map(|cpu| (cpu, OTHER_MARK)));
    }

    /// The marked map, and its legend.
    pub(crate) fn draw(&self, machine: &Machine, reserved: &CpuSet, kept: &CpuSet) -> String {
        let legend = (!reserved.is_empty()).then(|| format!("{RESERVED_MARK} reserved")).into_iter();
        let legend = legend
            .chain((!kept.is_empty()).then(|| format!("{KEPT_MARK} isolated and free")))
            .chain(self.named.iter().cloned())
            .chain(self.has_others.then(|| format!("{OTHER_MARK} other pods")))
            .chain(["· or no mark: shared".to_owned()]);
        let mut page = Page::default();
        page.flow("Held by:", "", "  ", legend);
        let mark = |cpu| {
            let unheld = [(reserved, RESERVED_MARK), (kept, KEPT_MARK)]
                .into_iter()
                .find(|(cpus, _)| cpus.contains(cpu));
            self.marks.get(&cpu).copied().or(unheld.map(|(_, mark)| mark))
        };
        map(machine, &[], &mark) + &page.finish()
    }
}

/// A container's name, its exclusive CPUs and the nodes that its memory is bound to.
pub(crate) fn container_row(name: String, cpus: Option<&CpuSet>, mems: Option<&NodeSet>) -> [String; 3] {
    let cpus = cpus.map(|cpus| format!("CPU{} {cpus}", if cpus.len() == 1 { "" } else { "s" }));
    let mems = mems.map_or_else(|| "anywhere".to_owned(), place);
    [name, cpus.unwrap_or_else(|| "shared pool".to_owned()), format!("memory {mems}")]
}

/// Words that follow a device or a count, as in `2 on node 0`.
pub(crate) fn place(nodes: &NodeSet) -> String {
    match nodes.len() {
        0 => "of unknown locality".to_owned(),
        1 => format!("on node {nodes}"),
        _ => format!("on nodes {nodes}"),
    }
}

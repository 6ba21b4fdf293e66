//! The text form of a plan: the pods, the map of the machine, and what is left.

use std::collections::BTreeMap;

use berth_managers::{
    ContainerSpec, CpuPolicy, MemoryPolicy, PodSpec, Policy, Qos, Role, Scope, TopologyPolicy,
};
use berth_topology::{Bytes, CpuId, CpuSet, Machine};
use itertools::Itertools;

use super::inventory;
use super::outcome::{Admitted, Outcome, Plan};
use crate::draw::{self, Page};

const RESERVED_MARK: char = 'R';

/// For the pods that come after the letters have run out.
const OTHER_MARK: char = '*';

/// A cell that is wider than this does not widen its whole column.
const MAX_COLUMN: usize = 32;

/// A pod that holds exclusive CPUs at the end.
struct Holder<'a> {
    pod: &'a PodSpec,
    mark: char,
    cpus: CpuSet,
}

/// By the pod's place in the plan.
type Holders<'a> = BTreeMap<usize, Holder<'a>>;

pub(super) fn render(plan: &Plan<'_>) -> String {
    let holders = holders(plan);
    let heading = draw::summary(plan.allocator.machine()) + &policy(plan.allocator.policy());
    [heading, pods(plan, &holders), map(plan, &holders), remainder(plan)].join("\n")
}

fn holders<'a>(plan: &Plan<'a>) -> Holders<'a> {
    let mut marks = ('a'..='z').chain('A'..='Z').filter(|&mark| mark != RESERVED_MARK);
    let staying = plan
        .pods
        .iter()
        .enumerate()
        .filter(|(_, outcome)| outcome.verdict.is_ok() && outcome.deleted_after.is_none());
    let holder = |(place, outcome): (usize, &Outcome<'a>)| {
        let cpus = Some(plan.ledger.get(&outcome.pod.uid)?.cpus()).filter(|cpus| !cpus.is_empty())?;
        Some((place, Holder { pod: outcome.pod, mark: marks.next().unwrap_or(OTHER_MARK), cpus }))
    };
    staying.filter_map(holder).collect()
}

fn policy(policy: &Policy) -> String {
    let with = |name: &str, options: Vec<&str>| {
        if options.is_empty() { name.to_owned() } else { format!("{name} ({})", options.join(", ")) }
    };
    let cpu = match &policy.cpu {
        CpuPolicy::None => "none".to_owned(),
        CpuPolicy::Static { options, .. } => with("static", options.iter().map(|one| one.name()).collect()),
    };
    let memory = if policy.memory == MemoryPolicy::None { "None" } else { "Static" };
    let options =
        [(policy.scope == Scope::Pod, "pod scope"), (policy.prefer_closest, "prefer-closest-numa-nodes")];
    let in_force = options.into_iter().filter(|&(is_on, _)| is_on && policy.topology != TopologyPolicy::None);
    let topology = with(policy.topology.name(), in_force.map(|(_, name)| name).collect());
    let mut page = Page::default();
    page.prose("Policies:", &format!("CPU {cpu}, memory {memory}, topology {topology}"));
    page.finish()
}

fn pods(plan: &Plan<'_>, holders: &Holders<'_>) -> String {
    let rows = |outcome: &Outcome<'_>| -> Vec<[String; 3]> {
        let Ok(admitted) = &outcome.verdict else { return Vec::new() };
        outcome.pod.containers.iter().map(|container| row(container, admitted)).collect()
    };
    let rows: Vec<_> = plan.pods.iter().map(rows).collect();
    let widths = column_widths(rows.iter().flatten());

    let mut page = Page::default();
    for (place, (outcome, rows)) in plan.pods.iter().zip(&rows).enumerate() {
        let name = outcome.pod.name.to_string();
        let admitted = match &outcome.verdict {
            Ok(admitted) => admitted,
            Err(refusal) => {
                page.flow("!", "", "  ", [name, format!("REFUSED: {}", refusal.reason)]);
                page.prose("    ", &refusal.message);
                continue;
            }
        };
        let mark = holders.get(&place).map_or(' ', |holder| holder.mark);
        let deletion = outcome.deleted_after.map(|arrived| match plan.pods.get(arrived) {
            Some(next) => format!("(deleted before {} comes)", next.pod.name),
            None => "(deleted at the end)".to_owned(),
        });
        page.flow(
            &mark.to_string(),
            "",
            "  ",
            [name, class(outcome.pod).to_owned()].into_iter().chain(deletion),
        );
        for (container, row) in outcome.pod.containers.iter().zip(rows) {
            page.flow("   ", "", "  ", padded(row, &widths));
            devices(&mut page, plan.allocator.machine(), container, admitted);
        }
    }
    let refused = plan.pods.iter().filter(|outcome| outcome.verdict.is_err()).count();
    if !plan.pods.is_empty() {
        page.line("");
    }
    page.line(&format!("Pods: {} admitted, {refused} refused", plan.pods.len() - refused));
    page.finish()
}

fn row(container: &ContainerSpec, admitted: &Admitted) -> [String; 3] {
    let role = match container.role {
        Role::Init => " (init)",
        Role::Sidecar => " (sidecar)",
        Role::App => "",
    };
    let plural = |count| if count == 1 { "" } else { "s" };
    let cpus = admitted.cpus(container).map(|cpus| format!("CPU{} {cpus}", plural(cpus.len())));
    let mems = admitted.mems(container).map(|nodes| format!("memory on node{} {nodes}", plural(nodes.len())));
    [
        format!("{}{role}", container.name),
        cpus.unwrap_or_else(|| "shared pool".to_owned()),
        mems.unwrap_or_else(|| "memory anywhere".to_owned()),
    ]
}

fn devices(page: &mut Page, machine: &Machine, container: &ContainerSpec, admitted: &Admitted) {
    for (resource, devices) in admitted.devices(container) {
        for (nodes, ids) in inventory::by_place(devices) {
            page.prose(
                "      ",
                &format!("{resource} {}: {}", inventory::place(nodes), ids.iter().format(" ")),
            );
        }
    }
    for misalignment in admitted.misalignments(machine, container) {
        page.prose("       NOT ALIGNED:", &misalignment.to_string());
    }
}

/// The class tells why a pod is not pinned.
fn class(pod: &PodSpec) -> &'static str {
    match pod.qos {
        Qos::Guaranteed if pod.pod_level_resources => "Guaranteed, not pinned since it sets spec.resources",
        Qos::Guaranteed => "Guaranteed",
        Qos::Burstable => "Burstable",
        Qos::BestEffort => "BestEffort",
    }
}

fn map(plan: &Plan<'_>, holders: &Holders<'_>) -> String {
    let reserved = plan.allocator.reserved_cpus();
    let held = holders.values().flat_map(|holder| holder.cpus.iter().map(|cpu| (cpu, holder.mark)));
    let marks: BTreeMap<CpuId, char> = reserved.iter().map(|cpu| (cpu, RESERVED_MARK)).chain(held).collect();

    let (named, others): (Vec<_>, Vec<_>) = holders.values().partition(|holder| holder.mark != OTHER_MARK);
    let legend = (!reserved.is_empty()).then(|| format!("{RESERVED_MARK} reserved")).into_iter();
    let legend = legend
        .chain(named.iter().map(|holder| format!("{} {}", holder.mark, holder.pod.name)))
        .chain((!others.is_empty()).then(|| format!("{OTHER_MARK} other pods")))
        .chain(["· or no mark: shared".to_owned()]);
    let mut page = Page::default();
    page.flow("Held by:", "", "  ", legend);
    draw::map(plan.allocator.machine(), &[], &|cpu| marks.get(&cpu).copied()) + &page.finish()
}

fn remainder(plan: &Plan<'_>) -> String {
    let mut page = Page::default();
    let (pool, online) = (plan.shared_pool(), plan.allocator.machine().cpus().len());
    page.flow("Shared pool:", "", " ", [pool.to_string(), format!("({} of {online} CPUs)", pool.len())]);

    let rows = plan.nodes().map(|node| {
        let cpus = format!("{} of {} CPUs", plan.free_cpus(node).len(), node.cpus.len());
        let memory = plan
            .memory(node.id)
            .map(|(kind, free, total)| format!("{} of {} {kind}", Bytes(free), Bytes(total)));
        [format!("Free on NUMA {}:", node.id), cpus].into_iter().chain(memory).collect()
    });
    let rows: Vec<Vec<String>> = rows.collect();
    let widths = column_widths(&rows);
    for row in &rows {
        let mut cells = padded(row, &widths);
        page.flow(&cells.next().unwrap_or_default(), "", "  ", cells);
    }
    free_devices(&mut page, plan);
    if plan.allocator.memory_nodes().is_empty() {
        page.line("Memory is counted by node only under memoryManagerPolicy Static.");
    }
    page.finish()
}

fn free_devices(page: &mut Page, plan: &Plan<'_>) {
    for ((resource, all), free) in plan.inventory.all().iter().zip(plan.inventory.free().values()) {
        let free = inventory::by_place(free);
        let counts = inventory::by_place(all).into_iter().map(|(nodes, all)| {
            format!("{} of {} {}", free.get(nodes).map_or(0, Vec::len), all.len(), inventory::place(nodes))
        });
        let absent = all.is_empty().then(|| "the machine has none".to_owned());
        page.flow("Free", "", " ", [format!("{resource}:"), counts.chain(absent).join(", ")]);
    }
}

fn column_widths(rows: impl IntoIterator<Item: AsRef<[String]>>) -> Vec<usize> {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.as_ref().len()), 0);
        for (width, cell) in widths.iter_mut().zip(row.as_ref()).filter(|(_, cell)| cell.len() <= MAX_COLUMN)
        {
            *width = cell.len().max(*width);
        }
    }
    widths
}

fn padded(row: &[String], widths: &[usize]) -> impl Iterator<Item = String> {
    row.iter().zip(widths).map(|(cell, &width)| format!("{cell:width$}"))
}

//! The text form of a plan: the pods, the map of the machine, and what is left.

use berth_managers::{ContainerSpec, PodSpec, Qos, Role};
use berth_topology::Machine;
use itertools::Itertools;

use super::inventory;
use super::outcome::{Admitted, Outcome, Plan};
use crate::api::Policies;
use crate::draw::{self, Holders, Page, column_widths, padded};

pub(super) fn render(plan: &Plan<'_>) -> String {
    let (machine, mut holders) = (plan.allocator.machine(), Holders::default());
    let heading = draw::summary(machine) + &draw::policies(&Policies::of(plan.allocator));
    let pods = pods(plan, &mut holders);
    let map = holders.draw(machine, plan.allocator.reserved_cpus(), plan.allocator.kept_cpus());
    let remainder = draw::remainder(machine, &plan.shared_pool(), &plan.nodes(), &free_devices(plan));
    [heading, pods, map, remainder].join("\n")
}

/// Lists the pods, and adds those that stay to `holders`.
fn pods(plan: &Plan<'_>, holders: &mut Holders) -> String {
    let rows = |outcome: &Outcome<'_>| -> Vec<[String; 3]> {
        let Ok(admitted) = &outcome.verdict else { return Vec::new() };
        outcome.pod.containers.iter().map(|container| row(container, admitted)).collect()
    };
    let rows: Vec<_> = plan.pods.iter().map(rows).collect();
    let widths = column_widths(rows.iter().flatten());

    let mut page = Page::default();
    for (outcome, rows) in plan.pods.iter().zip(&rows) {
        let name = outcome.pod.name.to_string();
        let admitted = match &outcome.verdict {
            Ok(admitted) => admitted,
            Err(refusal) => {
                page.flow("!", "", "  ", [name, format!("REFUSED: {}", refusal.reason)]);
                page.prose("    ", &refusal.message);
                continue;
            }
        };
        let held = plan.ledger.get(&outcome.pod.uid).filter(|_| outcome.deleted_after.is_none());
        let mark = held.map_or(' ', |held| holders.add(&name, &held.cpus()));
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
            details(&mut page, plan.allocator.machine(), container, admitted);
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
    draw::container_row(
        format!("{}{role}", container.name),
        admitted.cpus(container),
        admitted.mems(container),
    )
}

/// The lines below a container's row.
fn details(page: &mut Page, machine: &Machine, container: &ContainerSpec, admitted: &Admitted) {
    if let Some(line) = admitted.in_class(container).describe() {
        page.prose("      ", &line);
    }
    for (resource, devices) in admitted.devices(container) {
        for (nodes, ids) in inventory::by_place(devices) {
            page.prose("      ", &format!("{resource} {}: {}", draw::place(nodes), ids.iter().format(" ")));
        }
    }
    for (message, _) in admitted.misalignments(machine, container) {
        page.prose("       NOT ALIGNED:", &message);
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

fn free_devices(plan: &Plan<'_>) -> String {
    let mut page = Page::default();
    for ((resource, all), free) in plan.inventory.all().iter().zip(plan.inventory.free().values()) {
        let free = inventory::by_place(free);
        let counts = inventory::by_place(all).into_iter().map(|(nodes, all)| {
            format!("{} of {} {}", free.get(nodes).map_or(0, Vec::len), all.len(), draw::place(nodes))
        });
        let absent = all.is_empty().then(|| "the machine has none".to_owned());
        page.flow("Free", "", " ", [format!("{resource}:"), counts.chain(absent).join(", ")]);
    }
    page.finish()
}

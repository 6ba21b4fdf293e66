//! The text form of the status.

use std::collections::BTreeMap;

use berth_managers::Token;
use berth_topology::{CpuSet, Machine};
use itertools::Itertools;

use crate::api::status::{ClaimedDevice, Container, Device, Mode, Pod, Report, Strict, Who};
use crate::draw::{self, Holders, Page, column_widths, padded};

/// The most that are shown of conflicts, of devices on a line, and of CPI figures. The JSON has them all.
const MAX_LISTED: usize = 8;

pub(super) fn render(report: &Report) -> anyhow::Result<String> {
    let machine = report.machine.to_machine()?;
    let placements = match report.shared_pool.as_ref().zip(report.numa_nodes.as_ref()) {
        Some((pool, nodes)) => {
            holdings(report, &machine, pool) + "\n" + &draw::remainder(&machine, pool, nodes, "")
        }
        None if report.pods.is_empty() => {
            draw::map(&machine, &[], &|_| None) + "berth has no record of placements by the kubelet.\n"
        }
        None => {
            let unreserved = machine.cpus() - &report.reserved_cpus;
            holdings(report, &machine, &unreserved)
                + "These are the kubelet's placements. A takeover keeps them, and reserves the CPUs marked R.\n"
        }
    };
    let first = [heading(report, &machine), placements, devices(report), cpi(report)];
    Ok(first.into_iter().chain(super::noise::render(report)).chain([waiting(report)]).join("\n"))
}

fn heading(report: &Report, machine: &Machine) -> String {
    let mode = match report.mode {
        Mode::Enforce => berth_engine::Mode::Enforce,
        Mode::Observe => berth_engine::Mode::Observe,
    };
    let mut title = Page::default();
    let state = if report.released {
        "released: it places nothing until this pod is restarted".into()
    } else {
        mode.to_string()
    };
    title.prose(&format!("berth {},", report.version), &state);

    let mut trouble = Page::default();
    let Strict { enabled, reboot_covered, problem, .. } = &report.strict;
    let reboot = if *reboot_covered { "covered by strict mode" } else { "not covered" };
    let why = problem
        .as_deref()
        .or((!enabled).then_some("strict mode is off"))
        .map(|why| format!("; {}", escaped(why)));
    trouble.prose("Reboot:", &format!("{reboot}{}", why.unwrap_or_default()));
    if !report.synchronized {
        trouble.prose("NOT SYNCHRONIZED:", "the container runtime is not connected; is NRI enabled?");
    }
    if report.settings_missing {
        trouble.prose(
            "SETTINGS MISSING:",
            "the last good ones are in force; for the defaults, provide an empty file",
        );
    } else if !report.settings_valid {
        trouble.prose("SETTINGS REFUSED:", "the last good ones are in force; berth's log says why");
    }
    for conflict in shortened(report.conflicts.iter().map(|conflict| escaped(conflict))) {
        trouble.prose("CONFLICT:", &conflict);
    }
    [title.finish(), draw::summary(machine), draw::policies(&report.policies), trouble.finish()].concat()
}

/// The map, and the pods that it marks.
fn holdings(report: &Report, machine: &Machine, pool: &CpuSet) -> String {
    let row = |one: &Container| draw::container_row(escaped(&one.name), one.cpus.as_ref(), one.mems.as_ref());
    let widths = column_widths(report.pods.iter().flat_map(|pod| &pod.containers).map(row));
    let mut unnamed = &(&(machine.cpus() - pool) - &report.reserved_cpus) - &report.kept_cpus;
    let (mut holders, mut page) = (Holders::default(), Page::default());
    for Pod { namespace, name, containers } in &report.pods {
        let name = escaped(&format!("{namespace}/{name}"));
        let cpus: CpuSet =
            containers.iter().flat_map(|one| one.cpus.iter().chain(&one.in_class.idle_cpus)).collect();
        unnamed -= &cpus;
        page.flow(&holders.add(&name, &cpus).to_string(), "", "  ", [name]);
        for container in containers {
            page.flow("   ", "", "  ", padded(&row(container), &widths));
            if let Some(line) = container.in_class.describe() {
                page.prose("      ", &line);
            }
        }
    }
    if report.pods.is_empty() {
        page.line("No pod holds CPUs or memory of its own.");
    }
    // A pod that is ending still holds its CPUs after its name has passed to a newer one.
    holders.add_unnamed(&unnamed);
    holders.draw(machine, &report.reserved_cpus, &report.kept_cpus) + "\n" + &page.finish()
}

fn devices(report: &Report) -> String {
    let mut page = Page::default();
    match report.devices.as_deref() {
        None => unavailable(&mut page, "Devices:", report.devices_unavailable.as_deref()),
        Some([]) if report.claimed_devices.is_empty() => page.line("Devices: none"),
        Some(all) => all.chunk_by(|a, b| a.resource == b.resource).for_each(|some| resource(&mut page, some)),
    }
    report.claimed_devices.chunk_by(|a, b| a.driver == b.driver).for_each(|some| driver(&mut page, some));
    if report.steering {
        page.prose("Steering:", &format!("on, for pods that ask for {}", Token::RESOURCE));
    }
    page.finish()
}

/// The devices of one resource: the free ones, and then those of each holder.
fn resource(page: &mut Page, devices: &[Device]) {
    let Some(first) = devices.first() else { return };
    let free = devices.iter().filter(|device| device.held_by.is_empty()).count();
    page.prose("Devices", &format!("{}: {free} of {} free", escaped(&first.resource), devices.len()));

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for device in devices {
        let holders = device.held_by.iter().map(Some).chain(device.held_by.is_empty().then_some(None));
        for holder in holders {
            groups
                .entry((holder, device.nodes.clone().unwrap_or_default()))
                .or_default()
                .push(escaped(&device.id));
        }
    }
    for ((holder, nodes), ids) in groups {
        let state = holder.map_or_else(|| "free".to_owned(), |holder| format!("held by {}", named(holder)));
        page.prose("  ", &format!("{state}, {}: {}", draw::place(&nodes), shortened(ids).join(" ")));
    }
}

/// The claimed devices of one DRA driver, by holder.
fn driver(page: &mut Page, devices: &[ClaimedDevice]) {
    let Some(first) = devices.first() else { return };
    page.prose("Devices", &format!("{}: claimed through DRA", escaped(&first.driver)));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (device, holder) in
        devices.iter().flat_map(|device| device.held_by.iter().map(move |holder| (device, holder)))
    {
        groups
            .entry((holder, device.nodes.clone().unwrap_or_default()))
            .or_default()
            .push(escaped(&device.device));
    }
    for ((holder, nodes), names) in groups {
        page.prose(
            "  ",
            &format!("held by {}, {}: {}", named(holder), draw::place(&nodes), shortened(names).join(" ")),
        );
    }
}

fn cpi(report: &Report) -> String {
    let mut page = Page::default();
    match report.cpi.as_deref() {
        None => unavailable(&mut page, "CPI:", report.cpi_unavailable.as_deref()),
        Some([]) => page.line("CPI: no container has been measured yet"),
        Some(all) => {
            page.line("CPI, highest first:");
            let sorted = all.iter().sorted_by(|a, b| b.cpi.total_cmp(&a.cpi));
            for line in shortened(sorted.map(|one| format!("{:.2}  {}", one.cpi, named(&one.who)))) {
                page.prose("  ", &line);
            }
        }
    }
    page.finish()
}

fn waiting(report: &Report) -> String {
    let mut page = Page::default();
    page.line(if report.waiting.is_empty() { "Waiting: none" } else { "Waiting:" });
    for waiter in report.waiting.iter().sorted_by_key(|waiter| waiter.position.unwrap_or(usize::MAX)) {
        let state = if waiter.refused { "REFUSED" } else { "RUNS UNPINNED" };
        let position = waiter.position.map(|position| format!("position {position}"));
        page.flow("!", "", "  ", [named(&waiter.who), state.to_owned()].into_iter().chain(position));
        page.prose("    ", &escaped(&waiter.reason));
    }
    page.finish()
}

fn unavailable(page: &mut Page, lead: &str, reason: Option<&str>) {
    page.prose(lead, &format!("unavailable ({})", escaped(reason.unwrap_or_default())));
}

pub(super) fn named(Who { namespace, name, container }: &Who) -> String {
    escaped(&format!("{namespace}/{name} ({container})"))
}

pub(super) fn shortened(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = items.into_iter().fuse();
    let mut shown: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    let rest = items.count();
    shown.extend((rest > 0).then(|| format!("and {rest} more")));
    shown
}

/// Leaves only printable ASCII, which cannot steer a terminal and takes one column for each character.
pub(super) fn escaped(text: &str) -> String {
    let escape =
        |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().to_string() };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use berth_managers::Ledger;
    use berth_topology::Shape;

    use super::*;
    use crate::api::status::{Cpi, ExclusiveContainer, IsolationPart, Waiter};
    use crate::api::{InClass, Layout, Policies, Room};

    #[test]
    fn a_crowded_machine_with_long_and_hostile_names_stays_within_100_harmless_columns() {
        let shape = Shape {
            sockets: 2,
            nodes_per_socket: 4,
            cores_per_cache: 24,
            threads_per_core: 2,
            ..Shape::default()
        };
        let allocator = crate::settings::apply(None, Machine::uniform(shape).unwrap()).unwrap().allocator;
        let long = |index: u16| format!("{index}\u{1b}[2J\n網{}", "x".repeat(253));
        let who = |index| Who { namespace: long(index), name: long(index), container: long(index) };
        let pod = |index| {
            let cpus = format!("{index}").parse().ok();
            let containers = vec![Container {
                name: long(index),
                cpus,
                mems: "0,2".parse().ok(),
                in_class: InClass { class: Some(long(index)), ..InClass::default() },
            }];
            Pod { namespace: long(index), name: long(index), containers }
        };
        let device =
            |index| Device { resource: long(0), id: long(index), nodes: None, held_by: vec![who(0)] };
        let report = Report {
            released: false,
            version: "1.0.0".into(),
            mode: Mode::Enforce,
            synchronized: false,
            settings_valid: false,
            settings_missing: false,
            strict: Strict { enabled: true, problem: Some(long(0)), ..Strict::default() },
            conflicts: (0..20).map(long).collect(),
            policies: Policies::of(&allocator),
            reserved_cpus: allocator.reserved_cpus().clone(),
            kept_cpus: CpuSet::new(),
            shared_pool: (252..384).step_by(2).join(",").parse().ok(),
            numa_nodes: Some(Room::list(&allocator, &Ledger::default())),
            pods: (1..=250).map(pod).collect(),
            waiting: vec![Waiter { who: who(0), reason: long(0), refused: true, position: Some(1) }],
            devices: Some((0..100).map(device).collect()),
            devices_unavailable: None,
            claimed_devices: vec![ClaimedDevice {
                driver: long(0),
                pool: long(0),
                device: long(0),
                claim: long(0),
                nodes: None,
                held_by: vec![who(0)],
            }],
            steering: true,
            cpi: Some(
                (1..=250).map(|index| Cpi { who: who(index), cpi: f64::from(index) / 100.0 }).collect(),
            ),
            cpi_unavailable: None,
            exclusive_containers: vec![ExclusiveContainer {
                who: who(0),
                cpus: CpuSet::new(),
                isolation: vec![IsolationPart { part: long(0), in_force: false, reason: Some(long(0)) }],
                unmovable_irqs: (0..20).map(long).collect(),
                noise: None,
            }],
            isolation_problems: vec![long(0)],
            machine: Layout::new(allocator.machine()),
        };
        let text = render(&serde_json::from_str(&serde_json::to_string(&report).unwrap()).unwrap()).unwrap();
        for line in text.lines() {
            assert!(line.chars().count() <= 100 && !line.contains(['\u{1b}', '網']), "{line}");
        }
        for part in
            ["384 CPUs", "NOT SYNCHRONIZED", "SETTINGS REFUSED", "* other pods", "2.50", "and 242 more"]
        {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
}

//! The part of the text on exclusive containers' noise and isolation.

use itertools::Itertools;

use super::text::{escaped, named, shortened};
use crate::api::status::{ExclusiveContainer, Noise, Report};
use crate::draw::Page;

/// `None` if there is nothing to say.
pub(super) fn render(report: &Report) -> Option<String> {
    let mut page = Page::default();
    if !report.exclusive_containers.is_empty() {
        page.line("Noise on exclusive CPUs:");
    }
    for container @ ExclusiveContainer { who, isolation, unmovable_irqs, .. } in &report.exclusive_containers
    {
        page.prose("  ", &format!("{}: {}", named(who), noise(container)));
        let in_force =
            isolation.iter().filter(|part| part.in_force).map(|part| escaped(&part.part)).join(", ");
        if !in_force.is_empty() {
            page.prose("    isolation:", &in_force);
        }
        for (part, reason) in isolation.iter().filter_map(|it| Some((&it.part, it.reason.as_ref()?))) {
            page.prose("    WITHOUT", &escaped(&format!("{part}: {reason}")));
        }
        if !unmovable_irqs.is_empty() {
            page.prose(
                "    unmovable:",
                &shortened(unmovable_irqs.iter().map(|irq| escaped(irq))).join(", "),
            );
        }
    }
    report.isolation_problems.iter().for_each(|problem| page.prose("ISOLATION:", &escaped(problem)));
    Some(page.finish()).filter(|text| !text.is_empty())
}

fn noise(container: &ExclusiveContainer) -> String {
    let Some(Noise { seconds, interrupts, others_seconds }) = container.noise else {
        return "not measured yet".into();
    };
    let interrupts =
        interrupts.map_or("interrupts unavailable".into(), |count| format!("{count} interrupts"));
    let others =
        others_seconds.map_or("others' time unavailable".into(), |time| format!("others took {time:.2} s"));
    format!("in {seconds:.0} s, {interrupts}, {others}")
}

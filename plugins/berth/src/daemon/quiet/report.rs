//! Telling which parts of isolation each container has, in the status, the log, events and metrics.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use berth_cluster::Event;
use berth_engine::Exclusive;
use berth_isolation::{Cause, Part, Unmet};
use berth_managers::PodUid;
use berth_topology::CpuSet;
use itertools::Itertools;
use prometheus_client::registry::Registry;
use tracing::{info, warn};

use super::{Noises, held};
use crate::api::status::{ExclusiveContainer, IsolationPart, Noise, Who};
use crate::daemon::events::Events;
use crate::daemon::gauges::{Gauges, Level};

/// A message names this many IRQs or files, and counts the rest.
const NAMED: usize = 4;

/// A running container, and how each part that is on for it stands.
pub(super) struct Standing<'a> {
    container: Exclusive<'a>,
    parts: Vec<PartStanding>,
}

struct PartStanding {
    part: Part,
    /// The part has yet to catch up with the node, or waits for the container.
    is_pending: bool,
    failure: Option<String>,
    unmovable: Vec<String>,
}

pub(super) struct Reporter {
    events: Events,
    gauges: Gauges,
    /// The messages that still hold and have been sent, each with its pod.
    told: BTreeSet<(Option<PodUid>, String)>,
}

impl<'a> Standing<'a> {
    /// Each part comes with all that it lacks, and the CPUs that it has dealt with.
    pub(super) fn new(
        container: Exclusive<'a>,
        parts: impl Iterator<Item = (Part, (Arc<[Unmet]>, CpuSet))>,
    ) -> Self {
        let cpus = held(&container);
        let parts = parts.map(|(part, (unmet, covered))| {
            let of = |cause| {
                unmet.iter().filter(move |it| it.cause == cause).filter(|it| it.cpus.intersects(&cpus))
            };
            PartStanding {
                part,
                is_pending: !cpus.is_subset(&covered) || of(Cause::Pending).next().is_some(),
                failure: summary(of(Cause::Failed)),
                unmovable: of(Cause::Unmovable).map(|it| it.reason.clone()).collect(),
            }
        });
        Self { parts: parts.collect(), container }
    }

    pub(super) fn into_status(self, noises: &Noises) -> ExclusiveContainer {
        let Exclusive { pod, name, place, run, .. } = &self.container;
        let noise = run.and_then(|run| noises.of(&run.id)).map(|noise| Noise {
            seconds: noise.over.as_secs_f64(),
            interrupts: noise.interrupts,
            others_seconds: noise.others.map(|time| time.as_secs_f64()),
        });
        let part = |it: &PartStanding| IsolationPart {
            part: it.part.name().into(),
            in_force: it.is_in_force(),
            reason: it.failure.clone().or_else(|| it.is_pending.then(|| "it is being put in force".into())),
        };
        ExclusiveContainer {
            who: Who {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                container: name.as_str().into(),
            },
            cpus: &place.cpus | &place.idle_cpus,
            isolation: self.parts.iter().map(part).collect(),
            unmovable_irqs: self.parts.into_iter().flat_map(|it| it.unmovable).collect(),
            noise,
        }
    }
}

impl PartStanding {
    fn is_in_force(&self) -> bool {
        !self.is_pending && self.failure.is_none()
    }
}

impl Reporter {
    pub(super) fn new(events: Events, registry: &mut Registry) -> Self {
        Self { events, gauges: Gauges::register(registry), told: BTreeSet::new() }
    }

    /// Tells what is new since the last call.
    pub(super) fn review(&mut self, standings: Vec<Standing<'_>>, problems: Vec<String>) {
        let mut events = Vec::from_iter(problems.into_iter().map(|message| Event {
            pod: None,
            is_warning: true,
            reason: "IsolationIncomplete",
            message,
        }));
        let mut values = Vec::new();
        for Standing { container, parts } in &standings {
            let name = container.name;
            for standing @ PartStanding { part, failure, unmovable, .. } in parts {
                let lack = |why| format!("container {name} runs without isolation.{part}: {why}");
                events.extend(
                    failure.as_ref().map(|why| event(container, true, "IsolationIncomplete", lack(why))),
                );
                let stay = |irqs| format!("the kernel keeps these on the CPUs of container {name}: {irqs}");
                events.extend(
                    listed(unmovable.iter(), ", ")
                        .map(|irqs| event(container, false, "UnmovableIRQs", stay(irqs))),
                );
                let labels = [super::noise::labels(container), vec![("part", part.name().into())]].concat();
                values.push((labels, u64::from(standing.is_in_force())));
            }
        }
        // A pod that is ending can still run when its name has passed to a newer one.
        let values = values.into_iter().unique_by(|(labels, _)| labels.clone()).collect();
        let help = "Whether a part of isolation that is on for the container is in force.";
        self.gauges.set(vec![Level { name: "berth_container_isolation", help, values }]);

        let earlier = mem::take(&mut self.told);
        for event in events {
            let key = (event.pod.as_ref().map(|(_, uid)| uid.clone()), event.message.clone());
            if !earlier.contains(&key) {
                self.tell(event);
            }
            self.told.insert(key);
        }
    }

    pub(super) fn refusal(&self, container: &Exclusive<'_>, why: &str) {
        self.tell(event(
            container,
            true,
            "IsolationRefused",
            format!("refused container {}: {why}", container.name),
        ));
    }

    fn tell(&self, event: Event) {
        let pod = event.pod.as_ref().map(|(name, _)| format!("pod {name}: ")).unwrap_or_default();
        if event.is_warning {
            warn!("{pod}{}", event.message);
        } else {
            info!("{pod}{}", event.message);
        }
        self.events.send(event);
    }
}

/// The first few reasons, if there are any.
pub(super) fn summary<'a>(unmet: impl Iterator<Item = &'a Unmet>) -> Option<String> {
    listed(unmet.map(|it| &it.reason).unique(), "; ")
}

fn listed<'a>(mut items: impl Iterator<Item = &'a String>, separator: &str) -> Option<String> {
    let named = Some(items.by_ref().take(NAMED).join(separator)).filter(|named| !named.is_empty())?;
    Some(match items.count() {
        0 => named,
        more => format!("{named}{separator}and {more} more"),
    })
}

fn event(container: &Exclusive<'_>, is_warning: bool, reason: &'static str, message: String) -> Event {
    Event { pod: Some((container.pod.clone(), container.uid.clone())), is_warning, reason, message }
}

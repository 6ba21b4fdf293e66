//! The fields under `isolation`, of the node and of each class, and a class's `cpiSampling`.
//!
//! They move no container, so unlike the rest of a class they are not fixed at admission.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_isolation::{Part, Partition, Wishes};
use berth_managers::Class;

use super::fields::{FieldError, Fields};

const SECTION: &str = "isolation";
const REQUIRED: &str = "required";

/// No idle state takes nearly this long to leave.
const LONGEST_LATENCY: Duration = Duration::from_secs(1);

/// Tools that follow YAML 1.1, such as Helm, rewrite a bare `off` as false.
const OFF: [&str; 2] = ["off", "false"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Isolation {
    node: Quiet,
    classes: BTreeMap<String, Quiet>,
}

/// What is kept off the CPUs of one kind of container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quiet {
    pub(crate) wishes: Wishes,
    /// The parts without which it does not start.
    pub(crate) required: Vec<Part>,
    pub(crate) declines_counters: bool,
}

impl Isolation {
    /// Those of the node. The classes' follow with [`take_class`](Self::take_class).
    pub(super) fn take(fields: &mut Fields) -> Result<Self, FieldError> {
        let mut section = fields.section(SECTION)?;
        if section.has(REQUIRED) {
            return Err(
                section.error(REQUIRED, "could keep the node's own pods from starting; move it to a class")
            );
        }
        let wishes = wishes(&mut section, Wishes::default())?;
        section.refuse_unknown()?;
        Ok(Self { node: Quiet { wishes, ..Quiet::default() }, classes: BTreeMap::new() })
    }

    pub(super) fn take_class(&mut self, fields: &mut Fields, class: &Class) -> Result<(), FieldError> {
        let (mut section, mut inherited) = (fields.section(SECTION)?, self.node.wishes);
        inherited.partition = inherited.partition.filter(|_| !class.shares_pool);
        let wishes = wishes(&mut section, inherited)?;
        let part = |name: &str| {
            let part = Part::ALL.into_iter().find(|part| part.name() == name);
            part.ok_or("is not a part; list some of hostProcesses, interrupts, partition and maxWakeLatency")
        };
        let required = section.strings(REQUIRED, part)?;
        section.refuse_unknown()?;
        if let Some(part) = required.iter().find(|&&part| !wishes.has(part)) {
            return Err(section.error(
                REQUIRED,
                format!("names {part}, which is off; turn it on, or take it off the list"),
            ));
        }
        if class.shares_pool && wishes.has(Part::Partition) {
            return Err(section
                .error(Part::Partition.name(), "would take the shared pool away; remove it or sharedCPUs"));
        }
        let declines_counters = fields.switch("cpiSampling")? == Some(false);
        self.classes.insert(class.name.clone(), Quiet { wishes, required, declines_counters });
        Ok(())
    }

    /// A class that is no longer on offer has the node's.
    pub(crate) fn of(&self, class: Option<&str>) -> &Quiet {
        class.and_then(|class| self.classes.get(class)).unwrap_or(&self.node)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.classes.values().chain([&self.node]).any(|quiet| quiet.wishes != Wishes::default())
    }
}

fn wishes(fields: &mut Fields, mut wishes: Wishes) -> Result<Wishes, FieldError> {
    wishes.host_processes = fields.switch(Part::HostProcesses.name())?.unwrap_or(wishes.host_processes);
    wishes.interrupts = fields.switch(Part::Interrupts.name())?.unwrap_or(wishes.interrupts);
    let kinds = [Partition::Root, Partition::Isolated].map(|kind| (kind.name(), Some(kind)));
    let kinds = [kinds, OFF.map(|word| (word, None))].concat();
    wishes.partition = fields.choice(Part::Partition.name(), &kinds)?.unwrap_or(wishes.partition);

    let key = Part::WakeLatency.name();
    match fields.text(key)? {
        None => {}
        Some(text) if OFF.contains(&text.as_str()) => wishes.max_wake_latency = None,
        Some(text) => {
            let latency = humantime::parse_duration(&text).ok().filter(|&latency| latency <= LONGEST_LATENCY);
            let micros = latency.and_then(|latency| u32::try_from(latency.as_micros()).ok());
            let problem =
                format!("\"{text:.60}\" is not allowed; write a duration from 0 to 1s, such as 10us, or off");
            wishes.max_wake_latency = Some(micros.ok_or_else(|| fields.error(key, problem))?);
        }
    }
    Ok(wishes)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(node: Value, class: Value) -> Result<Isolation, String> {
        let settings = json!({"isolation": node, "classes": [class]}).to_string();
        crate::settings::parse(settings.as_bytes())
            .map(|contents| contents.isolation)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_class_has_the_nodes_parts_unless_it_says_otherwise() {
        let node = json!({"interrupts": true, "hostProcesses": "true", "partition": "root", "maxWakeLatency": "20µs"});
        let of = |class| {
            let Quiet { wishes, required, declines_counters } =
                read(node.clone(), class).unwrap().of(Some("a")).clone();
            (Vec::from_iter(wishes.parts()), wishes.max_wake_latency, required, declines_counters)
        };
        assert_eq!(of(json!({"name": "b"})), (Part::ALL.into(), Some(20), vec![], false));
        assert_eq!(
            of(
                json!({"name": "a", "isolation": {"interrupts": false, "partition": false, "maxWakeLatency": 0}})
            ),
            (vec![Part::HostProcesses, Part::WakeLatency], Some(0), vec![], false)
        );
        let isolation = json!({"maxWakeLatency": "off", "required": "interrupts"});
        assert_eq!(
            of(json!({"name": "a", "sharedCPUs": true, "cpiSampling": false, "isolation": isolation})),
            (vec![Part::HostProcesses, Part::Interrupts], None, vec![Part::Interrupts], true)
        );
        assert!(!read(json!(null), json!({"name": "a"})).unwrap().is_on());
    }

    #[test]
    fn a_bad_field_is_named_with_its_remedy() {
        for (node, message) in [
            (json!(true), "isolation: is not a set of fields"),
            (json!({"interupts": true}), "isolation.interupts: unknown key; did you mean interrupts?"),
            (
                json!({"partition": true}),
                "isolation.partition: \"true\" is not known; write root or isolated or off",
            ),
            (
                json!({"maxWakeLatency": 10}),
                "isolation.maxWakeLatency: \"10\" is not allowed; write a duration",
            ),
            (json!({"maxWakeLatency": "10m"}), "isolation.maxWakeLatency: \"10m\" is not allowed"),
            (json!({"required": ["interrupts"]}), "isolation.required: could keep"),
        ] {
            let error = read(node, json!({"name": "a"})).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
        for (isolation, message) in [
            (json!({"required": ["irqs"]}), "required[0]: \"irqs\" is not a part"),
            (json!({"required": ["interrupts"]}), "required: names interrupts, which is off"),
            (json!({"partition": "root"}), "partition: would take the shared pool away"),
        ] {
            let error = read(json!({}), json!({"name": "a", "sharedCPUs": true, "isolation": isolation}))
                .unwrap_err();
            assert!(error.starts_with(&format!("classes[0].isolation.{message}")), "{error}");
        }
    }
}

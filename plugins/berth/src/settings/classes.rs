//! `classes`, and the fields beside it that the kubelet does not have.

use berth_managers::{Class, ClassOffer, Classes, CpuOption, LabelRule, Placement};
use berth_topology::{CoreType, MemoryType};

use super::fields::{FieldError, Fields};
use super::topology::TopologyFields;
use super::{Isolation, cpu, memory};

/// A refusal lists them, and each node's report holds them.
const MAX_CLASSES: usize = 64;

const MAX_NAME: usize = 63;

/// Those that look as if a class could have them.
const OF_THE_NODE: [&str; 3] = ["keepIsolatedCPUs", "reservedSystemCPUs", "reservedMemory"];

const TELL: &str = "exposePlacement";
const SIBLINGS: &str = "siblingThreads";
const MEMORY_TYPE: &str = "memoryType";

pub(super) fn take(fields: &mut Fields, isolation: &mut Isolation) -> Result<Classes, FieldError> {
    let mut classes = Classes::default();
    classes.default.placement = placement(fields)?.filter(|&placement| placement != Placement::Kubelet);
    classes.default.is_told = fields.switch(TELL)?.unwrap_or(false);
    classes.keeps_isolated_cpus = fields.switch("keepIsolatedCPUs")?.unwrap_or(false);
    let entries = fields.list("classes")?;
    if entries.len() > MAX_CLASSES {
        return Err(fields.error("classes", format!("has over {MAX_CLASSES} entries; merge some")));
    }
    for mut entry in entries {
        let offer = offer(&mut entry, isolation)?;
        if classes.offers.iter().any(|earlier| earlier.class.name == offer.class.name) {
            return Err(
                entry.error("name", format!("another class is named {}; rename one", offer.class.name))
            );
        }
        classes.offers.push(offer);
    }
    Ok(classes)
}

fn offer(fields: &mut Fields, isolation: &mut Isolation) -> Result<ClassOffer, FieldError> {
    let name = fields.string("name", name)?;
    if fields.is_blank("namespaces") {
        return Err(
            fields.error("namespaces", "is empty; name who may use the class, or write \"*\" for everyone")
        );
    }
    if let Some(key) = OF_THE_NODE.into_iter().find(|key| fields.has(key)) {
        return Err(fields.error(key, "is the same for all classes; move it to the top of the file"));
    }
    let mut namespaces = fields.strings("namespaces", namespace)?;
    if namespaces.is_empty() {
        namespaces.push("*".into());
    }
    let has_selector = fields.has("selector");
    let selector = Some(selector(fields.section("selector")?)?).filter(|_| has_selector);
    let mut class = class(fields)?;
    class.name = name.clone().unwrap_or_default();
    isolation.take_class(fields, &class)?;
    fields.refuse_unknown()?;
    name.ok_or_else(|| fields.error("name", "is missing; name the class"))?;
    complete(fields, &mut class)?;
    Ok(ClassOffer::new(class, namespaces, selector))
}

fn class(fields: &mut Fields) -> Result<Class, FieldError> {
    let mut class = Class::default();
    (class.pins_cpus, class.cpu_options) = cpu::stated(fields)?;
    class.pins_memory = memory::stated(fields)?;
    TopologyFields { policy: class.topology, scope: class.scope, prefer_closest: class.prefer_closest } =
        TopologyFields::take(fields)?;
    class.placement = placement(fields)?;
    class.idles_siblings = fields.choice(SIBLINGS, &[("idle", true), ("used", false)])?.unwrap_or(false);
    class.core_type = fields.choice("coreType", &CoreType::ALL.map(|it| (it.name(), it)))?;
    (class.memory_type, class.is_memory_type_optional) = memory_type(fields)?;
    class.shares_pool = fields.switch("sharedCPUs")?.unwrap_or(false);
    class.is_isolated = fields.switch("isolatedCPUs")?.unwrap_or(false);
    class.is_told = fields.switch(TELL)?.unwrap_or(true);
    Ok(class)
}

/// Turns on the policies that the class's other fields need, unless it contradicts itself.
fn complete(fields: &Fields, class: &mut Class) -> Result<(), FieldError> {
    let is = |option, is_on| class.cpu_options.get(&option) == Some(&is_on);
    let of_cpus = [
        (cpu::OPTIONS, class.cpu_options.values().any(|&is_on| is_on)),
        (SIBLINGS, class.idles_siblings),
        ("coreType", class.core_type.is_some()),
        ("sharedCPUs", class.shares_pool),
        ("isolatedCPUs", class.is_isolated),
    ];
    let of_cpus = of_cpus.into_iter().find_map(|(key, is_set)| is_set.then_some(key));
    let (key, problem) = match of_cpus {
        _ if class.cpu_options.contains_key(&CpuOption::StrictReservation) => {
            (cpu::OPTIONS, "strict-cpu-reservation shapes the shared pool of all pods; set it for the node")
        }
        Some(key) if class.pins_cpus == Some(false) => {
            (key, "needs exclusive CPUs; remove it, or set cpuManagerPolicy to static")
        }
        _ if class.idles_siblings
            && (is(CpuOption::FullCores, false) || is(CpuOption::DistributeAcrossCores, true)) =>
        {
            (
                SIBLINGS,
                "idle takes whole cores; remove full-pcpus-only and distribute-cpus-across-cores from the class",
            )
        }
        _ if class.memory_type.is_some() && class.pins_memory == Some(false) => {
            (MEMORY_TYPE, "needs bound memory; remove it, or set memoryManagerPolicy to Static")
        }
        _ => {
            class.pins_cpus = class.pins_cpus.or(of_cpus.map(|_| true));
            class.pins_memory = class.pins_memory.or(class.memory_type.map(|_| true));
            // The kubelet knows no types of memory, and its way cannot align CPUs with several nodes that have none.
            class.placement = class.placement.or(class.memory_type.map(|_| Placement::BestFit));
            return Ok(());
        }
    };
    Err(fields.error(key, problem))
}

fn placement(fields: &mut Fields) -> Result<Option<Placement>, FieldError> {
    fields.choice("placement", &Placement::ALL.map(|it| (it.name(), it)))
}

/// The type, and whether it is only preferred.
fn memory_type(fields: &mut Fields) -> Result<(Option<MemoryType>, bool), FieldError> {
    let types = MemoryType::ALL.map(|it| (it.name(), it));
    if !fields.has_section(MEMORY_TYPE) {
        return Ok((fields.choice(MEMORY_TYPE, &types)?, false));
    }
    let mut wish = fields.section(MEMORY_TYPE)?;
    let (required, preferred) = (wish.choice("require", &types)?, wish.choice("prefer", &types)?);
    wish.refuse_unknown()?;
    match (required, preferred) {
        (Some(_), Some(_)) => Err(fields.error(MEMORY_TYPE, "has both require and prefer; keep one")),
        _ => Ok((required.or(preferred), preferred.is_some())),
    }
}

fn selector(mut fields: Fields) -> Result<Vec<LabelRule>, FieldError> {
    const OPERATORS: [(&str, (bool, bool)); 4] = [
        ("In", (true, false)),
        ("NotIn", (true, true)),
        ("Exists", (false, false)),
        ("DoesNotExist", (false, true)),
    ];
    let (mut labels, mut rules) = (fields.section("matchLabels")?, Vec::new());
    for key in labels.keys_starting_with("") {
        let value = labels.string(&key, |value| Ok(value.to_owned()))?.unwrap_or_default();
        rules.push(LabelRule::new(key, vec![value], false));
    }
    for mut rule in fields.list("matchExpressions")? {
        let (key, operator) = (rule.text("key")?, rule.choice("operator", &OPERATORS)?);
        let values = rule.strings("values", |value| Ok(value.to_owned()))?;
        rule.refuse_unknown()?;
        let key = key.ok_or_else(|| rule.error("key", "is missing; name the label"))?;
        let (takes_values, is_negated) = operator
            .ok_or_else(|| rule.error("operator", "is missing; write In, NotIn, Exists or DoesNotExist"))?;
        if takes_values == values.is_empty() {
            return Err(rule.error("values", "must be given with In and NotIn, and with no other operator"));
        }
        rules.push(LabelRule::new(key, values, is_negated));
    }
    fields.refuse_unknown().map(|()| rules)
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain =
        text.len() <= MAX_NAME && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_plain.then(|| text.to_owned()).ok_or("is not a name; write up to 63 letters, digits, `-`, `_` and `.`")
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let start = text.strip_suffix('*').unwrap_or(text);
    let is_plain = start.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    (is_plain && (1..=MAX_NAME).contains(&text.len())).then(|| text.to_owned()).ok_or(
        "is not a namespace; write one name for each entry of the list, or the start of some and then `*`",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(class: Value) -> Result<Value, String> {
        let settings = json!({"classes": [{"name": "first"}, class]});
        let classes =
            take(&mut Fields::new(settings.as_object().unwrap().clone()), &mut Isolation::default())
                .map_err(|error| error.to_string())?;
        Ok(json!(classes.offers[1]))
    }

    #[test]
    fn a_field_turns_on_the_policy_that_it_needs() {
        let class = |fields| read(fields).unwrap()["class"].take();
        assert_eq!(class(json!({"name": "a"})), json!({"name": "a", "isTold": true}));
        assert_eq!(
            class(json!({"name": "a", "siblingThreads": "idle", "exposePlacement": false})),
            json!({"name": "a", "pinsCpus": true, "idlesSiblings": true})
        );
        assert_eq!(
            class(json!({"name": "a", "memoryType": {"prefer": "hbm"}, "exposePlacement": "false"})),
            json!({"name": "a", "pinsMemory": true, "placement": "best-fit", "memoryType": "hbm", "isMemoryTypeOptional": true})
        );
    }

    #[test]
    fn a_class_is_open_to_all_and_selects_nothing_unless_it_says_otherwise() {
        let offer =
            |fields| read(fields).map(|mut it| (it["namespaces"].take(), it["selector"].take())).unwrap();
        assert_eq!(offer(json!({"name": "a"})), (json!(["*"]), Value::Null));
        assert_eq!(
            offer(json!({"name": "a", "namespaces": "telco", "selector": {}})),
            (json!(["telco"]), json!([]))
        );
    }

    #[test]
    fn a_bad_field_is_named_with_its_remedy() {
        for (class, message) in [
            (json!({}), "name: is missing"),
            (json!({"name": "first"}), "name: another class is named first"),
            (json!({"name": "a b"}), "name: \"a b\" is not a name"),
            (json!({"name": "a", "namespace": "telco"}), "namespace: unknown key; did you mean namespaces?"),
            (json!({"name": "a", "namespaces": []}), "namespaces: is an empty list"),
            (json!({"name": "a", "namespaces": "a, b"}), "namespaces: \"a, b\" is not a namespace"),
            (json!({"name": "a", "sharedCpus": true}), "sharedCpus: unknown key; did you mean sharedCPUs?"),
            (json!({"name": "a", "reservedSystemCPUs": "0"}), "reservedSystemCPUs: is the same for all"),
            (json!({"name": "a", "namespaces": null}), "namespaces: is empty"),
            (
                json!({"name": "a", "selector": {"matchLabels": {"v": 1.10}}}),
                "selector.matchLabels.v: is not text",
            ),
            (
                json!({"name": "a", "selector": {"app": "db"}}),
                "selector.app: unknown key; the keys here are matchLabels",
            ),
            (
                json!({"name": "a", "selector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}),
                "selector.matchExpressions[0].values: must be given with In",
            ),
            (
                json!({"name": "a", "cpuManagerPolicy": "none", "sharedCPUs": true}),
                "sharedCPUs: needs exclusive CPUs",
            ),
            (
                json!({"name": "a", "memoryManagerPolicy": "None", "memoryType": "hbm"}),
                "memoryType: needs bound memory",
            ),
            (
                json!({"name": "a", "memoryType": "cxl"}),
                "memoryType: \"cxl\" is not known; write dram or hbm or cpuless",
            ),
            (
                json!({"name": "a", "cpuManagerPolicyOptions": {"strict-cpu-reservation": true}}),
                "cpuManagerPolicyOptions: strict-cpu-reservation shapes",
            ),
        ] {
            let error = read(class).unwrap_err();
            assert!(error.starts_with(&format!("classes[1].{message}")), "{error}");
        }
    }
}

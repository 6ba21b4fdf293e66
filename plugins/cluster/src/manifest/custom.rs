//! Finds the pod templates in a custom resource, such as a JobSet or a PyTorchJob.

use serde_json::Value;

use super::field::Field;

/// The keys by which workloads say how many there are of what lies beside or below them.
const COUNTS: [&str; 3] = ["replicas", "parallelism", "count"];

/// The ends of kinds that hold templates and make no pods of their own. Kueue's `Workload` repeats a job's.
const PODLESS: [&str; 4] = ["Policy", "Runtime", "Template", "Workload"];

pub(super) fn may_make_pods(kind: &str) -> bool {
    !PODLESS.iter().any(|end| kind.ends_with(end))
}

pub(super) struct Template<'a> {
    pub(super) field: Field<'a>,
    pub(super) count: usize,
    /// The keys and the names of list items that lead to it, less those that the object's other templates have too.
    pub(super) role: Vec<String>,
}

pub(super) fn templates<'a>(object: &Field<'a>) -> Vec<Template<'a>> {
    let mut found = Vec::new();
    search(&object.at("spec"), 1, &mut Vec::new(), &mut found);
    let mut common = found.first().map(|first| first.role.clone()).unwrap_or_default();
    common.retain(|word| found.iter().all(|template| template.role.contains(word)));
    found.iter_mut().for_each(|template| template.role.retain(|word| !common.contains(word)));
    found
}

fn search<'a>(field: &Field<'a>, count: usize, path: &mut Vec<String>, found: &mut Vec<Template<'a>>) {
    let is_template = path.last().is_some_and(|key| key.ends_with("template"));
    if is_template && field.value["spec"]["containers"].is_array() {
        return found.push(Template { field: field.clone(), count, role: path.clone() });
    }
    let count = count.saturating_mul(multiple(field.value));
    let entries = field.entries().map(|(key, entry)| (key.to_owned(), share(field.value, key), entry));
    let items = field.items().enumerate().map(|(index, item)| {
        let name = item.value["name"].as_str().or(item.value["groupName"].as_str());
        (name.map_or_else(|| index.to_string(), str::to_owned), 1, item)
    });
    for (word, share, below) in entries.chain(items) {
        path.push(format!("{word:.63}").to_lowercase());
        search(&below, count.saturating_mul(share), path, found);
        path.pop();
    }
}

fn multiple(mapping: &Value) -> usize {
    let stated = COUNTS.iter().find_map(|key| number(&mapping[key])).unwrap_or(1);
    stated.min(number(&mapping["completions"]).unwrap_or(usize::MAX))
}

/// A LeaderWorkerSet's `size` counts the leader, which is made from the workers' template unless it has its own.
fn share(mapping: &Value, key: &str) -> usize {
    let size = number(&mapping["size"]).filter(|_| key == "workerTemplate");
    size.map_or(1, |size| size.saturating_sub(mapping["leaderTemplate"].is_object().into()))
}

fn number(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

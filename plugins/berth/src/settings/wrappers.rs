//! Finds the settings in a file's documents, as clusters keep them: wrapped in other objects, and with drop-ins.

use serde_json::{Map, Value, json};

use super::fields::FieldError;
use super::{BERTH_KIND, Fault, KUBELET_API_GROUP, KUBELET_KIND, MAX_SIZE};
use crate::input;

/// The key under which the kubelet's `/configz` endpoint returns its configuration.
const CONFIGZ_KEY: &str = "kubeletconfig";

/// The kubelet's flags that stand for a field, with the character between a key and its value if that is a mapping.
const FLAGS: [(&str, &str, Option<char>); 10] = [
    ("--cpu-manager-policy", "cpuManagerPolicy", None),
    ("--cpu-manager-policy-options", "cpuManagerPolicyOptions", Some('=')),
    ("--reserved-cpus", "reservedSystemCPUs", None),
    ("--kube-reserved", "kubeReserved", Some('=')),
    ("--system-reserved", "systemReserved", Some('=')),
    ("--eviction-hard", "evictionHard", Some('<')),
    ("--memory-manager-policy", "memoryManagerPolicy", None),
    ("--topology-manager-policy", "topologyManagerPolicy", None),
    ("--topology-manager-scope", "topologyManagerScope", None),
    ("--topology-manager-policy-options", "topologyManagerPolicyOptions", Some('=')),
];

/// Settings out of one document.
struct Layer {
    fields: Value,
    /// It is merged into those before it, as a kubelet merges a drop-in.
    merges: bool,
    /// The platform merges it into a file of its own, which reserves CPU.
    is_partial: bool,
}

/// The one mapping that `documents` amount to, if they are not empty.
pub(super) fn unwrap(documents: Vec<Value>, notes: &mut Vec<String>) -> Result<Option<Value>, Fault> {
    let is_alone = documents.len() <= 1;
    let has_bare = documents.iter().any(is_bare);
    let (mut layers, mut flags) = (Vec::new(), Vec::new());
    for (number, document) in (1..).zip(documents) {
        if has_bare && !is_bare(&document) {
            if document.get("kind").is_none() || layers_of(&document).is_ok_and(|found| !found.is_empty()) {
                notes.push(format!(
                    "document {number} is left out, since another is a {KUBELET_KIND} or a {BERTH_KIND}"
                ));
            }
            continue;
        }
        flags.extend(document["spec"]["kubelet"]["flags"].as_array().into_iter().flatten().cloned());
        match layers_of(&document)? {
            found if !found.is_empty() => layers.extend(found),
            _ if is_alone => return Ok(Some(document)),
            _ if document.get("kind").is_some() => {}
            _ => notes.push(format!("document {number} has no kind, and is left out")),
        }
    }
    if layers.is_empty() && is_alone {
        return Ok(None);
    }
    let is_one = layers.len() == 1 || layers.iter().all(|layer| layer.merges);
    let is_partial = layers.iter().all(|layer| layer.is_partial);
    let merged = layers.into_iter().map(|layer| layer.fields).reduce(drop_in);
    let mut fields = merged.filter(|_| is_one).ok_or(Fault::Ambiguous)?;
    if is_partial {
        apply_flags(&mut fields, &flags)?;
        stand_in_for_platform(&mut fields, notes);
    }
    Ok(Some(fields))
}

/// Beside such a document all others are left out. kubeadm keeps the kubelet's configuration in one file with its own.
fn is_bare(document: &Value) -> bool {
    document["kind"] == KUBELET_KIND || document["kind"] == BERTH_KIND
}

/// The platform's own file has the reservations that these fields lack.
fn stand_in_for_platform(fields: &mut Value, notes: &mut Vec<String>) {
    let lacks = |fields: &Value, places: &[&str]| places.iter().all(|at| fields.pointer(at).is_none());
    if fields["memoryManagerPolicy"] == "Static"
        && lacks(fields, &["/kubeReserved/memory", "/systemReserved/memory"])
    {
        // Under a percentage, reservedMemory may come to any amount.
        merge(fields, json!({"evictionHard": {"memory.available": "1%"}}));
        notes.push("their reservedMemory is taken to add up to what the platform's own file reserves".into());
    }
    let reserves = ["/reservedSystemCPUs", "/kubeReserved/cpu", "/systemReserved/cpu"];
    if fields["cpuManagerPolicy"] == "static" && lacks(fields, &reserves) {
        merge(fields, json!({"systemReserved": {"cpu": "1"}}));
        notes.push("they reserve no CPU, so one is taken to be reserved by the platform's own file".into());
    }
}

fn layers_of(document: &Value) -> Result<Vec<Layer>, Fault> {
    let kubelets = |fields: &Value, merges, is_partial| {
        let mut fields = fields.clone();
        merge(&mut fields, json!({"kind": KUBELET_KIND}));
        vec![Layer { fields, merges, is_partial }]
    };
    let (kind, spec) = (document["kind"].as_str(), &document["spec"]);
    Ok(match kind {
        _ if document[CONFIGZ_KEY].is_object() => kubelets(&document[CONFIGZ_KEY], false, false),
        // Each of OpenShift's is for a pool of its own.
        _ if spec["kubeletConfig"].is_object() => kubelets(&spec["kubeletConfig"], false, true),
        Some("NodeConfig") => kubelets(&spec["kubelet"]["config"], true, true),
        Some("ConfigMap") => in_config_map(&document["data"])?,
        Some(list) if list.ends_with("List") => {
            let items = document["items"].as_array().into_iter().flatten().map(layers_of);
            items.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect()
        }
        _ if is_kubelets(document) => kubelets(document, true, false),
        Some(BERTH_KIND) => vec![Layer { fields: document.clone(), merges: false, is_partial: false }],
        _ => Vec::new(),
    })
}

fn is_kubelets(document: &Value) -> bool {
    let has_its_api = document["apiVersion"].as_str().is_some_and(|api| api.starts_with(KUBELET_API_GROUP));
    document["kind"] == KUBELET_KIND || (document["kind"].is_null() && has_its_api)
}

/// The entries that hold settings, with drop-ins last. berth's own entry need not state its kind.
fn in_config_map(data: &Value) -> Result<Vec<Layer>, Fault> {
    let mut entries: Vec<_> = data.as_object().into_iter().flatten().collect();
    entries.sort_by_key(|(key, _)| (key.ends_with(".conf"), *key));
    let mut layers = Vec::new();
    for (key, text) in entries {
        let (text, is_berths) = (text.as_str().unwrap_or_default(), key == "config.yaml");
        let is_prose = key.ends_with(".md") || key.ends_with(".txt") || key.starts_with("README");
        if !is_berths
            && (is_prose || ![KUBELET_KIND, KUBELET_API_GROUP, BERTH_KIND].iter().any(|it| text.contains(it)))
        {
            continue;
        }
        let documents = input::documents(text.as_bytes(), MAX_SIZE)
            .map_err(|error| FieldError::new(format!("data.{key:.60}"), error))?;
        for fields in documents {
            let merges = is_kubelets(&fields);
            if merges || fields["kind"] == BERTH_KIND || (is_berths && fields["kind"].is_null()) {
                layers.push(Layer { fields, merges, is_partial: false });
            }
        }
    }
    Ok(layers)
}

/// The `flags` of EKS's `NodeConfig`s. Each replaces its field, and one for a mapping adds up if it is repeated.
fn apply_flags(fields: &mut Value, flags: &[Value]) -> Result<(), FieldError> {
    let mut stated = json!({});
    let mut words = flags.iter().filter_map(Value::as_str).flat_map(str::split_whitespace);
    while let Some(word) = words.next() {
        let (flag, value) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        if flag == "--reserved-memory" {
            let problem = "--reserved-memory is not read; write it as spec.kubelet.config.reservedMemory";
            return Err(FieldError::new("spec.kubelet.flags", problem));
        }
        let Some(&(_, key, separator)) = FLAGS.iter().find(|(known, ..)| *known == flag) else { continue };
        let value = value.or_else(|| words.next()).unwrap_or_default().trim_matches(['"', '\'']);
        let pairs = |separator: char| {
            let pairs = value.split(',').filter_map(|pair| pair.split_once(separator));
            pairs.map(|(key, value)| (key.to_owned(), value.into())).collect::<Map<_, _>>()
        };
        merge(&mut stated[key], separator.map_or(value.into(), |separator| pairs(separator).into()));
    }
    if let (Value::Object(fields), Value::Object(stated)) = (fields, stated) {
        fields.extend(stated);
    }
    Ok(())
}

fn drop_in(mut base: Value, patch: Value) -> Value {
    // The kubelet fills in its default thresholds before it merges.
    if base["evictionHard"].is_null() && patch["evictionHard"].is_object() {
        merge(&mut base, json!({"evictionHard": {"memory.available": "100Mi"}}));
    }
    merge(&mut base, patch);
    base
}

/// Mappings merge key by key, and anything else is replaced. A null stays, since it counts as absent.
fn merge(base: &mut Value, patch: Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            patch.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, patch) => *base = patch,
    }
}

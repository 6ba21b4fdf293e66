//! The API server's checks on a pod's `spec`, as far as a mistake would give a misleading placement.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use berth_model::{MemoryKind, PodMetadata, Quantity};
use serde::Deserialize;
use serde_json::Value;

use super::field::{Field, ManifestError};
use super::spec::{Resources, Spec, is_extended};

/// The longest name that Kubernetes allows for any object.
const MAX_NAME: usize = 253;

/// Far more than real pods have. It bounds the work that each replica causes.
const MAX_CONTAINERS: usize = 100;

pub(super) fn spec(field: &Field<'_>) -> Result<Spec, ManifestError> {
    let (init, apps) = (field.at("initContainers"), field.at("containers"));
    if apps.value.is_null() || apps.value.as_array().is_some_and(Vec::is_empty) {
        return Err(apps.error("is missing or empty; list at least one container"));
    }
    let mut spec: Spec = field.read()?;
    spec.misplaced = init.items().chain(apps.items()).chain([field.clone()]).find_map(|it| misplaced(&it));
    let mut names = BTreeSet::new();
    for container in init.items().chain(apps.items()) {
        let field = container.at("name");
        let Some(name) = name(&field)? else { return Err(field.error("is empty; name the container")) };
        if !names.insert(name) {
            return Err(field.error(format!("another container is named {name:?}; rename one")));
        }
        if names.len() > MAX_CONTAINERS {
            return Err(apps.error(format!("the pod has more than {MAX_CONTAINERS} containers; split it")));
        }
        resources(&container.at("resources"))?;
    }
    resources(&field.at("resources"))?;
    Ok(spec)
}

/// A key of a container or a spec that belongs under `resources`, or is a slip for it. kubectl refuses or drops it.
fn misplaced(field: &Field<'_>) -> Option<String> {
    const STRAYS: [&str; 8] =
        ["limits", "limit", "requests", "request", "cpu", "memory", "resource", "resources"];
    let is_stray =
        |key: &str| key != "resources" && STRAYS.iter().any(|stray| stray.eq_ignore_ascii_case(key));
    keys(field).find(|key| is_stray(key)).map(|key| field.at(key).path)
}

/// A label that is not text is taken as it is written. Earlier versions read no labels, and took such files.
pub(super) fn metadata(field: &Field<'_>) -> Result<PodMetadata, ManifestError> {
    let (labels, annotations) = (field.at("labels"), field.at("annotations"));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let labels = keys(&labels).map(|key| (key.to_owned(), text(&labels.value[key]))).collect();
    let named = keys(&annotations).filter(|key| key.starts_with(PodMetadata::CLASS));
    let named = named.map(|key| match &annotations.value[key] {
        Value::String(name) => Ok((key, name.as_str())),
        Value::Null => Ok((key, "")),
        _ => Err(annotations
            .error_at(key, "is not text; write the name of one class, in quotes if it is a number")),
    });
    Ok(PodMetadata::new(labels, named.collect::<Result<Vec<_>, _>>()?))
}

/// A name, unless it is absent or empty.
pub(super) fn name<'a>(field: &Field<'a>) -> Result<Option<&'a str>, ManifestError> {
    match field.read::<Option<&str>>() {
        Ok(Some(name)) if name.len() > MAX_NAME => {
            Err(field.error(format!("is longer than {MAX_NAME} characters; shorten it")))
        }
        Ok(name) => Ok(name.filter(|name| !name.is_empty())),
        Err(_) => Err(field.error("is not text; write a name, in quotes if it is a number")),
    }
}

fn resources(field: &Field<'_>) -> Result<(), ManifestError> {
    let Some(resources) = field.read::<Option<Resources>>()? else { return Ok(()) };
    if let Some(key) = keys(field).find(|key| !["limits", "requests", "claims"].contains(key)) {
        return Err(field.error_at(key, "unknown key; write limits or requests"));
    }
    let (requests, limits) = (field.at("requests"), field.at("limits"));
    for amounts in [&requests, &limits] {
        if let Some(name) = keys(amounts).find(|name| !is_resource(name)) {
            let problem =
                "unknown resource; write cpu, memory, ephemeral-storage, hugepages-SIZE or VENDOR/NAME";
            return Err(amounts.error_at(name, problem));
        }
        if let Some(name) = keys(amounts).find(|&name| is_extended(name) && is_fraction(&amounts.value[name]))
        {
            let problem = format!("{} is not a count of devices; write a whole number", amounts.value[name]);
            return Err(amounts.error_at(name, problem));
        }
    }
    for name in keys(&requests) {
        let Some(amounts) = resources.stated_request(name).zip(resources.limit(name)) else { continue };
        let (request, limit) = (&requests.value[name], &limits.value[name]);
        let problem = match amounts.0.cmp(&amounts.1) {
            Ordering::Less | Ordering::Greater if is_extended(name) => {
                format!(
                    "{request} differs from the limit of {limit}; make them equal, or leave the request out"
                )
            }
            Ordering::Greater => {
                format!("{request} is above the limit of {limit}; lower it, or raise the limit")
            }
            _ => continue,
        };
        return Err(requests.error_at(name, problem));
    }
    Ok(())
}

fn keys<'a>(field: &Field<'a>) -> impl Iterator<Item = &'a str> {
    field.value.as_object().into_iter().flat_map(|mapping| mapping.keys().map(String::as_str))
}

fn is_fraction(amount: &Value) -> bool {
    Quantity::deserialize(amount).is_ok_and(|amount| amount.milli() != amount.units().saturating_mul(1000))
}

fn is_resource(name: &str) -> bool {
    matches!(name, "cpu" | "ephemeral-storage") || name.contains('/') || name.parse::<MemoryKind>().is_ok()
}

//! The objects in a document, and the pods that each of them makes.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use berth_model::{PodMetadata, PodName};
use serde_json::Value;

use super::custom::{self, Template};
use super::field::{Field, ManifestError};
use super::spec::Spec;
use super::validate;

/// The API groups of Kubernetes' own workloads. A custom resource may have the same kind and another layout.
const WORKLOAD_GROUPS: [&str; 3] = ["apps", "batch", "extensions"];

const DEFAULT_NAMESPACE: &str = "default";

/// A Kubernetes object of any kind.
pub struct Object {
    pub(super) key: Key,
    /// The custom resource of which this is one pod template.
    pub(super) whole: Option<Key>,
    /// All those of that resource.
    pub(super) parts: Arc<BTreeSet<Key>>,
    /// The name is only a prefix, from `generateName`.
    pub(super) is_generated: bool,
    pub(super) owners: Vec<Key>,
    pub(super) content: Content,
    /// That of its pods.
    pub(super) metadata: Arc<PodMetadata>,
    /// It names a class in its own metadata, which its pods do not inherit.
    pub(super) names_class_itself: bool,
}

/// What tells one object from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) kind: String,
    pub(super) name: PodName,
}

pub(super) enum Content {
    Pod(Spec),
    /// `count` pods, numbered from `first`.
    Replicas {
        spec: Spec,
        count: usize,
        first: u64,
    },
    /// A pod or workload with a `deletionTimestamp`.
    Deleted,
    /// A pod that has ended.
    Finished,
    /// A custom resource's template that is no valid pod, which its controller may well complete.
    BadTemplate(ManifestError),
    /// A kind that makes no pods, or none that berth knows of.
    Other,
}

impl Object {
    /// The object that a document is, or those that it lists.
    pub fn all_in(document: &Value) -> Result<Vec<Self>, ManifestError> {
        let mut objects = Vec::new();
        collect(&Field::root(document), None, &mut objects)?;
        Ok(objects)
    }

    fn read(field: &Field<'_>, kind: &str) -> Result<Self, ManifestError> {
        let stated = validate::name(&field.at("metadata.name"))?;
        let name = stated.or(validate::name(&field.at("metadata.generateName"))?);
        let namespace = validate::name(&field.at("metadata.namespace"))?.unwrap_or(DEFAULT_NAMESPACE);
        let key = |kind: &str, name: &str| Key {
            kind: kind.to_owned(),
            name: PodName { namespace: namespace.to_owned(), name: name.to_owned() },
        };
        let owner =
            |owner: Field<'_>| Some(key(owner.value["kind"].as_str()?, owner.value["name"].as_str()?));
        let owners = field.at("metadata.ownerReferences").items().filter_map(owner).collect();

        let key = key(kind, name.unwrap_or_default());
        let content = content(field, kind).map_err(|error| error.in_object(key.to_string()))?;
        if name.is_none() && !matches!(content, Content::Other) {
            return Err(field.error_at("metadata.name", format!("is missing; name the {kind}")));
        }
        let metadata = match content {
            Content::Pod(_) => validate::metadata(&field.at("metadata")),
            Content::Replicas { .. } => validate::metadata(&spec_of(field, kind).at("template.metadata")),
            _ => Ok(PodMetadata::default()),
        };
        let metadata = Arc::new(metadata.map_err(|error| error.in_object(key.to_string()))?);
        let is_misplaced = !metadata.names_class()
            && validate::metadata(&field.at("metadata")).is_ok_and(|own| own.names_class());
        Ok(Self {
            key,
            whole: None,
            parts: Arc::default(),
            is_generated: stated.is_none(),
            owners,
            content,
            metadata,
            names_class_itself: is_misplaced,
        })
    }

    /// One object for each pod template of a custom resource, and any other as it is.
    fn parts(self, field: &Field<'_>) -> Vec<Self> {
        let is_custom = matches!(self.content, Content::Other)
            && !self.key.name.name.is_empty()
            && custom::may_make_pods(&self.key.kind);
        let templates = if is_custom { custom::templates(field) } else { Vec::new() };
        if templates.is_empty() {
            return vec![self];
        }
        let mut parts =
            Vec::from_iter(templates.iter().map(|template| self.part(template, is_deleted(field))));
        let keys: Arc<BTreeSet<Key>> = Arc::new(parts.iter().map(|part| part.key.clone()).collect());
        parts.iter_mut().for_each(|part| part.parts = keys.clone());
        parts
    }

    fn part(&self, Template { field, count, role }: &Template<'_>, is_deleted: bool) -> Self {
        let mut key = self.key.clone();
        role.iter().for_each(|word| key.name.name.extend(["-", word]));
        let read = || {
            Ok::<_, ManifestError>((
                validate::spec(&field.at("spec"))?,
                validate::metadata(&field.at("metadata"))?,
            ))
        };
        let (content, metadata) = match read() {
            _ if is_deleted => (Content::Deleted, PodMetadata::default()),
            Ok((spec, metadata)) => (Content::Replicas { spec, count: *count, first: 0 }, metadata),
            Err(error) => {
                (Content::BadTemplate(error.in_object(self.key.to_string())), PodMetadata::default())
            }
        };
        Self {
            key,
            whole: Some(self.key.clone()),
            parts: Arc::default(),
            is_generated: self.is_generated,
            owners: self.owners.clone(),
            content,
            names_class_itself: self.names_class_itself && !metadata.names_class(),
            metadata: Arc::new(metadata),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, PodName { namespace, name }) = (self.kind.escape_debug(), &self.name);
        match (namespace.as_str(), name.as_str()) {
            (_, "") => write!(f, "{kind}"),
            (DEFAULT_NAMESPACE, name) => write!(f, "{kind} {}", name.escape_debug()),
            _ => write!(f, "{kind} {}", self.name),
        }
    }
}

/// The items of a typed list, such as a `PodList`, leave their kind out and have the `implied` one.
fn collect(field: &Field<'_>, implied: Option<&str>, objects: &mut Vec<Object>) -> Result<(), ManifestError> {
    match field.value {
        Value::Null => return Ok(()),
        Value::Array(_) => return field.items().try_for_each(|item| collect(&item, implied, objects)),
        Value::Object(_) => {}
        _ => {
            return Err(
                field.error("it is not a Kubernetes object; write one with a kind, metadata and a spec")
            );
        }
    }
    let Some(kind) = validate::name(&field.at("kind"))?.or(implied) else {
        return Err(field.error_at("kind", "is missing; write one such as Pod or Deployment"));
    };
    match kind.strip_suffix("List").filter(|_| field.value.get("items").is_some()) {
        Some(listed) => collect(&field.at("items"), Some(listed).filter(|kind| !kind.is_empty()), objects),
        None => Object::read(field, kind).map(|object| objects.extend(object.parts(field))),
    }
}

fn content(object: &Field<'_>, kind: &str) -> Result<Content, ManifestError> {
    let group = object.value["apiVersion"].as_str().and_then(|version| version.split_once('/'));
    if group.is_some_and(|(group, _)| !WORKLOAD_GROUPS.contains(&group)) {
        return Ok(Content::Other);
    }
    let spec = spec_of(object, kind);
    let count = match kind {
        "Pod" | "DaemonSet" => 1,
        "Deployment" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => {
            number(&spec.at("replicas"))?.unwrap_or(1)
        }
        "Job" | "CronJob" => {
            let completions = number(&spec.at("completions"))?.unwrap_or(u32::MAX);
            number(&spec.at("parallelism"))?.unwrap_or(1).min(completions)
        }
        _ => return Ok(Content::Other),
    };
    if is_deleted(object) {
        return Ok(Content::Deleted);
    }
    Ok(match (kind, object.value["status"]["phase"].as_str()) {
        ("Pod", Some("Succeeded" | "Failed")) => Content::Finished,
        ("Pod", _) => Content::Pod(validate::spec(&spec)?),
        _ => Content::Replicas {
            spec: validate::spec(&spec.at("template.spec"))?,
            count: count as usize,
            first: number(&spec.at("ordinals.start"))?.unwrap_or(0).into(),
        },
    })
}

fn is_deleted(object: &Field<'_>) -> bool {
    !object.value["metadata"]["deletionTimestamp"].is_null()
}

fn spec_of<'a>(object: &Field<'a>, kind: &str) -> Field<'a> {
    object.at(if kind == "CronJob" { "spec.jobTemplate.spec" } else { "spec" })
}

fn number(field: &Field<'_>) -> Result<Option<u32>, ManifestError> {
    field.read().map_err(|_| field.error("is not a count; write a whole number from 0 up, without quotes"))
}

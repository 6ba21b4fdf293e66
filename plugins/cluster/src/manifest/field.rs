//! Reads the fields of a document, with errors that name them.

use std::fmt::{self, Display};

use serde::Deserialize;
use serde_json::Value;

/// A field that the API server would not accept either.
#[derive(Debug, thiserror::Error)]
pub struct ManifestError {
    /// The kind and name of the object, once they are known.
    object: Option<String>,
    /// From the top of the document.
    field: String,
    problem: String,
}

/// A value in a document, with the path to it.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub(super) value: &'a Value,
    pub(super) path: String,
}

impl ManifestError {
    pub(super) fn in_object(self, object: String) -> Self {
        Self { object: Some(object), ..self }
    }
}

impl Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field.escape_debug())?;
        }
        f.write_str(&self.problem)
    }
}

impl<'a> Field<'a> {
    pub(super) fn root(document: &'a Value) -> Self {
        Self { value: document, path: String::new() }
    }

    /// The field at a path of keys, such as `spec.template`. It is null if absent.
    pub(super) fn at(&self, keys: &str) -> Self {
        Self { value: keys.split('.').fold(self.value, |value, key| &value[key]), path: self.path_to(keys) }
    }

    /// The elements, if this is a list.
    pub(super) fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Self { value, path: format!("{}[{index}]", self.path) })
    }

    /// The keys with their values, if this is a mapping.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let entries = self.value.as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.as_str(), Self { value, path: self.path_to(&format!("{key:.253}")) }))
    }

    pub(super) fn read<T: Deserialize<'a>>(&self) -> Result<T, ManifestError> {
        serde_path_to_error::deserialize(self.value).map_err(|error| {
            let below = error.path().iter().next().map(|_| error.path().to_string());
            self.error_at(&below.unwrap_or_default(), error.inner())
        })
    }

    pub(super) fn error(&self, problem: impl Display) -> ManifestError {
        self.error_at("", problem)
    }

    pub(super) fn error_at(&self, below: &str, problem: impl Display) -> ManifestError {
        ManifestError { object: None, field: self.path_to(below), problem: problem.to_string() }
    }

    fn path_to(&self, below: &str) -> String {
        let dot = if self.path.is_empty() || below.is_empty() { "" } else { "." };
        format!("{}{dot}{below}", self.path)
    }
}

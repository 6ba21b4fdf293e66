//! Takes typed values out of a mapping, with errors that name the field.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde_json::{Map, Value};

/// How alike two keys must be, from 0 to 1, for one to be suggested for the other.
const MIN_LIKENESS: f64 = 0.5;

/// A mapping whose fields are taken one by one. The keys that were asked for are the known ones.
///
/// A null or an empty string counts as absent, since that is what templates leave behind.
pub(super) struct Fields {
    /// The path to this mapping, such as `kubeReserved.`.
    prefix: String,
    rest: Map<String, Value>,
    known: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub(super) struct FieldError {
    field: String,
    problem: String,
}

impl FieldError {
    pub(super) fn new(field: impl Into<String>, problem: impl Display) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

impl Fields {
    pub(super) fn new(mapping: Map<String, Value>) -> Self {
        Self { prefix: String::new(), rest: mapping, known: Vec::new() }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.rest.get(key).is_some_and(is_present)
    }

    /// Whether the key is there with nothing after it, as a template leaves it that had no value.
    pub(super) fn is_blank(&self, key: &str) -> bool {
        self.rest.get(key).is_some_and(|value| !is_present(value))
    }

    pub(super) fn has_section(&self, key: &str) -> bool {
        self.rest.get(key).is_some_and(Value::is_object)
    }

    pub(super) fn keys_starting_with(&self, start: &str) -> Vec<String> {
        self.rest.keys().filter(|key| key.starts_with(start)).cloned().collect()
    }

    /// Accepts a key, whatever it holds.
    pub(super) fn ignore(&mut self, key: &str) {
        self.take(key);
    }

    /// A string, or a number as it would be written in one.
    pub(super) fn text(&mut self, key: &str) -> Result<Option<String>, FieldError> {
        match self.take(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Array(_)) => {
                Err(self.error(key, "is a list; write one value, in quotes if it has commas"))
            }
            Some(Value::Object(_)) => Err(self.error(key, "is a set of fields; write one value")),
            Some(scalar) => Ok(Some(scalar.to_string())),
        }
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>, FieldError> {
        self.text(key)?.map(|text| text.parse().map_err(|error| self.error(key, error))).transpose()
    }

    /// A string, for a field whose spelling matters: YAML reads `0010` as 10 and `15e3` as 15000.
    /// An error from `parse` continues a sentence that starts with the string.
    pub(super) fn string<T>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, FieldError> {
        self.take(key).map(|value| self.parse_string(key, &value, parse)).transpose()
    }

    /// One [`Self::string`] or a list of them. It is empty only if the key is absent.
    pub(super) fn strings<T>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, FieldError> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) if items.is_empty() => {
                Err(self.error(key, "is an empty list; add a value, or remove the key"))
            }
            Some(Value::Array(items)) => (0..)
                .zip(&items)
                .map(|(index, item)| self.parse_string(&format!("{key}[{index}]"), item, &parse))
                .collect(),
            Some(value) => Ok(vec![self.parse_string(key, &value, parse)?]),
        }
    }

    /// A boolean, in any spelling that the kubelet accepts for an option.
    pub(super) fn switch(&mut self, key: &str) -> Result<Option<bool>, FieldError> {
        match self.text(key)?.as_deref() {
            None => Ok(None),
            Some("true" | "True" | "TRUE" | "t" | "T" | "1") => Ok(Some(true)),
            Some("false" | "False" | "FALSE" | "f" | "F" | "0") => Ok(Some(false)),
            Some(word) => Err(self.error(key, format!("\"{word:.60}\" is not known; write true or false"))),
        }
    }

    /// A duration from `shortest` up to a day. Anything longer is a slip.
    pub(super) fn duration(&mut self, key: &str, shortest: Duration) -> Result<Option<Duration>, FieldError> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let allowed = shortest..=Duration::from_secs(24 * 3600);
        let duration = humantime::parse_duration(&text).ok().filter(|duration| allowed.contains(duration));
        let shortest = humantime::format_duration(shortest);
        let problem = format!(
            "\"{text:.60}\" is not allowed; write a duration from {shortest} to 24h, such as 10s or 5m"
        );
        duration.map(Some).ok_or_else(|| self.error(key, problem))
    }

    /// One of a fixed set of words.
    pub(super) fn choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, FieldError> {
        let Some(word) = self.text(key)? else { return Ok(None) };
        if let Some(&(_, value)) = choices.iter().find(|(name, _)| *name == word) {
            return Ok(Some(value));
        }
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        Err(self.error(key, format!("\"{word:.60}\" is not known; write {}", names.join(" or "))))
    }

    /// A nested mapping, which is empty if the key is absent.
    pub(super) fn section(&mut self, key: &str) -> Result<Self, FieldError> {
        let value = self.take(key).unwrap_or_else(|| Map::new().into());
        self.nested(key, value)
    }

    /// A list of mappings, which is empty if the key is absent.
    pub(super) fn list(&mut self, key: &str) -> Result<Vec<Self>, FieldError> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => {
                (0..).zip(items).map(|(index, item)| self.nested(&format!("{key}[{index}]"), item)).collect()
            }
            Some(_) => Err(self.error(key, "is not a list; start each entry under it with `- `")),
        }
    }

    /// Fails if any key has not been taken.
    pub(super) fn refuse_unknown(&self) -> Result<(), FieldError> {
        let Some(key) = self.rest.keys().next() else { return Ok(()) };
        let key = format!("{key:.60}");
        let likeness =
            |known: &str| strsim::normalized_damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase());
        let nearest = self.known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        Err(match nearest.filter(|nearest| likeness(nearest) >= MIN_LIKENESS) {
            Some(nearest) => self.error(&key, format!("unknown key; did you mean {nearest}?")),
            None => self.error(&key, format!("unknown key; the keys here are {}", self.known.join(", "))),
        })
    }

    pub(super) fn error(&self, key: &str, problem: impl Display) -> FieldError {
        FieldError::new(format!("{}{key}", self.prefix), problem)
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.known.push(key.to_owned());
        self.rest.remove(key).filter(is_present)
    }

    fn parse_string<T>(
        &self,
        key: &str,
        value: &Value,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<T, FieldError> {
        match value {
            Value::String(text) => {
                parse(text).map_err(|problem| self.error(key, format!("\"{text:.60}\" {problem}")))
            }
            Value::Array(_) | Value::Object(_) => Err(self.error(key, "holds several values; write one")),
            _ => Err(self.error(key, "is not text to YAML; put it in quotes")),
        }
    }

    fn nested(&self, key: &str, value: Value) -> Result<Self, FieldError> {
        let Value::Object(rest) = value else {
            return Err(self.error(key, "is not a set of fields; write `name: value` lines under it"));
        };
        Ok(Self { prefix: format!("{}{key}.", self.prefix), rest, known: Vec::new() })
    }
}

fn is_present(value: &Value) -> bool {
    !value.is_null() && value != ""
}

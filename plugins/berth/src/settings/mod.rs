//! The settings file: berth's own kind, or a whole `KubeletConfiguration`. See `docs/settings.md`.

mod cpu;
mod fields;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use berth_managers::Policy;
use berth_topology::Bytes;
use serde_json::Value;

use self::cpu::CpuFields;
use self::fields::{FieldError, Fields};
use crate::input::{self, InputError};

/// The most that a ConfigMap can hold.
const MAX_SIZE: Bytes = Bytes(1 << 20);

const BERTH_API: &str = "berth.dev/v1alpha1";
const BERTH_KIND: &str = "BerthConfiguration";
const KUBELET_API_GROUP: &str = "kubelet.config.k8s.io/";
const KUBELET_KIND: &str = "KubeletConfiguration";
/// The key under which the kubelet's `/configz` endpoint returns its configuration.
const CONFIGZ_KEY: &str = "kubeletconfig";

/// What the operator chose. The default is what an empty file gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) policy: Policy,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the settings in {}", path.display())]
pub(crate) struct SettingsError {
    path: PathBuf,
    source: Fault,
}

pub(crate) fn load(path: &Path) -> Result<Settings, SettingsError> {
    read(path).map_err(|source| SettingsError { path: path.to_owned(), source })
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error("it has several documents; exactly one must be a {BERTH_KIND} or a {KUBELET_KIND}")]
    Ambiguous,
    #[error("it is not a set of fields; write lines such as `cpuManagerPolicy: static`")]
    NotFields,
}

/// Whose file it is, which decides the defaults and what becomes of unknown keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Berth,
    Kubelet,
}

fn read(path: &Path) -> Result<Settings, Fault> {
    let mut documents = input::documents(path, MAX_SIZE)?;
    // kubeadm keeps the kubelet's configuration in one file with its own.
    if documents.len() > 1 {
        documents.retain(|document| document["kind"] == BERTH_KIND || document["kind"] == KUBELET_KIND);
        if documents.len() != 1 {
            return Err(Fault::Ambiguous);
        }
    }
    match documents.pop() {
        Some(Value::Object(document)) => Ok(interpret(Fields::new(document))?),
        Some(_) => Err(Fault::NotFields),
        None => Ok(Settings::default()),
    }
}

fn interpret(mut fields: Fields) -> Result<Settings, FieldError> {
    let kind = if fields.has(CONFIGZ_KEY) {
        fields = fields.section(CONFIGZ_KEY)?;
        Kind::Kubelet
    } else {
        kind(&mut fields)?
    };
    let cpu = CpuFields::take(&mut fields, kind)?;
    // A misspelt key is the likeliest cause of a bad combination, so it is reported first.
    if kind == Kind::Berth {
        fields.refuse_unknown()?;
    }
    Ok(Settings { policy: Policy { cpu: cpu.policy(kind)?, ..Policy::default() } })
}

fn kind(fields: &mut Fields) -> Result<Kind, FieldError> {
    let stated = fields.choice("kind", &[(BERTH_KIND, Kind::Berth), (KUBELET_KIND, Kind::Kubelet)])?;
    let api = fields.text("apiVersion")?;
    match (stated, api.as_deref()) {
        (Some(Kind::Kubelet), _) => Ok(Kind::Kubelet),
        (None, Some(api)) if api.starts_with(KUBELET_API_GROUP) => Ok(Kind::Kubelet),
        (_, None | Some(BERTH_API)) => Ok(Kind::Berth),
        (_, Some(api)) => {
            Err(fields.error("apiVersion", format!("\"{api:.60}\" is not known; write {BERTH_API}")))
        }
    }
}

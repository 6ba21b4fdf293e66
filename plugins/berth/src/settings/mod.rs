//! The settings file: berth's own kind, or a whole `KubeletConfiguration`. See `docs/settings.md`.

mod classes;
mod cpi;
mod cpu;
mod devices;
mod dra;
mod eviction;
mod fields;
mod files;
mod isolation;
mod memory;
mod queue;
mod reserved;
mod slips;
#[cfg(test)]
mod tests;
mod topology;
mod wrappers;

use std::path::Path;

use anyhow::Context;
use berth_device::Resource;
use berth_engine::{ClaimAlignment, QueueSettings};
use berth_managers::{Allocator, Classes, CpuPolicy, MemoryPolicy, Policy, Reservation};
use berth_topology::{Bytes, CpuSet, Machine};
use serde_json::Value;

pub(crate) use self::cpi::Cpi;
use self::cpu::CpuFields;
use self::fields::{FieldError, Fields};
pub(crate) use self::isolation::Isolation;
use self::memory::MemoryFields;
use self::reserved::Reserved;
use self::topology::TopologyFields;
use crate::input::{self, InputError};

pub(crate) const DEFAULT_CONFIG: &str = "/etc/berth/config.yaml";

/// The most that a ConfigMap can hold.
const MAX_SIZE: Bytes = Bytes(1 << 20);

const BERTH_API: &str = "berth.dev/v1alpha1";
const BERTH_KIND: &str = "BerthConfiguration";
const KUBELET_API_GROUP: &str = "kubelet.config.k8s.io/";
const KUBELET_KIND: &str = "KubeletConfiguration";

/// A file's settings, applied to one machine.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) allocator: Allocator,
    /// What berth's own device plugin serves.
    pub(crate) resources: Vec<Resource>,
    pub(crate) cpi: Cpi,
    pub(crate) admission: Admission,
    pub(crate) isolation: Isolation,
    /// What is accepted, and may not be what was meant.
    pub(crate) notes: Vec<String>,
}

/// How the controller treats pods that have no place yet.
#[derive(Debug, Default)]
pub(crate) struct Admission {
    pub(crate) queue: QueueSettings,
    pub(crate) claims: ClaimAlignment,
}

/// A settings file as it was when it was read.
#[derive(Clone, Debug)]
pub(crate) struct Text {
    /// What messages call it.
    pub(crate) origin: String,
    pub(crate) bytes: Vec<u8>,
}

/// The file that was named, or else the default one if it is there.
pub(crate) fn locate(named: Option<&Path>) -> Option<&Path> {
    named.or_else(|| Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists()))
}

/// Applies the settings in `path` to `machine`. No file is the same as an empty one.
pub(crate) fn apply(path: Option<&Path>, machine: Machine) -> anyhow::Result<Settings> {
    Text::read(path)?.apply(machine)
}

impl Text {
    pub(crate) fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else {
            return Ok(Self { origin: "the default settings".into(), bytes: Vec::new() });
        };
        Self::with_drop_ins(path, None)
    }

    pub(crate) fn with_drop_ins(path: &Path, folder: Option<&Path>) -> anyhow::Result<Self> {
        let origin = format!("the settings in {}", path.display());
        let bytes = files::read(path, folder).with_context(|| format!("cannot use {origin}"))?;
        Ok(Self { origin, bytes })
    }

    pub(crate) fn apply(&self, machine: Machine) -> anyhow::Result<Settings> {
        let Contents { policy, classes, resources, cpi, admission, isolation, notes } = self.contents()?;
        let allocator =
            Allocator::new(machine, &policy).with_context(|| self.misfit())?.with_classes(classes);
        allocator.check_classes().with_context(|| self.misfit())?;
        Ok(Settings { allocator, resources, cpi, admission, isolation, notes })
    }

    /// Applies settings that were good to a machine that has changed since, and says what had to give.
    ///
    /// A number of reserved CPUs stays on those that were `picked`, since a new pick could be a container's.
    pub(crate) fn adapt(
        &self,
        machine: Machine,
        picked: Option<CpuSet>,
    ) -> anyhow::Result<(Settings, Vec<String>)> {
        let Contents { mut policy, classes, resources, cpi, admission, isolation, notes } =
            self.contents()?;
        if let (CpuPolicy::Static { reserved: reserved @ Reservation::Count(_), .. }, Some(picked)) =
            (&mut policy.cpu, picked)
        {
            *reserved = Reservation::List(picked);
        }
        let (allocator, adjustments) = Allocator::adapted(machine, &policy).with_context(|| self.misfit())?;
        Ok((
            Settings {
                allocator: allocator.with_classes(classes),
                resources,
                cpi,
                admission,
                isolation,
                notes,
            },
            adjustments,
        ))
    }

    /// For any machine. The topology policy is that by which any pod follows its devices.
    pub(crate) fn policy_and_resources(&self) -> anyhow::Result<(Policy, Vec<Resource>)> {
        self.contents().map(|Contents { policy, classes, resources, .. }| {
            (Policy { topology: classes.alignment(policy.topology), ..policy }, resources)
        })
    }

    fn contents(&self) -> anyhow::Result<Contents> {
        let mut contents = parse(&self.bytes).with_context(|| format!("cannot use {}", self.origin))?;
        contents.notes.iter_mut().for_each(|note| *note = format!("{}: {note}", self.origin));
        Ok(contents)
    }

    fn misfit(&self) -> String {
        format!("cannot apply {} to this machine", self.origin)
    }
}

/// What a file says, whatever the machine.
#[derive(Debug, Default)]
struct Contents {
    policy: Policy,
    classes: Classes,
    resources: Vec<Resource>,
    cpi: Cpi,
    admission: Admission,
    isolation: Isolation,
    notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error("it has several documents; give one {BERTH_KIND}, or one {KUBELET_KIND} and its drop-ins")]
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

fn parse(bytes: &[u8]) -> Result<Contents, Fault> {
    let mut notes = Vec::new();
    let Some(document) = wrappers::unwrap(input::documents(bytes, MAX_SIZE)?, &mut notes)? else {
        return Ok(Contents::default());
    };
    if document["kind"] == KUBELET_KIND {
        notes.extend(slips::notes(&document));
    }
    match document {
        Value::Object(document) => Ok(interpret(Fields::new(document), notes)?),
        _ => Err(Fault::NotFields),
    }
}

fn interpret(mut fields: Fields, mut notes: Vec<String>) -> Result<Contents, FieldError> {
    let kind = kind(&mut fields)?;
    let states_policy = fields.has(cpu::POLICY);
    let cpu = CpuFields::take(&mut fields)?;
    let reserved = Reserved::take(&mut fields, kind)?;
    let memory = MemoryFields::take(&mut fields, kind)?;
    let TopologyFields { policy: topology, scope, prefer_closest } = TopologyFields::take(&mut fields)?;
    let mut isolation = Isolation::take(&mut fields)?;
    let mut classes = classes::take(&mut fields, &mut isolation)?;
    let resources = devices::take(&mut fields)?;
    let cpi = cpi::take(&mut fields)?;
    let admission = Admission { queue: queue::take(&mut fields)?, claims: dra::take(&mut fields)? };
    // No option needs a gate here, but settings copied from a kubelet come with theirs.
    fields.ignore("featureGates");
    // A misspelt key is the likeliest cause of a bad combination, so it is reported first.
    if kind == Kind::Berth {
        fields.refuse_unknown()?;
    }
    let policy = Policy {
        cpu: cpu.policy(kind, &reserved, &mut classes)?,
        memory: memory.policy(kind, &reserved, &mut classes)?,
        topology: topology.unwrap_or_default(),
        scope: scope.unwrap_or_default(),
        prefer_closest: prefer_closest.unwrap_or_default(),
    };
    notes.extend(idleness(&policy, states_policy));
    Ok(Contents { policy, classes, resources, cpi, admission, isolation, notes })
}

/// A kubelet's file that is not all of its configuration often lacks the policy.
fn idleness(policy: &Policy, states_policy: bool) -> Option<String> {
    let what = if policy.memory == MemoryPolicy::None { "nothing" } else { "no CPU" };
    match (&policy.cpu, &policy.memory) {
        (CpuPolicy::None, _) if !states_policy => Some(format!(
            "they pin {what}, since a kubelet's cpuManagerPolicy is none unless it is set; if the kubelet has drop-ins \
             or flags, give those too, or the output of its /configz"
        )),
        (CpuPolicy::None, MemoryPolicy::None) => {
            Some("they pin nothing, since cpuManagerPolicy is none".into())
        }
        _ => None,
    }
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

//! `kubeReserved` and `systemReserved`, which both the CPU and the memory manager read.

use std::collections::BTreeMap;

use berth_managers::{MemoryKind, Quantity};

use super::Kind;
use super::fields::{FieldError, Fields};

/// The sum of the two, for each resource that either states.
#[derive(Default)]
pub(super) struct Reserved {
    pub(super) cpu: Option<Quantity>,
    pub(super) memory: BTreeMap<MemoryKind, Quantity>,
}

impl Reserved {
    pub(super) fn take(fields: &mut Fields, kind: Kind) -> Result<Self, FieldError> {
        let mut sum = Self::default();
        for key in ["kubeReserved", "systemReserved"] {
            let mut resources = fields.section(key)?;
            if let Some(cpu) = resources.parse("cpu")? {
                sum.cpu = Some(sum.cpu.unwrap_or_default() + cpu);
            }
            for (memory, amount) in memory_amounts(&mut resources)? {
                let total = sum.memory.entry(memory).or_default();
                *total = *total + amount;
            }
            if kind == Kind::Berth {
                // These play no part in placement, but a block copied from the kubelet has them.
                for resource in ["ephemeral-storage", "pid"] {
                    resources.parse::<Quantity>(resource)?;
                }
                resources.refuse_unknown()?;
            }
        }
        Ok(sum)
    }
}

/// Takes `memory` and every `hugepages-SIZE` out of a mapping of resources.
pub(super) fn memory_amounts(resources: &mut Fields) -> Result<Vec<(MemoryKind, Quantity)>, FieldError> {
    let mut amounts = Vec::new();
    let hugepages = resources.keys_starting_with("hugepages");
    for key in hugepages.iter().map(String::as_str).chain(["memory"]) {
        let kind = key.parse().map_err(|error| resources.error(key, error))?;
        amounts.extend(resources.parse(key)?.map(|amount| (kind, amount)));
    }
    Ok(amounts)
}

//! The CPU manager's fields.

use std::collections::BTreeMap;

use berth_managers::{CpuOption, CpuPolicy, MilliCpu, Reservation};
use berth_topology::CpuSet;

use super::Kind;
use super::fields::{FieldError, Fields};
use super::reserved::Reserved;

const POLICY: &str = "cpuManagerPolicy";
const OPTIONS: &str = "cpuManagerPolicyOptions";

/// The fields as written, before defaults.
pub(super) struct CpuFields {
    name: Option<PolicyName>,
    options: BTreeMap<CpuOption, bool>,
    reserved_list: Option<CpuSet>,
}

#[derive(Clone, Copy)]
enum PolicyName {
    None,
    Static,
}

impl CpuFields {
    pub(super) fn take(fields: &mut Fields) -> Result<Self, FieldError> {
        Ok(Self {
            name: fields.choice(POLICY, &[("none", PolicyName::None), ("static", PolicyName::Static)])?,
            options: options(fields.section(OPTIONS)?)?,
            reserved_list: fields.parse::<CpuSet>("reservedSystemCPUs")?.filter(|cpus| !cpus.is_empty()),
        })
    }

    pub(super) fn policy(self, kind: Kind, reserved: &Reserved) -> Result<CpuPolicy, FieldError> {
        if let (Some(PolicyName::None), _) | (None, Kind::Kubelet) = (self.name, kind) {
            if self.options.is_empty() {
                return Ok(CpuPolicy::None);
            }
            let problem = format!("the policy none takes no options; remove them, or set {POLICY} to static");
            return Err(FieldError::new(OPTIONS, problem));
        }
        let count = reserved.cpu.map(|amount| MilliCpu(amount.milli()).rounded_up());
        let reserved = match (self.reserved_list, count) {
            (Some(cpus), _) => Reservation::List(cpus),
            (None, Some(count @ 1..)) => Reservation::Count(count),
            (None, None) if kind == Kind::Berth => Reservation::Count(1),
            (None, _) => {
                let problem = "static needs a reserved CPU; set reservedSystemCPUs, or kubeReserved.cpu or \
                               systemReserved.cpu above zero";
                return Err(FieldError::new(POLICY, problem));
            }
        };
        let options = self.options.into_iter().filter_map(|(option, is_on)| is_on.then_some(option));
        Ok(CpuPolicy::Static { reserved, options: options.collect() })
    }
}

/// An unknown option is refused even in a kubelet's file, since ignoring it would change placements.
fn options(mut fields: Fields) -> Result<BTreeMap<CpuOption, bool>, FieldError> {
    let mut options = BTreeMap::new();
    for option in CpuOption::ALL {
        options.extend(fields.switch(option.name())?.map(|is_on| (option, is_on)));
    }
    fields.refuse_unknown()?;
    Ok(options)
}

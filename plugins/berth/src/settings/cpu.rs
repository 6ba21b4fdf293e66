//! The CPU manager's fields.

use std::collections::BTreeMap;

use berth_managers::{Classes, CpuOption, CpuPolicy, MilliCpu, Reservation};
use berth_topology::CpuSet;

use super::Kind;
use super::fields::{FieldError, Fields};
use super::reserved::Reserved;

pub(super) const POLICY: &str = "cpuManagerPolicy";
pub(super) const OPTIONS: &str = "cpuManagerPolicyOptions";

/// The fields as written, before defaults.
pub(super) struct CpuFields {
    is_static: Option<bool>,
    options: BTreeMap<CpuOption, bool>,
    reserved_list: Option<CpuSet>,
}

/// Whether the policy is static, and the options that are turned on or off.
pub(super) fn stated(fields: &mut Fields) -> Result<(Option<bool>, BTreeMap<CpuOption, bool>), FieldError> {
    Ok((fields.choice(POLICY, &[("none", false), ("static", true)])?, options(fields.section(OPTIONS)?)?))
}

impl CpuFields {
    pub(super) fn take(fields: &mut Fields) -> Result<Self, FieldError> {
        let (is_static, options) = stated(fields)?;
        Ok(Self {
            is_static,
            options,
            reserved_list: fields.parse::<CpuSet>("reservedSystemCPUs")?.filter(|cpus| !cpus.is_empty()),
        })
    }

    /// Where only some `classes` pin, the policy is static, and the other pods opt out.
    pub(super) fn policy(
        self,
        kind: Kind,
        reserved: &Reserved,
        classes: &mut Classes,
    ) -> Result<CpuPolicy, FieldError> {
        if !self.is_static.unwrap_or(kind == Kind::Berth) {
            if !self.options.is_empty() {
                let problem =
                    format!("the policy none takes no options; remove them, or set {POLICY} to static");
                return Err(FieldError::new(OPTIONS, problem));
            }
            if classes.iter().all(|class| class.pins_cpus != Some(true)) {
                return Ok(CpuPolicy::None);
            }
            classes.default.pins_cpus = Some(false);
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

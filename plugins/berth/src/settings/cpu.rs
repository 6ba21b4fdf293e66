//! The CPU manager's fields.

use berth_managers::{CpuPolicy, MilliCpu, Quantity, Reservation};
use berth_topology::CpuSet;

use super::Kind;
use super::fields::{FieldError, Fields};

/// The fields as written, before defaults.
pub(super) struct CpuFields {
    name: Option<PolicyName>,
    reserved_list: Option<CpuSet>,
    /// `kubeReserved.cpu` plus `systemReserved.cpu`, if either is given.
    reserved_amount: Option<Quantity>,
}

#[derive(Clone, Copy)]
enum PolicyName {
    None,
    Static,
}

impl CpuFields {
    pub(super) fn take(fields: &mut Fields, kind: Kind) -> Result<Self, FieldError> {
        let name = fields
            .choice("cpuManagerPolicy", &[("none", PolicyName::None), ("static", PolicyName::Static)])?;
        let reserved_list = fields.parse::<CpuSet>("reservedSystemCPUs")?.filter(|cpus| !cpus.is_empty());
        let kube = reserved_cpu(fields.section("kubeReserved")?, kind)?;
        let system = reserved_cpu(fields.section("systemReserved")?, kind)?;
        Ok(Self { name, reserved_list, reserved_amount: kube.into_iter().chain(system).reduce(|a, b| a + b) })
    }

    pub(super) fn policy(self, kind: Kind) -> Result<CpuPolicy, FieldError> {
        if let (Some(PolicyName::None), _) | (None, Kind::Kubelet) = (self.name, kind) {
            return Ok(CpuPolicy::None);
        }
        let count = self.reserved_amount.map(|amount| MilliCpu(amount.milli()).rounded_up());
        match (self.reserved_list, count) {
            (Some(cpus), _) => {
                Ok(CpuPolicy::Static { reserved: Reservation::List(cpus), options: [].into() })
            }
            (None, Some(count @ 1..)) => {
                Ok(CpuPolicy::Static { reserved: Reservation::Count(count), options: [].into() })
            }
            (None, None) if kind == Kind::Berth => Ok(CpuPolicy::default()),
            (None, _) => Err(FieldError::new(
                "cpuManagerPolicy",
                "static needs a reserved CPU; set reservedSystemCPUs, or kubeReserved.cpu or systemReserved.cpu \
                 above zero",
            )),
        }
    }
}

fn reserved_cpu(mut resources: Fields, kind: Kind) -> Result<Option<Quantity>, FieldError> {
    let cpu = resources.parse("cpu")?;
    if kind == Kind::Berth {
        // These play no part in placing CPUs, but a block copied from the kubelet has them.
        for resource in ["memory", "ephemeral-storage", "pid"] {
            resources.parse::<Quantity>(resource)?;
        }
        resources.refuse_unknown()?;
    }
    Ok(cpu)
}

//! The allocator of a class: the same machine, reservations and shared pool, under another policy.

use std::borrow::Cow;
use std::sync::Arc;

use berth_topology::CpuSet;

use super::{Settings, merger};
use crate::{
    Allocator, Class, Classes, CpuPolicy, Ledger, Placement, Policy, PolicyError, Reservation, TopologyPolicy,
};

/// Classes that cannot work on this machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum ClassError {
    #[error("class {0}: {1}")]
    Policy(String, PolicyError),
    #[error(
        "keepIsolatedCPUs: without the isolated CPUs {0}, strict-cpu-reservation leaves none for shared containers; \
         turn one of the two off, or isolate fewer"
    )]
    NoSharedPool(CpuSet),
}

impl Allocator {
    /// Adds what the settings say beyond the policy. The policy must be static if any class is to pin.
    pub fn with_classes(mut self, classes: Classes) -> Self {
        if classes == self.settings.classes {
            return self;
        }
        let mut policy = self.settings.policy.clone();
        if classes.keeps_isolated_cpus {
            let was_reserved = self.reserved_cpus().clone();
            let is_counted = matches!(policy.cpu, CpuPolicy::Static { reserved: Reservation::Count(_), .. });
            self.cpu.keep(self.machine.isolated_cpus(), is_counted);
            if let CpuPolicy::Static { reserved, .. } = &mut policy.cpu
                && was_reserved != *self.cpu.reserved()
            {
                *reserved = Reservation::List(self.cpu.reserved().clone());
            }
        }
        let default = classes.default.clone();
        self.settings = Arc::new(Settings { policy, classes });
        self.derive(default)
    }

    /// Finds the first class that contradicts itself or the machine.
    pub fn check_classes(&self) -> Result<(), ClassError> {
        if !self.kept_cpus().is_empty() && self.cpu.empties_pool(&CpuSet::new()) {
            return Err(ClassError::NoSharedPool(self.kept_cpus().clone()));
        }
        self.classes().offers.iter().try_for_each(|offer| {
            let own = self.under(Some(&offer.class));
            let checked = own.cpu.check_options(&own.machine, own.policy.topology);
            checked.map_err(|error| ClassError::Policy(offer.class.name.clone(), error))
        })
    }

    /// What the settings say beyond the policy.
    pub fn classes(&self) -> &Classes {
        &self.settings.classes
    }

    /// The allocator for the containers of a class. With `None` it is this one.
    pub fn under(&self, class: Option<&Class>) -> Cow<'_, Self> {
        class
            .map_or(Cow::Borrowed(self), |class| Cow::Owned(self.derive(class.over(&self.classes().default))))
    }

    /// The class that this is the allocator of, as completed by the node's settings.
    pub fn class(&self) -> &Class {
        &self.class
    }

    /// How it chooses among the places that its policy allows.
    pub fn placement(&self) -> Placement {
        self.class.placement.unwrap_or_default()
    }

    /// Whether CPUs and memory follow devices, and each other.
    pub fn aligns(&self) -> bool {
        self.policy.topology != TopologyPolicy::None || self.placement() == Placement::BestFit
    }

    /// The isolated CPUs that only some classes get, and that the shared pool lacks.
    pub fn kept_cpus(&self) -> &CpuSet {
        self.cpu.kept()
    }

    /// The free CPUs that are of the kind which its class may have.
    pub fn cpus_on_offer(&self, ledger: &Ledger) -> CpuSet {
        &self.allocatable_cpus() & &self.cpu.on_offer(ledger.exclusive_cpus())
    }

    /// The same policy as a kubelet would apply it, which knows no classes.
    pub fn as_kubelet(&self) -> Result<Self, PolicyError> {
        Self::new((*self.machine).clone(), &self.policy)
    }

    /// `class` must have been completed by the node's.
    pub(crate) fn derive(&self, class: Class) -> Self {
        let (machine, widest): (_, &Policy) = (self.machine.clone(), &self.settings.policy);
        let policy = class.policy(widest);
        let cpu = self.cpu.under(&machine, &class, &policy, class.options(widest));
        let memory = self.memory.under(&machine, &class, &policy);
        let merger = merger(&machine, &policy, &memory, class.placement.unwrap_or_default());
        Self { machine, settings: self.settings.clone(), class, policy, cpu, memory, merger }
    }
}

//! When to learn a pod's devices, and what follows from knowing them or not.

use berth_managers::{DeviceListing, Grant, Misalignment, PodDevices, PodSpec, Role, TopologyPolicy};

use super::{Lookups, Planner};
use crate::{Denied, Notice, PodNotice, Sandbox};

/// The kubelet's list of who holds which devices, or why there is none.
pub type DeviceLookup = Result<DeviceListing, String>;

impl Planner<'_> {
    /// The pod's devices, if they matter and are known. Not knowing them is an error where alignment is demanded.
    pub(super) fn devices_of<'a>(
        &self,
        sandbox: &Sandbox,
        lookups: &'a Lookups,
    ) -> Result<Option<&'a PodDevices>, Denied> {
        let is_demanded = self.allocator.policy().topology != TopologyPolicy::BestEffort;
        match self.lookup(sandbox, lookups) {
            Some(Err(why)) if is_demanded => Err(Denied::DevicesUnknown(why.to_owned())),
            found => Ok(found.and_then(Result::ok)),
        }
    }

    /// Tells of a new grant, and of any device that it is not known to be near.
    pub(super) fn note_grant(
        &mut self,
        notice: fn(Grant) -> PodNotice,
        sandbox: &Sandbox,
        grant: &Grant,
        lookups: &Lookups,
    ) {
        self.plan.notices.push(Notice::of(sandbox, notice(grant.clone())));
        let reasons: Vec<String> = match self.lookup(sandbox, lookups) {
            None => Vec::new(),
            Some(Err(why)) => vec![format!("cannot learn which devices the pod has: {why}")],
            Some(Ok(devices)) => {
                let misaligned = devices
                    .get(&grant.container)
                    .map(|devices| Misalignment::find(self.allocator.machine(), grant, devices));
                misaligned.iter().flatten().map(ToString::to_string).collect()
            }
        };
        // One notice, however many devices the container has.
        let why = match reasons.as_slice() {
            [] => return,
            [only] => only.clone(),
            [first, others @ ..] => format!("{first}; likewise for {} more of its devices", others.len()),
        };
        self.plan.notices.push(Notice::of(sandbox, PodNotice::Misaligned(grant.container.clone(), why)));
    }

    fn lookup<'a>(&self, sandbox: &Sandbox, lookups: &'a Lookups) -> Option<Result<&'a PodDevices, &'a str>> {
        let listing = lookups.devices.as_ref().filter(|_| self.may_have_devices(sandbox))?;
        let listing = listing.as_ref().map_err(String::as_str);
        Some(
            listing.and_then(|listing| listing.get(&sandbox.name).ok_or("the kubelet does not list the pod")),
        )
    }

    /// Whether devices could bear on any decision about this pod.
    pub(crate) fn may_have_devices(&self, sandbox: &Sandbox) -> bool {
        let asks = |spec: &PodSpec| {
            spec.is_pinnable()
                && spec
                    .containers
                    .iter()
                    .any(|container| container.role != Role::Init && !container.devices.is_empty())
        };
        self.may_pin(sandbox)
            && self.allocator.policy().topology != TopologyPolicy::None
            && self.watch.spec(&sandbox.uid).is_none_or(asks)
    }
}

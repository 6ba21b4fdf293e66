//! When to learn a pod's devices, and what follows from knowing them or not.

use berth_managers::{
    Allocator, ClaimError, ClaimedDevice, Device, DeviceListing, Grant, Misalignment, PodDevices, PodSpec,
    PodUid, Refusal, Role,
};
use berth_topology::{Machine, NodeSet};
use itertools::Itertools;

use super::{Lookups, Planner};
use crate::{ClaimAlignment, Denied, Notice, PodNotice, Sandbox};

/// The kubelet's list of who holds which devices, or why there is none.
pub type DeviceLookup = Result<DeviceListing, String>;

const UNREAD: &str = "the API server has yet to show its claims";

impl Planner<'_> {
    /// Calls `place` with the pod's devices, if they matter and are known. Not knowing them is an error where
    /// alignment is demanded.
    pub(super) fn beside_devices<T>(
        &self,
        sandbox: &Sandbox,
        lookups: &Lookups,
        place: impl Fn(Option<&PodDevices>) -> Result<T, Refusal>,
    ) -> Result<T, Denied> {
        let is_demanded = self.demands_alignment(&sandbox.uid);
        let picked = match self.lookup(sandbox, lookups) {
            Some(Err(why)) if is_demanded => return Err(Denied::DevicesUnknown(why.to_owned())),
            found => found.and_then(Result::ok),
        };
        let is_lasting =
            matches!(self.assignments.claimed(&sandbox.uid), Some(Err(ClaimError::Unavailable(_))));
        match self.claims_failure(&sandbox.uid) {
            Some(why) if is_demanded && self.are_claims_binding() && !is_lasting => {
                Err(Denied::DevicesUnknown(why))
            }
            _ => Ok(self.beside_claims(&sandbox.uid, picked, place)?),
        }
    }

    /// Calls `place` with the `picked` devices and those of the pod's claims. Unless those are binding, a pod that
    /// does not fit beside them goes without.
    pub(super) fn beside_claims<T>(
        &self,
        uid: &PodUid,
        picked: Option<&PodDevices>,
        place: impl Fn(Option<&PodDevices>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if self.claimed(uid).is_empty() {
            return place(picked);
        }
        let beside_all = place(Some(&self.all_devices(uid, picked)));
        beside_all.or_else(|refusal| if self.are_claims_binding() { Err(refusal) } else { place(picked) })
    }

    /// The `picked` devices and those of the pod's claims, for which the driver's name stands as the resource.
    pub(super) fn all_devices(&self, uid: &PodUid, picked: Option<&PodDevices>) -> PodDevices {
        let mut all = picked.cloned().unwrap_or_default();
        let containers = self.watch.spec(uid).into_iter().flat_map(|pod| &pod.containers);
        for (container, claimed) in containers.cartesian_product(self.claimed(uid)) {
            if claimed.serves(&container.name, container.role) {
                let device = Device { id: claimed.id(), nodes: locality(self.allocator.machine(), claimed) };
                let own = all.entry(container.name.clone()).or_default();
                own.entry(claimed.driver.as_str().into()).or_default().push(device);
            }
        }
        all
    }

    /// Whether devices tie the pod to some NUMA nodes, as far as is known without asking.
    pub(super) fn has_local_devices(&self, uid: &PodUid) -> bool {
        let all = self.all_devices(uid, self.assignments.picked(uid));
        all.values().flat_map(|devices| devices.values()).flatten().any(|device| !device.nodes.is_empty())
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
        let lookup = self.lookup(sandbox, lookups);
        let failures = lookup.and_then(Result::err).map(String::from).into_iter();
        let failures = failures.chain(self.claims_failure(&sandbox.uid));
        let misaligned = self
            .all_devices(&sandbox.uid, lookup.and_then(Result::ok))
            .get(&grant.container)
            .map(|devices| Misalignment::find(self.allocator.machine(), grant, devices));
        let mut reasons: Vec<String> =
            failures.map(|why| format!("cannot learn which devices the pod has: {why}")).collect();
        let describe = |found: &Misalignment| found.describe(self.allocator.machine(), grant);
        // One notice, however many devices the container has.
        reasons.extend(match misaligned.as_deref().unwrap_or_default() {
            [] => None,
            [only] => Some(describe(only)),
            [first, others @ ..] => {
                Some(format!("{}; likewise for {} more of its devices", describe(first), others.len()))
            }
        });
        if !reasons.is_empty() {
            let notice = PodNotice::Misaligned(grant.container.clone(), reasons.join("; "));
            self.plan.notices.push(Notice::of(sandbox, notice));
        }
    }

    /// Whether plugins' devices could bear on any decision about this pod.
    pub(crate) fn may_have_devices(&self, sandbox: &Sandbox) -> bool {
        let asks = |spec: &PodSpec| {
            spec.is_pinnable()
                && spec
                    .containers
                    .iter()
                    .any(|container| container.role != Role::Init && !container.devices.is_empty())
        };
        self.may_pin(sandbox) && self.watch.spec(&sandbox.uid).is_none_or(asks) && self.aligns(&sandbox.uid)
    }

    /// Whether claims could bear on a decision about this pod.
    pub(crate) fn follows_claims(&self, uid: &PodUid) -> bool {
        self.assignments.claims(uid).is_some() && self.aligns(uid)
    }

    /// Whether the first answer about such claims has yet to come.
    pub(super) fn awaits_claims(&self, uid: &PodUid) -> bool {
        self.follows_claims(uid) && self.assignments.claimed(uid).is_none()
    }

    pub(super) fn are_claims_binding(&self) -> bool {
        self.assignments.alignment == ClaimAlignment::Required
    }

    pub(super) fn aligns(&self, uid: &PodUid) -> bool {
        self.ask_allocators(uid, |allocators| allocators.iter().any(Allocator::aligns))
    }

    pub(super) fn demands_alignment(&self, uid: &PodUid) -> bool {
        self.ask_allocators(uid, |allocators| allocators.iter().any(|own| own.policy().topology.is_strict()))
    }

    fn lookup<'a>(&self, sandbox: &Sandbox, lookups: &'a Lookups) -> Option<Result<&'a PodDevices, &'a str>> {
        let listing = lookups.devices.as_ref().filter(|_| self.may_have_devices(sandbox))?;
        let listing = listing.as_ref().map_err(String::as_str);
        Some(
            listing.and_then(|listing| listing.get(&sandbox.name).ok_or("the kubelet does not list the pod")),
        )
    }

    fn claimed(&self, uid: &PodUid) -> &[ClaimedDevice] {
        let lookup = self.assignments.claimed(uid).filter(|_| self.aligns(uid));
        lookup.and_then(|lookup| lookup.as_deref().ok()).unwrap_or_default()
    }

    /// Why the devices of the pod's claims are not known, if they matter.
    fn claims_failure(&self, uid: &PodUid) -> Option<String> {
        match self.assignments.claimed(uid) {
            _ if !self.follows_claims(uid) => None,
            None => Some(UNREAD.into()),
            Some(lookup) => lookup.as_ref().err().map(ToString::to_string),
        }
    }
}

/// The first of a device's candidates that has CPUs. A driver may name the node of a GPU's own memory.
pub(crate) fn locality(machine: &Machine, device: &ClaimedDevice) -> NodeSet {
    let with_cpus = machine.nodes_of(machine.cpus());
    // The kernel states no node for any device of such a machine.
    if with_cpus.len() == 1 {
        return with_cpus;
    }
    device.candidates.iter().flatten().copied().find(|&node| with_cpus.contains(node)).into_iter().collect()
}

//! When to learn a pod's devices, and what follows from knowing them or not.

use berth_managers::{DeviceListing, Grant, Misalignment, PodDevices, PodSpec, Role, TopologyPolicy};

use crate::{Container, Denied, Engine, Facts, News, Notice, Sandbox, Storage};

/// The kubelet's list of who holds which devices, or why there is none.
pub type Learnt = Result<DeviceListing, String>;

impl<S: Storage> Engine<S> {
    /// Whether the decision about this container could depend on its pod's devices.
    pub fn needs_devices(&self, sandbox: &Sandbox, container: &Container) -> bool {
        let is_placed = self.grant(&sandbox.uid, &container.name).is_some_and(|grant| {
            self.allocator.may_keep(grant) && self.allocator.has_size_of(grant, &container.figures)
        });
        let is_whole = self.books.entry(&sandbox.uid).is_some_and(|entry| {
            entry.whole && entry.allocation.grants.iter().all(|grant| self.allocator.may_keep(grant))
        });
        self.may_have_devices(sandbox) && !(is_placed && is_whole)
    }

    /// Whether a container that runs without its place needs its pod's devices to get one.
    pub fn awaits_devices(&self) -> bool {
        self.without_grant()
            .iter()
            .chain(&self.misfits())
            .any(|(sandbox, container)| self.needs_devices(sandbox, container))
    }

    /// The pod's devices, if they matter and are known. Not knowing them is an error where alignment is demanded.
    pub(crate) fn devices_of<'a>(
        &self,
        sandbox: &Sandbox,
        facts: &'a Facts,
    ) -> Result<Option<&'a PodDevices>, Denied> {
        let is_demanded = self.allocator.policy().topology != TopologyPolicy::BestEffort;
        match self.lookup(sandbox, facts) {
            Some(Err(why)) if is_demanded => Err(Denied::DevicesUnknown(why.to_owned())),
            found => Ok(found.and_then(Result::ok)),
        }
    }

    /// Tells of a new grant, and of any device that it is not known to be near.
    pub(crate) fn note_grant(
        &mut self,
        news: fn(Grant) -> News,
        sandbox: &Sandbox,
        grant: &Grant,
        facts: &Facts,
    ) {
        self.notices.push(Notice::of(sandbox, news(grant.clone())));
        let reasons: Vec<String> = match self.lookup(sandbox, facts) {
            None => Vec::new(),
            Some(Err(why)) => vec![format!("cannot learn which devices the pod has: {why}")],
            Some(Ok(devices)) => {
                let misaligned = devices
                    .get(&grant.container)
                    .map(|devices| Misalignment::find(self.allocator.machine(), grant, devices));
                misaligned.iter().flatten().map(ToString::to_string).collect()
            }
        };
        // One notice, however many devices it has.
        let why = match reasons.as_slice() {
            [] => return,
            [only] => only.clone(),
            [first, others @ ..] => format!("{first}; likewise for {} more of its devices", others.len()),
        };
        self.notices.push(Notice::of(sandbox, News::Misaligned(grant.container.clone(), why)));
    }

    fn lookup<'a>(&self, sandbox: &Sandbox, facts: &'a Facts) -> Option<Result<&'a PodDevices, &'a str>> {
        let listing = facts.devices.as_ref().filter(|_| self.may_have_devices(sandbox))?;
        let listing = listing.as_ref().map_err(String::as_str);
        Some(
            listing.and_then(|listing| listing.get(&sandbox.name).ok_or("the kubelet does not list the pod")),
        )
    }

    /// Whether devices could bear on any decision about this pod.
    pub fn may_have_devices(&self, sandbox: &Sandbox) -> bool {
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

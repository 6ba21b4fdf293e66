//! Admitting a pod in its turn: it gets only what the waiting pods and the reservations ahead of it leave over.

use std::collections::BTreeSet;
use std::time::Instant;

use berth_managers::{Allocation, FreeHugepages, Grant, Ledger, MemoryKind, Owner, PodUid, Refusal, Request};
use berth_topology::{CpuSet, NodeId, NodeSet};

use super::placement::Reach;
use super::{Lookups, Planner};
use crate::pods::Watched;
use crate::queue::{Attempt, Seniority, Stranded, Waiter};
use crate::state::PodState;
use crate::{Container, Denied, Sandbox};

/// Each pod ahead is placed on trial, and the runtime is waiting. Pods further down the queue get no room kept.
pub(super) const MAX_AHEAD: usize = 64;

impl<'a> Planner<'a> {
    /// The state that the pod needs for `container` to run, or `None` if it needs no change.
    pub(super) fn state_in_turn(
        &self,
        sandbox: &Sandbox,
        container: &Container,
        lookups: &Lookups,
    ) -> Result<Option<PodState>, Denied> {
        let (uid, free_hugepages) = (&sandbox.uid, &lookups.free_hugepages);
        let state_on = |planner: &Self| {
            let lookups = Lookups {
                free_hugepages: planner.less_set_aside(free_hugepages),
                devices: lookups.devices.clone(),
            };
            planner.state_for(sandbox, container, &lookups, Reach::WholePod)
        };
        let unhindered = self.state_for(sandbox, container, lookups, Reach::WholePod)?;
        // A pod that is under way holds room already, and would keep it while it waited.
        if unhindered.is_none() || self.pod(uid).is_some() || self.runtime.pod(uid).is_some() {
            return Ok(unhindered);
        }

        let mut reservations = self.reservations();
        let behind = self.behind_others(sandbox, &mut reservations, free_hugepages);
        let in_turn = behind.as_ref().map_or(Ok(unhindered), |behind| {
            state_on(behind).map_err(|denied| kept_for_others(denied, container))
        })?;
        reservations.retain(|pod| self.is_tied(&pod.spec.uid));
        if reservations.is_empty() || self.has_local_devices(uid) {
            return Ok(in_turn);
        }

        // This pod can go anywhere and the later ones cannot, so it leaves them their room if that costs it nothing.
        let mut aside = behind.unwrap_or_else(|| self.on(self.ledger.clone().into_owned()));
        reservations.into_iter().for_each(|pod| aside.reserve(pod, free_hugepages));
        let width = |pod: &Option<PodState>| {
            pod.as_ref().map(|pod| pod.allocation.nodes(self.allocator.machine()).len())
        };
        Ok(state_on(&aside).ok().filter(|yielding| width(yielding) <= width(&in_turn)).unwrap_or(in_turn))
    }

    pub(crate) fn seniority(&self, uid: &PodUid, is_static: bool) -> Seniority {
        match self.watch.get(uid) {
            Some(pod) => Seniority::new(pod.priority, pod.created),
            None => Seniority::new(if is_static { i32::MAX } else { 0 }, None),
        }
    }

    /// What the pod would get if no other pod held anything.
    pub(crate) fn need(&self, uid: &PodUid, attempt: Option<&Attempt>) -> Option<Allocation> {
        self.on(Ledger::default()).try_out(uid, attempt, &FreeHugepages::new())
    }

    /// What the pod would get if it tried now, and no pod were ahead of it.
    pub(crate) fn try_out(
        &self,
        uid: &PodUid,
        attempt: Option<&Attempt>,
        free_hugepages: &FreeHugepages,
    ) -> Option<Allocation> {
        let Some(attempt) = attempt else {
            let kept = self.pod(uid).map(|pod| pod.allocation.clone()).unwrap_or_default();
            let request = Request::new(uid, &self.watch.spec(uid)?.containers);
            let request = Request { kept, free_hugepages: Some(free_hugepages), ..request };
            return self.extend(&request).ok();
        };
        let lookups = attempt.lookups(free_hugepages);
        let pod = self.state_for(&attempt.sandbox, &attempt.container, &lookups, Reach::WholePod).ok()?;
        Some(pod.unwrap_or_else(|| self.pod_or_new(&attempt.sandbox)).allocation)
    }

    /// The waiting pods that are due a rescue, in the order of the queue.
    pub(crate) fn stranded(&self, free_hugepages: &FreeHugepages, now: Instant) -> Vec<Stranded<'a>> {
        let Some(after) = self.queue.settings().rescue_after else { return Vec::new() };
        // One pass tells which pods would start at their next try, since each takes what those before it leave.
        let mut rest = self.on(self.ledger.clone().into_owned());
        let (mut reservations, mut stranded) = (self.reservations(), Vec::new());
        for (position, (uid, waiter)) in self.queue.in_order().enumerate() {
            rest.reserve_before(uid, &mut reservations, free_hugepages);
            let fits =
                position < MAX_AHEAD && waiter.need.is_some() && rest.set_aside(uid, waiter, free_hugepages);
            // The settings that offer its class may be on their way to the node.
            let may_fit = waiter.need.is_some() || self.classes(uid).is_err();
            let waited = may_fit.then(|| now.saturating_duration_since(waiter.since));
            if let Some(attempt @ Attempt { sandbox, .. }) = &waiter.attempt
                && !fits
                // The settings or the machine may have changed since the pod's last try.
                && waited.map_or_else(|| self.need(uid, Some(attempt)).is_none(), |waited| waited >= after)
            {
                let owner = self.replacer(sandbox);
                stranded.extend(owner.map(|owner| Stranded { pod: &sandbox.name, uid, waited, owner }));
            }
        }
        stranded
    }

    /// Who would replace the pod, or why it must stay. `None` if that is not known.
    fn replacer(&self, sandbox: &Sandbox) -> Option<Result<&'a Owner, &'static str>> {
        if sandbox.is_static {
            return Some(Err("it is a static pod"));
        }
        let traits = &self.watch.get(&sandbox.uid)?.traits;
        Some(match &traits.owner {
            None => Err("no controller would replace it"),
            Some(owner) if owner.kind == "DaemonSet" => {
                Err("its DaemonSet would put the next pod on this node too")
            }
            Some(_) if traits.is_critical => Err("it has a critical priority"),
            Some(_) if self.runtime.pod(&sandbox.uid).is_some() => Err("some of its containers are running"),
            Some(owner) => Ok(owner),
        })
    }

    /// A planner for which the room of the pods ahead is taken, if this pod has to wait for any. The `reservations`
    /// that are left are those of later pods.
    fn behind_others(
        &self,
        sandbox: &Sandbox,
        reservations: &mut Vec<&Watched>,
        free_hugepages: &FreeHugepages,
    ) -> Option<Self> {
        let uid = &sandbox.uid;
        let is_reserved = reservations.extract_if(.., |pod| pod.spec.uid == *uid).count() > 0;
        let goes_first = |(other, _): &(&PodUid, _)| !is_reserved || self.arrival(other) < self.arrival(uid);
        let waiters = self.queue.ahead_of(uid, self.seniority(uid, false)).filter(goes_first);
        let mut waiters = waiters.take(MAX_AHEAD).peekable();
        if self.is_critical(sandbox) || (waiters.peek().is_none() && reservations.is_empty()) {
            return None;
        }
        let mut behind = self.on(self.ledger.clone().into_owned());
        behind.fall_behind(waiters, reservations, free_hugepages);
        behind.reserve_before(uid, reservations, free_hugepages);
        Some(behind)
    }

    /// Takes the room of the queue and of every pod that has yet to be tried. No reply waits for this.
    pub(super) fn fall_behind_all(&mut self, free_hugepages: &FreeHugepages) {
        let mut untried = self.untried(self.watch.pods());
        self.fall_behind(self.queue.claimants().take(MAX_AHEAD), &mut untried, free_hugepages);
        untried.into_iter().for_each(|pod| self.reserve(pod, free_hugepages));
    }

    /// Takes the room of `waiters`, and of the `reservations` that are older than any of them.
    fn fall_behind<'q>(
        &mut self,
        waiters: impl Iterator<Item = (&'q PodUid, &'q Waiter)>,
        reservations: &mut Vec<&Watched>,
        free_hugepages: &FreeHugepages,
    ) {
        for (uid, waiter) in waiters {
            self.reserve_before(uid, reservations, free_hugepages);
            self.set_aside(uid, waiter, free_hugepages);
        }
    }

    /// Takes the room of those `reservations` that are older than this pod. Like a place, one yields to no priority.
    fn reserve_before(
        &mut self,
        uid: &PodUid,
        reservations: &mut Vec<&Watched>,
        free_hugepages: &FreeHugepages,
    ) {
        let arrival = self.arrival(uid);
        reservations
            .extract_if(.., |pod| pod.arrival < arrival)
            .for_each(|pod| self.reserve(pod, free_hugepages));
    }

    /// A pod that the watch has not shown counts as the latest.
    fn arrival(&self, uid: &PodUid) -> u64 {
        self.watch.get(uid).map_or(u64::MAX, |pod| pod.arrival)
    }

    /// Takes the room that a waiting pod would get now, or else its hold. Returns whether there is enough.
    fn set_aside(&mut self, uid: &PodUid, waiter: &Waiter, free_hugepages: &FreeHugepages) -> bool {
        let allocation = self.try_out(uid, waiter.attempt.as_ref(), &self.less_set_aside(free_hugepages));
        let fits = allocation.is_some();
        let grants = allocation
            .map_or_else(|| self.hold_of(uid, waiter).into_iter().collect(), |allocation| allocation.grants);
        // What the pod holds and would give up stays taken, since it has not given it up yet.
        let mut taken = self.ledger.get(uid).cloned().unwrap_or_default();
        let held: BTreeSet<_> =
            taken.grants.iter().map(|grant| (&grant.container, &grant.cpus, &grant.mems)).collect();
        let new: Vec<Grant> = grants
            .into_iter()
            .filter(|grant| !held.contains(&(&grant.container, &grant.cpus, &grant.mems)))
            .collect();
        taken.grants.extend(new);
        self.ledger.to_mut().insert(uid.clone(), taken);
        fits
    }

    /// The kernel counts as free what is only set aside here.
    pub(super) fn less_set_aside(&self, free_hugepages: &FreeHugepages) -> FreeHugepages {
        let less = |(&(node, kind), &free): (&(NodeId, MemoryKind), &u64)| {
            let set_aside =
                self.ledger.charged(node, kind).saturating_sub(self.state.ledger().charged(node, kind));
            ((node, kind), free.saturating_sub(set_aside))
        };
        free_hugepages.iter().map(less).collect()
    }

    /// The room that is kept for a pod which needs more.
    fn hold_of(&self, uid: &PodUid, waiter: &Waiter) -> Option<Grant> {
        let (need, machine) = (waiter.need.as_ref()?, self.allocator.machine());
        // Devices tie a pod to the nodes that it would get on an idle machine too.
        let is_tied = waiter.attempt.as_ref().is_some_and(Attempt::has_local_devices)
            || (self.are_claims_binding() && self.has_local_devices(uid));
        let nodes: NodeSet = if is_tied && self.demands_alignment(uid) {
            need.nodes(machine)
        } else {
            machine.nodes().iter().map(|node| node.id).collect()
        };
        let free = self.ask_allocators(uid, |allocators| {
            let holders = need.grants.iter().map(|grant| allocators.of(&grant.container));
            holders.fold(CpuSet::new(), |all, own| &all | &own.cpus_on_offer(&self.ledger))
        });
        Some(waiter.hold.grant(need, &nodes, &free, machine))
    }
}

fn kept_for_others(denied: Denied, container: &Container) -> Denied {
    let Denied::Refused(Refusal { reason, .. }) = denied else { return denied };
    let message = format!(
        "container {} fits only in room that is kept for pods ahead of it, which have a higher priority, are older, \
         or already have their devices",
        container.name
    );
    Denied::Refused(Refusal { reason, message })
}

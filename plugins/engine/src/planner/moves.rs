//! Running containers that lack their place, or have one of another size, get it as soon as there is room.

use std::time::Instant;

use berth_managers::{Grant, PodUid};

use super::placement::Reach;
use super::{Lookups, Planner};
use crate::pods::Live;
use crate::state::Plan;
use crate::{Container, Notice, PodNotice, Sandbox};

/// Only the manifest tells a pod with pod-level resources from one that should be pinned.
const NO_MANIFEST: &str = "the API server does not list its pod";

impl Planner<'_> {
    /// One plan for all such containers, and a notice for each that it cannot help.
    pub(crate) fn moves(mut self, lookups: &Lookups, now: Instant) -> (Plan, Vec<Notice>) {
        let mut complaints = Vec::new();
        for (sandbox, Live { container, former, .. }) in self.misfits() {
            if former.is_none()
                && !self.lacks_devices(sandbox, lookups)
                && let Err(denied) = self.match_size(sandbox, container, lookups)
            {
                complaints
                    .push(Notice::of(sandbox, PodNotice::Misfit(container.name.clone(), denied.to_string())));
            }
        }
        // A pod that did not fit whole is not tried whole again for each of its containers.
        let mut too_large: Option<&PodUid> = None;
        for (sandbox, Live { container, .. }) in self.managed() {
            let why = if !self.needs_grant(sandbox, container) {
                None
            } else if self.awaits_manifest(sandbox, now) {
                self.watch.is_following().then(|| NO_MANIFEST.into())
            } else if self.lacks_devices(sandbox, lookups) {
                None
            } else {
                let reach =
                    if too_large == Some(&sandbox.uid) { Reach::OneContainer } else { Reach::WholePod };
                let why = self.place_late(sandbox, container, lookups, reach);
                too_large =
                    Some(&sandbox.uid).filter(|uid| self.pod(uid).is_none_or(|pod| !pod.fully_admitted));
                why
            };
            complaints
                .extend(why.map(|why| Notice::of(sandbox, PodNotice::Unpinned(container.name.clone(), why))));
        }
        (self.plan, complaints)
    }

    /// Whether there is nothing to adopt, to move or to resize.
    pub(crate) fn are_all_in_place(&self) -> bool {
        let is_in_place = |sandbox: &Sandbox, live: &Live| match self
            .grant(&sandbox.uid, &live.container.name)
        {
            Some(grant) => self.has_size_of(&sandbox.uid, grant, &live.container.figures),
            None => !self.needs_grant(sandbox, &live.container) && !self.has_unrecorded_place(sandbox, live),
        };
        let mut pods = self.runtime.pods().filter(|pod| self.may_pin(&pod.sandbox));
        pods.all(|pod| {
            pod.containers().all(|live| live.resizing.is_none() && is_in_place(&pod.sandbox, live))
        })
    }

    /// Whether any container that lacks its place needs its pod's devices to be placed.
    pub(crate) fn awaits_devices(&self) -> bool {
        self.managed().into_iter().any(|(sandbox, live)| {
            (self.needs_grant(sandbox, &live.container) || self.is_misfit(sandbox, live))
                && self.may_have_devices(sandbox)
        })
    }

    /// A notice for each container that holds a grant and was started without it, as after a restart while berth
    /// was away. The grant is in the state already, so only its cgroup has to follow.
    pub(crate) fn strays(mut self) -> Plan {
        for (sandbox, live) in self.managed().into_iter().filter(|(_, live)| live.is_untold()) {
            let Container { name, figures, settings, .. } = &live.container;
            let is_unapplied = |grant: &&Grant| {
                (!grant.cpus.is_empty() && figures.cpu.whole().is_some() && settings.cpus.is_none())
                    || (!grant.mems.is_empty() && settings.mems.is_none())
            };
            if let Some(grant) = self.state.grant(&sandbox.uid, name).filter(is_unapplied) {
                self.plan.notices.push(Notice::of(sandbox, PodNotice::Moved(grant.clone())));
            }
        }
        self.plan
    }

    /// Whether an answer about the pod's devices is still to come.
    fn lacks_devices(&self, sandbox: &Sandbox, lookups: &Lookups) -> bool {
        (lookups.devices.is_none() && self.may_have_devices(sandbox)) || self.awaits_claims(&sandbox.uid)
    }

    /// Returns why the container stays without its place, if it does.
    fn place_late(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        lookups: &Lookups,
        reach: Reach,
    ) -> Option<String> {
        match self.state_for(sandbox, container, lookups, reach) {
            Err(denied) => return Some(denied.to_string()),
            Ok(None) => {}
            Ok(Some(pod)) => {
                self.note_new_grants(sandbox, &pod, lookups);
                self.assume(&sandbox.uid, pod);
            }
        }
        self.shortfall(sandbox, container).map(Into::into)
    }
}

//! Learning which devices pods have, from the kubelet and from their claims, and offering tokens.

use std::mem;
use std::time::{Duration, Instant};

use berth_managers::{ClaimError, Devices, Placement, PodUid, Token};

use super::budget::{Budget, STEP_TIMEOUT};
use super::report::Reporting;
use super::{Controller, Host, Job, Output, Source};
use crate::{ClaimLookup, DeviceLookup};

/// Lets the host's own word on a lookup that timed out arrive, since it names the socket.
const GRACE: Duration = Duration::from_millis(10);

/// For a list that nothing waits for.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Inquiries {
    is_listing: bool,
    /// The pod whose claims are being read.
    reading: Option<PodUid>,
    /// Something may have to be asked, since a pod has come, an answer has, or time has passed.
    is_list_due: bool,
    are_claims_due: bool,
    /// The last reason for which no claim could be read.
    told: Option<String>,
    /// `None` unless berth steers.
    offer: Option<Offer>,
}

#[derive(Debug, Default)]
struct Offer {
    tokens: Option<Vec<Token>>,
    /// The version of the node that they were worked out for, unless pods or devices have changed since.
    version: Option<u64>,
}

impl Inquiries {
    pub(super) fn set_steering(&mut self, steers: bool) {
        self.offer = steers.then(Offer::default);
    }

    pub(super) fn steers(&self) -> bool {
        self.offer.is_some()
    }

    /// The next [`Controller::inquire`] looks for what there is to ask.
    pub(super) fn wake(&mut self) {
        (self.is_list_due, self.are_claims_due) = (true, true);
        self.outdate_offer();
    }

    fn outdate_offer(&mut self) {
        self.offer.iter_mut().for_each(|offer| offer.version = None);
    }
}

impl Controller {
    /// Asks for what is due, and puts out the tokens if they have changed.
    pub(super) fn inquire(&mut self, host: &mut impl Host) {
        if self.inquiries.reading.is_none()
            && mem::take(&mut self.inquiries.are_claims_due)
            && let Some(uid) = self.node.next_claims_to_read(host.now())
        {
            self.read_claims(uid, host);
        }
        self.offer_tokens();
        if !self.inquiries.is_listing && mem::take(&mut self.inquiries.is_list_due) && self.wants_list() {
            self.start_listing(BACKGROUND_TIMEOUT, host);
        }
    }

    fn offer_tokens(&mut self) {
        let Some(offer) = &mut self.inquiries.offer else { return };
        let version = Some(self.node.changes());
        if mem::replace(&mut offer.version, version) != version {
            let tokens = self.node.planner().tokens();
            if tokens != offer.tokens {
                self.outputs.extend(tokens.clone().map(Output::Tokens));
                offer.tokens = tokens;
            }
        }
    }

    /// Whether reports or `best-fit` go by which devices are free.
    pub(super) fn counts_devices(&self) -> bool {
        let mut classes = self.node.allocator().classes().iter();
        self.reporting.is_some() || classes.any(|class| class.placement == Some(Placement::BestFit))
    }

    /// Whether those or the tokens depend on who holds which devices.
    fn wants_list(&self) -> bool {
        (self.inquiries.steers() && self.node.planner().awaits_tokens())
            || (self.counts_devices() && !self.node.assignments().allocatable.is_empty())
    }

    pub(super) fn on_allocatable(&mut self, devices: Devices) {
        self.inquiries.is_list_due |= self.node.assignments().allocatable.is_empty();
        self.node.allocatable_listed(devices);
        self.reporting.iter_mut().for_each(Reporting::outdate);
    }

    pub(super) fn on_devices(&mut self, mut lookup: DeviceLookup) {
        if let Ok(listing) = &mut lookup {
            self.node.devices_listed(listing);
            self.reporting.iter_mut().for_each(Reporting::outdate);
        }
        self.inquiries.is_listing = false;
        self.inquiries.outdate_offer();
        self.moves.set_devices(lookup);
        self.node.want_moves();
    }

    pub(super) fn on_claims(&mut self, uid: &PodUid, lookup: ClaimLookup, now: Instant) {
        let lasting = match &lookup {
            Err(ClaimError::Unavailable(why)) => Some(why.clone()),
            _ => None,
        };
        if mem::replace(&mut self.inquiries.told, lasting.clone()) != lasting {
            let warning = |why| Output::Warning(format!("CPUs and memory do not follow DRA devices: {why}"));
            self.outputs.extend(lasting.map(warning));
        }
        self.node.claims_read(uid, lookup, now);
        self.inquiries.reading.take_if(|reading| reading == uid);
        self.inquiries.are_claims_due = true;
        self.inquiries.outdate_offer();
    }

    /// Asks the kubelet who holds which devices for the moves that are due, unless it is being asked.
    pub(super) fn ask_for_devices(&mut self, host: &mut impl Host) {
        if !self.inquiries.is_listing && self.node.planner().awaits_devices() {
            self.start_listing(STEP_TIMEOUT, host);
        }
    }

    /// The same for a decision that waits.
    pub(super) async fn list_devices(&mut self, timeout: Duration, host: &mut impl Host) -> DeviceLookup {
        self.await_devices(timeout, host).await;
        let Some(lookup) = self.moves.take_devices() else {
            return Err("the kubelet did not answer in time".into());
        };
        // Pods that keep retrying would take every failure, and a container that runs unpinned would never be told.
        lookup.inspect_err(|why| self.moves.set_devices(Err(why.clone())))
    }

    /// Leaves the answer for the moves that are due.
    pub(super) async fn await_devices(&mut self, timeout: Duration, host: &mut impl Host) {
        self.moves.take_devices();
        self.start_listing(timeout, host);
        self.wait(Source::Devices, host.now() + timeout + GRACE, host).await;
    }

    /// As a rule the claims were read when the watch showed the pod. This is the last try for those that were not.
    pub(super) async fn await_claims(&mut self, uid: &PodUid, budget: Budget, host: &mut impl Host) {
        if !self.node.planner().follows_claims(uid) || !self.node.assignments().is_lookup_due(uid, None) {
            return;
        }
        if self.inquiries.reading.as_ref() != Some(uid) {
            self.read_claims(uid.clone(), host);
        }
        let by = host.now() + budget.step(host.now());
        while self.inquiries.reading.is_some() && self.wait(Source::Claims, by, host).await {}
    }

    fn start_listing(&mut self, timeout: Duration, host: &mut impl Host) {
        self.inquiries.is_listing = true;
        host.start(Job::ListDevices(timeout));
    }

    fn read_claims(&mut self, uid: PodUid, host: &mut impl Host) {
        if let Some((pod, claims)) = self.node.watch().spec(&uid).zip(self.node.assignments().claims(&uid)) {
            host.start(Job::ReadClaims { pod: pod.name.clone(), uid: uid.clone(), claims: claims.to_vec() });
            self.inquiries.reading = Some(uid);
        }
    }
}

//! Which devices the watched pods have been given: by the kubelet from plugins, and by the scheduler through claims.
//!
//! None of it is stored, and a pod's entry goes with the pod.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_managers::{
    ClaimError, ClaimedDevice, ContainerSpec, DeviceListing, Devices, Manifest, PodClaim, PodDevices,
    PodSpec, PodUid, ResourceName, Role, Token,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);

/// The devices of all of a pod's claims, or why they are not known.
pub type ClaimLookup = Result<Vec<ClaimedDevice>, ClaimError>;

/// How far CPUs and memory follow the devices of a pod's claims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClaimAlignment {
    /// Claims are not read.
    None,
    /// As far as the pod fits there now. It never waits for a claim's sake.
    #[default]
    Preferred,
    /// As strictly as they follow a plugin's devices.
    Required,
}

#[derive(Debug, Default)]
pub(crate) struct Assignments {
    /// The unfinished pods that ask for an extended resource or have a claim.
    pods: BTreeMap<PodUid, Assigned>,
    has_listed: bool,
    pub(crate) alignment: ClaimAlignment,
    /// The healthy devices of all plugins, if reports or `best-fit` have a use for them.
    pub(crate) allocatable: Devices,
    /// Who holds those, by the kubelet's latest list.
    pub(crate) held: DeviceListing,
}

#[derive(Debug, Default)]
struct Assigned {
    /// Without the tokens. `None` unless the kubelet's latest list has the pod.
    picked: Option<PodDevices>,
    /// `None` until the pod has all that it asks for. They are kept when the kubelet, as it restarts, lists no pod.
    tokens: Option<Vec<Token>>,
    claims: Claims,
    /// It was bound before berth started.
    predates_berth: bool,
}

#[derive(Debug, Default)]
struct Claims {
    named: Vec<PodClaim>,
    lookup: Option<ClaimLookup>,
    /// When to read them again, and the pause before that, if something is still unknown.
    retry: Option<(Instant, Duration)>,
}

impl Assignments {
    pub(crate) fn put(&mut self, pod: &Manifest) {
        let asks = pod.spec.containers.iter().any(|container| !container.devices.is_empty());
        if pod.finished || (!asks && pod.claims.is_empty()) {
            return self.remove(&pod.spec.uid);
        }
        let claims = &mut self.pods.entry(pod.spec.uid.clone()).or_default().claims;
        if claims.named != pod.claims {
            *claims = Claims { named: pod.claims.clone(), ..Claims::default() };
        }
    }

    /// The pods so far are those of berth's first list.
    pub(crate) fn note_first_list(&mut self) {
        self.pods.values_mut().for_each(|assigned| assigned.predates_berth = true);
    }

    pub(crate) fn predates_berth(&self, uid: &PodUid) -> bool {
        self.pods.get(uid).is_some_and(|assigned| assigned.predates_berth)
    }

    pub(crate) fn remove(&mut self, uid: &PodUid) {
        self.pods.remove(uid);
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &PodUid> {
        self.pods.keys()
    }

    /// Whether the kubelet has answered since berth started.
    pub(crate) fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// Takes in the kubelet's list. `find` gives a pod's spec, and whether the kubelet is done admitting it.
    pub(crate) fn record<'a>(
        &mut self,
        listing: &DeviceListing,
        find: impl Fn(&PodUid) -> Option<(&'a PodSpec, bool)>,
    ) {
        self.has_listed = true;
        for (uid, assigned) in &mut self.pods {
            let Some((spec, is_admitted)) = find(uid) else { continue };
            assigned.picked = listing.get(&spec.name).cloned();
            let Some(picked) = &mut assigned.picked else { continue };
            let held: Vec<Token> = picked.values_mut().flat_map(take_tokens).collect();
            // The kubelet lists each container's as it picks them.
            if is_admitted || held.len() >= tokens_asked(spec) {
                assigned.tokens = Some(held);
            }
        }
    }

    /// The plugins' devices that the pod holds, if the kubelet's latest list has it.
    pub(crate) fn picked(&self, uid: &PodUid) -> Option<&PodDevices> {
        self.pods.get(uid)?.picked.as_ref()
    }

    /// Whether the pod asks for tokens, and is not known to have them.
    pub(crate) fn awaits_tokens(&self, pod: &PodSpec) -> bool {
        self.pods.get(&pod.uid).is_some_and(|assigned| assigned.tokens.is_none() && tokens_asked(pod) > 0)
    }

    pub(crate) fn held_tokens(&self) -> impl Iterator<Item = &Token> {
        self.pods.values().filter_map(|assigned| assigned.tokens.as_ref()).flatten()
    }

    /// The pod's claims, if it has any and they are to be read.
    pub(crate) fn claims(&self, uid: &PodUid) -> Option<&[PodClaim]> {
        self.read_claims(uid).map(|claims| claims.named.as_slice())
    }

    pub(crate) fn claimed(&self, uid: &PodUid) -> Option<&ClaimLookup> {
        self.read_claims(uid)?.lookup.as_ref()
    }

    /// Whether the pod's claims have yet to be read, or are due to be read again by `now`. With `None`, any pause counts
    /// as over.
    pub(crate) fn is_lookup_due(&self, uid: &PodUid, now: Option<Instant>) -> bool {
        self.read_claims(uid).is_some_and(|claims| {
            claims.lookup.is_none() || claims.retry.is_some_and(|(due, _)| now.is_none_or(|now| due <= now))
        })
    }

    pub(crate) fn record_claims(&mut self, uid: &PodUid, lookup: ClaimLookup, now: Instant) {
        let Some(Assigned { claims, .. }) = self.pods.get_mut(uid) else { return };
        let is_whole = lookup.as_ref().is_ok_and(|all| all.iter().all(|device| device.candidates.is_some()));
        let pause = claims.retry.map_or(FIRST_RETRY, |(_, pause)| SLOWEST_RETRY.min(pause * 2));
        claims.retry = (!is_whole).then_some((now + pause, pause));
        // An allocation cannot change, so what was read of it stays true.
        if lookup.is_ok() || !matches!(claims.lookup, Some(Ok(_))) {
            claims.lookup = Some(lookup);
        }
    }

    fn read_claims(&self, uid: &PodUid) -> Option<&Claims> {
        let claims = &self.pods.get(uid)?.claims;
        (self.alignment != ClaimAlignment::None && !claims.named.is_empty()).then_some(claims)
    }
}

/// Tokens only steer the kubelet. CPUs do not follow them, so they are taken out of whatever it lists.
pub(crate) fn take_tokens(devices: &mut Devices) -> Vec<Token> {
    let taken = devices.remove(&ResourceName::from(Token::RESOURCE)).unwrap_or_default();
    taken.iter().filter_map(|device| Token::parse(&device.id)).collect()
}

/// By the containers that the kubelet lists.
fn tokens_asked(pod: &PodSpec) -> usize {
    let resource = ResourceName::from(Token::RESOURCE);
    let is_listed = |container: &&ContainerSpec| container.role != Role::Init;
    let counts =
        pod.containers.iter().filter(is_listed).filter_map(|container| container.devices.get(&resource));
    counts.fold(0, |sum, &count| sum.saturating_add(count))
}

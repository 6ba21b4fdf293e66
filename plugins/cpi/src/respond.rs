//! Deciding what to do about a finding. The caller does it.

use std::fmt;
use std::time::Duration;

use berth_model::{MilliCpu, PodTraits, Qos};

use crate::{Finding, Target};

/// What the operator has chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    /// What is done to a suspect.
    pub action: Action,
    /// The caller only reports each decision. The decisions are the same.
    pub dry_run: bool,
    /// How long a throttle lasts.
    pub throttle_for: Duration,
    /// The least time between two evictions on this node.
    pub eviction_interval: Duration,
}

impl Default for Response {
    fn default() -> Self {
        Self {
            action: Action::default(),
            dry_run: false,
            throttle_for: Duration::from_mins(5),
            eviction_interval: Duration::from_mins(10),
        }
    }
}

/// What is done to a suspect, beyond reporting it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    #[default]
    Report,
    /// The suspect's container gets a small CPU quota for a while.
    Throttle,
    /// The suspect's pod is evicted.
    Evict,
}

/// What to do about one finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// No action was chosen.
    Report,
    /// The chosen action must not be taken.
    Spare(Protection),
    /// Limit the suspect's container.
    Throttle {
        /// The CPU time that it is left with.
        quota: MilliCpu,
        /// When to clear the limit.
        duration: Duration,
    },
    /// Evict the suspect's pod.
    Evict,
}

/// Why a suspect is spared. Displays as a clause, such as "its pod is Guaranteed".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// The suspect uses only what it was promised.
    Guaranteed,
    /// The node or the cluster depends on the pod.
    Critical,
    /// The pod is static, or the watch has not shown it, so it may be critical.
    Unknown,
    /// The pod would come back to the same node.
    DaemonSet,
    /// Nothing would replace the pod.
    Ownerless,
    /// The last eviction was too recent.
    RateLimit,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Guaranteed => "its pod is Guaranteed",
            Self::Critical => "its pod has a system-critical priority",
            Self::Unknown => "its pod is static or not yet known from the API server",
            Self::DaemonSet => "its pod belongs to a DaemonSet",
            Self::Ownerless => "its pod has no controller to replace it",
            Self::RateLimit => "the last eviction on this node was too recent",
        })
    }
}

/// Applies a [`Response`] to findings.
#[derive(Debug)]
pub struct Responder {
    response: Response,
    last_eviction: Option<Duration>,
}

impl Responder {
    /// A responder that has evicted nothing yet.
    pub fn new(response: Response) -> Self {
        Self { response, last_eviction: None }
    }

    /// `at` is counted from any fixed moment. Each [`Decision::Evict`] starts the eviction interval, whatever
    /// becomes of it, so a refusing API server is asked no more often than a willing one.
    pub fn decide(&mut self, finding: &Finding, at: Duration) -> Decision {
        let decision = match self.response.action {
            Action::Report => Ok(Decision::Report),
            Action::Throttle => self.throttle(&finding.suspect),
            Action::Evict => self.evict(&finding.suspect, at),
        };
        decision.unwrap_or_else(Decision::Spare)
    }

    fn throttle(&self, suspect: &Target) -> Result<Decision, Protection> {
        unprotected(suspect)?;
        let quota = if suspect.qos == Qos::BestEffort { BEST_EFFORT_QUOTA } else { BURSTABLE_QUOTA };
        Ok(Decision::Throttle { quota, duration: self.response.throttle_for })
    }

    fn evict(&mut self, suspect: &Target, at: Duration) -> Result<Decision, Protection> {
        let owner = unprotected(suspect)?.owner.as_ref().ok_or(Protection::Ownerless)?;
        if owner.kind == "DaemonSet" {
            return Err(Protection::DaemonSet);
        }
        if self.last_eviction.is_some_and(|last| at.saturating_sub(last) < self.response.eviction_interval) {
            return Err(Protection::RateLimit);
        }
        self.last_eviction = Some(at);
        Ok(Decision::Evict)
    }
}

// The caps of CPI².
const BEST_EFFORT_QUOTA: MilliCpu = MilliCpu(10);
const BURSTABLE_QUOTA: MilliCpu = MilliCpu(100);

/// The suspect's traits, unless it is safe from every action.
fn unprotected(suspect: &Target) -> Result<&PodTraits, Protection> {
    match &suspect.traits {
        _ if suspect.qos == Qos::Guaranteed => Err(Protection::Guaranteed),
        None => Err(Protection::Unknown),
        Some(traits) if traits.is_critical => Err(Protection::Critical),
        Some(traits) => Ok(traits),
    }
}

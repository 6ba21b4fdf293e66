//! Keeps the counters from using up the descriptors that placement needs.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::warn;

/// What the rest of the process keeps: the usual soft limit, which it would have without counters.
const RESERVE: u64 = 1024;

/// Raises the soft limit on open files as far as `budget` needs, and returns the part of it that fits.
pub(super) fn make_room(budget: usize) -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let wanted = wanted_limit(budget, hard);
    let raised = wanted > soft && setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok();
    let limit = if raised { wanted } else { soft };

    let granted = fit(budget, limit);
    if granted < budget {
        warn!("the limit of {limit} open files leaves {granted} descriptors for counters, not {budget}");
    }
    granted
}

fn wanted_limit(budget: usize, hard: u64) -> u64 {
    RESERVE.saturating_add(budget as u64).min(hard)
}

fn fit(budget: usize, limit: u64) -> usize {
    usize::try_from(limit.saturating_sub(RESERVE)).map_or(budget, |room| room.min(budget))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_shrinks_before_the_reserve_does() {
        for (hard, granted) in [(u64::MAX, 2048), (3072, 2048), (2048, 1024), (1024, 0), (0, 0)] {
            assert_eq!(fit(2048, wanted_limit(2048, hard)), granted, "under a hard limit of {hard}");
        }
    }
}

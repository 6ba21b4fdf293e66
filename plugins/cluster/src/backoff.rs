//! Pauses between attempts. Each has a random part, so that a cluster's nodes do not retry in step.

use std::time::Duration;

/// A longer `Retry-After` counts as this, so that one bad answer cannot silence berth.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    step: Duration,
}

impl Backoff {
    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, step: first }
    }

    /// Between half of a doubling step and all of it, on top of what the server asked for.
    pub(crate) fn next(&mut self, retry_after: Option<Duration>) -> Duration {
        let pause = self.step.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.step = self.longest.min(self.step * 2);
        pause + retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)
    }

    pub(crate) fn reset(&mut self) {
        self.step = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_and_differ() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));
        let pauses = [1.0, 2.0, 4.0, 4.0].map(|step| backoff.next(None).as_secs_f64() / step);
        assert!(
            pauses.iter().all(|share| (0.5..=1.0).contains(share)) && pauses[2] != pauses[3],
            "{pauses:?}"
        );
    }

    #[test]
    fn retry_after_is_a_minimum_up_to_a_minute() {
        for (asked, waited) in [(7, 7), (u64::MAX, 60)] {
            let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
            assert_eq!(backoff.next(Some(Duration::from_secs(asked))).as_secs(), waited);
        }
    }
}

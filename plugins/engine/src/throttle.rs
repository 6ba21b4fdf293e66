//! Temporary quotas on noisy neighbours. Each is stored before it is imposed, so that no crash can make it last.

use std::time::Instant;

use berth_managers::{Bandwidth, CgroupPath};

use crate::{Denied, Engine, Storage};

/// A quota that berth has imposed, or is about to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// The container's cgroup.
    pub cgroup: CgroupPath,
    /// What to put back.
    pub former: Bandwidth,
    /// What berth sets. Anything else found later is someone's newer wish, and stays.
    pub imposed: Bandwidth,
    /// When it ends. One from an earlier run has no time, and ends at once.
    pub until: Option<Instant>,
}

impl<S: Storage> Engine<S> {
    /// Stores a throttle, which may be imposed only if this succeeds.
    pub fn begin_throttle(&mut self, throttle: Throttle) -> Result<(), Denied> {
        self.books.throttles_mut().push(throttle);
        self.books.save().map_err(|error| {
            self.books.throttles_mut().pop();
            Denied::unsaved(&error)
        })
    }

    /// The throttles that have not been undone.
    pub fn throttles(&self) -> &[Throttle] {
        self.books.throttles()
    }

    /// Forgets a throttle that has been undone.
    pub fn end_throttle(&mut self, cgroup: &CgroupPath) {
        self.books.throttles_mut().retain(|throttle| throttle.cgroup != *cgroup);
        self.save_or_report();
    }
}

//! Many pods ending at once.

use std::time::Duration;

use crate::promises::{Breach, Promise, ensure};
use crate::world::World;

/// Longer than berth waits for a burst to end, and than a save takes on a good disk.
const AFTERMATH: Duration = Duration::from_millis(200);

impl World {
    /// Ends every pod, and has the kubelet clean up after them.
    pub(crate) fn drain(&mut self) {
        self.story.tell(format_args!("the node is drained"));
        for at in 0..self.pods.len() {
            self.end_pod(at);
        }
        while self.breach.is_none() && self.on_some_pod(Self::advance_pod).is_some() {
            self.end_step();
        }
    }

    /// The watch shows the end of every pod in one burst, which must cost one sweep and one save.
    pub(crate) fn scale_down(&mut self) -> Option<()> {
        (self.managing()?.ledger().iter().count() > 1 && self.is_kubelet_at_work()).then_some(())?;
        while self.advance_watch().is_some() {}
        self.drain();
        while self.send_late_event().is_some() {}
        self.pass(AFTERMATH);
        self.finish_jobs();
        let is_quiet = self.process.jobs.next_answer().is_none() && self.process.requests.are_none_open();
        let Some(view) = self.managing().filter(|_| is_quiet && self.api.is_following()) else {
            return Some(());
        };
        let (held, before) = (view.ledger().iter().count(), self.process.work);

        while self.advance_watch().is_some() {}
        self.pass(AFTERMATH);
        let Some(view) = self.managing().filter(|_| self.process.work.upkeeps == before.upkeeps) else {
            return Some(());
        };
        let (freed, after) = (held.saturating_sub(view.ledger().iter().count()), self.process.work);
        self.story.count("bursts that freed several pods", freed > 1);
        self.check(|_| {
            let (sweeps, saves) = (after.sweeps - before.sweeps, after.saves - before.saves);
            ensure!(
                sweeps <= 1 && saves <= 1,
                BurstsAreCheap,
                "{freed} pods cost {sweeps} sweeps and {saves} saves"
            );
            Ok(())
        });
        Some(())
    }
}

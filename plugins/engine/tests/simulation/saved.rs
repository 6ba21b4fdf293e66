//! What a daemon could find on the disk after a power cut, and what that excuses.

use berth_checkpoint::Store;
use berth_engine::{Mode, Notice, PodNotice, Saved};
use berth_managers::Ledger;

use crate::node::load;
use crate::world::World;

impl World {
    /// The write under way may land too.
    pub(crate) fn states_after_power_cut(&self) -> impl Iterator<Item = Saved> {
        let landed = self.node.disk.remains().into_iter().map(|disk| load(&mut Store::new(disk)).unwrap().0);
        landed.chain(self.process.jobs.saving().map(|state| Saved::decode(state).unwrap()))
    }

    pub(crate) fn ledgers_after_power_cut(&self) -> impl Iterator<Item = Ledger> {
        self.states_after_power_cut().map(|saved| self.node.controller(saved).view().ledger().clone())
    }

    pub(crate) fn modes_after_power_cut(&self) -> impl Iterator<Item = Mode> {
        self.states_after_power_cut().map(|saved| self.node.controller(saved).view().mode())
    }

    /// An adoption is saved in the background. Each is followed until a later save has succeeded.
    pub(crate) fn note_adoptions(&mut self, notices: &[Notice]) {
        for pod in &mut self.pods {
            let is_adoption = |notice: &Notice| matches!(notice, Notice::Pod(_, uid, PodNotice::Adopted(_)) if *uid == pod.spec.uid);
            pod.is_being_adopted |= notices.iter().any(is_adoption);
        }
        if self.pods.iter().any(|pod| pod.is_being_adopted) && self.process.jobs.saving().is_none() {
            let (saved, held) =
                (self.ledgers_after_power_cut().collect::<Vec<_>>(), self.process.ledger.clone());
            for pod in &mut self.pods {
                pod.is_being_adopted &=
                    saved.iter().any(|saved| saved.get(&pod.spec.uid) != held.get(&pod.spec.uid));
            }
        }
    }

    /// What berth has only found, it keeps even if it cannot save it: it has said so, or has died first.
    pub(crate) fn excuse_unsaved_adoptions(&mut self) {
        for pod in self.pods.iter_mut().filter(|pod| pod.is_being_adopted) {
            self.story.tell(format_args!("    the adoption of {} is not saved", pod.spec.uid));
            (pod.is_being_adopted, pod.is_unsaved, self.may_conflict) = (false, true, true);
            pod.forget_places();
        }
    }
}

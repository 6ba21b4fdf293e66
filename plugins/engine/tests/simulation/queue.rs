//! Waiting pods: none is overtaken, and none starves.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use berth_managers::{
    ContainerSpec, CpuPolicy, Ledger, MemoryKind, MilliCpu, PodDevices, PodMetadata, PodName, PodSpec,
    PodUid, Qos, Role,
};

use itertools::Itertools;

use crate::kubelet::{Pod, Stage};
use crate::promises::{Breach, Promise, ensure};
use crate::runtime::Phase;
use crate::world::World;

/// The kubelet tries each refused pod once in a round.
const ROUND: Duration = Duration::from_secs(12);

/// The longest is longer than berth's first hold, and shorter than its second.
const ROUNDS_OF_LIFE: std::ops::RangeInclusive<u32> = 2..=14;

/// Enough for both holds to widen and to run their course, and then for the pods ahead.
const MAX_ROUNDS_OF_WAITING: u32 = 70;

const ROUND_OF_THE_LARGE_POD: u32 = 3;
const MAX_PODS: usize = 5;

impl World {
    /// A pod was allowed to start or was refused, by a berth that `held` this much before.
    pub(crate) fn check_turn(&mut self, at: usize, is_allowed: bool, held: &Ledger) {
        let uid = self.pods[at].spec.uid.clone();
        if !is_allowed {
            self.pods[at].is_queued_by_manifest = self.api.is_caught_up() && self.api.has(&uid);
            self.api.note_refused(&uid);
        } else if held.get(&uid).is_none()
            && let Some(is_spoiled) = self.spoils_the_head(&self.pods[at])
        {
            self.story.count("pods that passed a waiting one which had room", true);
            self.check(|_| {
                ensure!(
                    !is_spoiled,
                    PodsKeepTheirTurn,
                    "{uid} has taken what the head of the queue could use"
                );
                Ok(())
            });
        }
    }

    /// Small pods come and go without a pause, and one needs all that a pod can have. Each must get to start.
    pub(crate) fn churn(&mut self) {
        let Some((small, large)) = self.smallest_and_largest() else { return };
        self.story.tell(format_args!("pods of {small} CPUs come and go around one of {large}"));
        // The round in which each pod came, and the one in which it is to end once it has started.
        let mut lives: BTreeMap<PodUid, (u32, Option<u32>)> = BTreeMap::new();
        let mut large_uid = None;
        for round in 0.. {
            let is_large = round == ROUND_OF_THE_LARGE_POD;
            let is_over = large_uid.as_ref().is_some_and(|uid| lives[uid].1.is_some());
            if self.breach.is_some() || (is_over && self.pods.is_empty()) {
                return;
            }
            if is_large || (self.pods.len() < MAX_PODS && !is_over) {
                let spec = plain(&self.new_id("pod"), if is_large { large } else { small });
                lives.insert(spec.uid.clone(), (round, None));
                large_uid = large_uid.or(is_large.then(|| spec.uid.clone()));
                self.schedule(spec, PodMetadata::default(), false, 0);
            }
            // The youngest goes first, as a new pod does when the others are between two tries.
            for (uid, (came, ends)) in lives.iter_mut().sorted_by_key(|(_, (came, _))| Reverse(*came)) {
                if self.sync_pod(uid, ends.is_some_and(|ends| ends <= round)) {
                    self.story
                        .count("pods that started after a long wait", ends.is_none() && round > *came + 10);
                    ends.get_or_insert(round + self.rng.u32(ROUNDS_OF_LIFE));
                }
                self.check(|_| {
                    ensure!(
                        ends.is_some() || round < *came + MAX_ROUNDS_OF_WAITING,
                        NoPodStarves,
                        "{uid} still waits"
                    );
                    Ok(())
                });
            }
            self.wait(ROUND);
        }
    }

    /// Takes a pod as far as it goes with one try, and returns whether it runs.
    fn sync_pod(&mut self, uid: &PodUid, is_to_end: bool) -> bool {
        let mut has_tried = false;
        while let Some(at) = self.pods.iter().position(|pod| pod.spec.uid == *uid) {
            while self.advance_watch().or_else(|| self.send_late_event()).is_some() {}
            if is_to_end {
                self.end_pod(at);
            }
            let pod = &self.pods[at];
            let is_try = !pod.is_ending && pod.stage == Stage::SandboxUp && pod.runs.is_empty();
            if (is_try && std::mem::replace(&mut has_tried, true)) || self.advance_pod(at).is_none() {
                return self.pods[at].runs.iter().any(|run| run.phase == Phase::Running);
            }
            self.end_step();
        }
        false
    }

    /// The numbers of CPUs for which a pod is admitted on the idle node, if there are two.
    fn smallest_and_largest(&self) -> Option<(u64, u64)> {
        let allocator = self.managing()?.allocator();
        let fits =
            |&cpus: &u64| allocator.admit(&Ledger::default(), &plain("", cpus), &PodDevices::new()).is_ok();
        let mut sizes = (1..=allocator.allocatable_cpus().len() as u64).filter(fits);
        sizes.next().zip(sizes.next_back()).filter(|_| allocator.policy().cpu != CpuPolicy::None)
    }

    /// Whether the only waiting pod has lost its room to `newcomer`. `None` if it had none, or if the model cannot
    /// tell as simply as that.
    fn spoils_the_head(&self, newcomer: &Pod) -> Option<bool> {
        let view = self.managing().filter(|_| self.api.is_caught_up())?;
        let was_refused = |pod: &&Pod| {
            pod.spec.uid != newcomer.spec.uid && self.api.get(&pod.spec.uid).is_none_or(|pod| pod.is_refused)
        };
        let head = self.pods.iter().filter(was_refused).exactly_one().ok()?;
        let rank = |pod: &Pod| self.api.get(&pod.spec.uid).map(|pod| (Reverse(pod.priority), pod.created));
        let is_plain =
            matches!(&head.spec.containers[..], [only] if only.devices.is_empty()) && !head.was_resized;
        let is_first = view.unplaced().any(|it| *it.pod == head.spec.name && it.position == Some(1));
        let is_behind =
            rank(head)? < rank(newcomer)? && !newcomer.spec.node_critical && newcomer.runs.is_empty();
        (is_plain && is_first && is_behind && head.is_queued_by_manifest).then_some(())?;
        let classes = head.classes(view);
        let allocators = view.allocator().for_pod(&classes);
        let fits = |ledger: &Ledger| allocators.admit(ledger, &head.spec, &PodDevices::new()).is_ok();
        let mut before = view.ledger().clone();
        before.remove(&newcomer.spec.uid)?;
        fits(&before).then(|| !fits(view.ledger()))
    }
}

fn plain(uid: &str, cpus: u64) -> PodSpec {
    let (cpu, memory) = (MilliCpu(cpus * 1000), [(MemoryKind::Ordinary, 1 << 28)].into());
    PodSpec {
        uid: uid.into(),
        name: PodName { namespace: "default".into(), name: uid.into() },
        qos: Qos::Guaranteed,
        containers: vec![ContainerSpec {
            name: "a".into(),
            role: Role::App,
            cpu,
            memory,
            devices: [].into(),
        }],
        pod_level_resources: false,
        node_critical: false,
    }
}

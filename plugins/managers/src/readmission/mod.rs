//! What a kubelet must find in its state files to take the node back with nothing moved.
//!
//! A kubelet that starts admits every unfinished pod again, finished init containers included. A container that has
//! an entry keeps it and takes nothing more, so if every container has one, the order of admission does not matter.
//! What can still fail is the topology policy, and the checks of `full-pcpus-only`.

mod init;
mod obstacle;
mod pod;

use std::collections::BTreeMap;

use berth_topology::{CpuSet, NodeSet};

use self::init::Spare;
pub use self::obstacle::Obstacle;
use self::pod::Pod;
use crate::{
    Allocation, Allocator, ContainerName, CpuOption, Ledger, MemoryKind, PodDevices, PodName, PodSpec, PodUid,
};

/// An unfinished pod of the node.
#[derive(Clone, Debug)]
pub struct Resident {
    /// Its manifest.
    pub spec: PodSpec,
    /// What berth holds for it. An init container without a grant counts as finished.
    pub allocation: Allocation,
    /// Whether it has started.
    pub is_running: bool,
}

/// What the kubelet is to know of one container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its exclusive CPUs, if it is due any. A finished init container may have fewer than it asks for, even none.
    pub cpus: Option<CpuSet>,
    /// Its memory nodes.
    pub mems: NodeSet,
    /// What is set aside for it on them. A kind can be there with no bytes.
    pub bytes: BTreeMap<MemoryKind, u64>,
}

/// The state for a kubelet, and what it would make of the pods.
#[derive(Debug, Default)]
pub struct Readmission {
    /// The shared pool.
    pub pool: CpuSet,
    /// By pod and container.
    pub entries: BTreeMap<PodUid, BTreeMap<ContainerName, Entry>>,
    /// The running pods that it would fail or move, or that would keep it from starting.
    pub refused: Vec<(PodName, Obstacle)>,
    /// The pods that have yet to start and that it may reject.
    pub doubtful: Vec<(PodName, Obstacle)>,
}

impl Readmission {
    /// Works out the state for a kubelet that has the settings of `allocator`.
    pub fn plan(allocator: &Allocator, residents: &[Resident]) -> Self {
        let mut plan = Self::default();
        let mut ledger = Ledger::default();
        let (mut pods, mut newcomers) = (Vec::new(), Vec::new());
        let (running, waiting): (Vec<_>, Vec<_>) = residents.iter().partition(|resident| resident.is_running);
        for resident in &running {
            ledger.insert(resident.spec.uid.clone(), resident.allocation.clone());
        }
        for resident in running {
            match Pod::as_it_stands(allocator, &mut ledger, resident) {
                Ok(pod) => pods.push(pod),
                Err(obstacle) => plan.report(resident, obstacle),
            }
        }
        // A pod that has yet to start keeps what it has if it can, and else the kubelet places it afresh.
        for resident in waiting {
            let is_placed = !resident.allocation.grants.is_empty();
            match is_placed.then(|| Pod::as_it_stands(allocator, &mut ledger, resident)) {
                Some(Ok(pod)) => pods.push(pod),
                _ => {
                    ledger.remove(&resident.spec.uid);
                    newcomers.push(resident);
                }
            }
        }

        let whole_cores = cores_left(allocator, &ledger, &newcomers);
        let mut spare = Spare::new(allocator, &ledger, &pods, whole_cores);
        // A pod that can make do on its own nodes must not lose the CPUs there to one that has to go elsewhere.
        for may_stray in [false, true] {
            pods.iter_mut().for_each(|pod| pod.place_finished(&mut spare, may_stray));
        }
        for pod in pods {
            if let Err(obstacle) = pod.readmit(whole_cores) {
                plan.report(pod.resident, obstacle);
            }
            ledger.insert(pod.resident.spec.uid.clone(), pod.holdings());
            plan.entries.insert(pod.resident.spec.uid.clone(), pod.entries);
        }
        plan.pool = allocator.shared_pool(&ledger);

        for resident in newcomers {
            match allocator.admit(&ledger, &resident.spec, &PodDevices::new()) {
                Ok(allocation) => drop(ledger.insert(resident.spec.uid.clone(), allocation)),
                Err(refusal) => plan.report(resident, Obstacle::NoRoom(refusal)),
            }
        }
        plan
    }

    fn report(&mut self, resident: &Resident, obstacle: Obstacle) {
        let list = if resident.is_running { &mut self.refused } else { &mut self.doubtful };
        list.push((resident.spec.name.clone(), obstacle));
    }
}

/// Under `full-pcpus-only`, the free CPUs that the kubelet would count if it admitted all `newcomers` first.
fn cores_left(allocator: &Allocator, ledger: &Ledger, newcomers: &[&Resident]) -> Option<usize> {
    let cpu = &allocator.cpu;
    let free = cpu.free_of_system(ledger.exclusive_cpus()).len();
    let pinnable = newcomers.iter().filter(|resident| resident.spec.is_pinnable());
    let demands = pinnable.flat_map(|resident| &resident.spec.containers).map(|spec| cpu.demand(spec.cpu));
    let taken: usize = demands.filter(|&count| count <= free).sum();
    cpu.has(CpuOption::FullCores).then(|| free.saturating_sub(taken))
}

//! The CPU manager: which CPUs are reserved, shared and free, and which a container gets.

mod distributed;
mod layout;
mod packed;
mod resize;
mod snug;
mod uneven;

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_topology::{CpuSet, Hints, Machine, Need, NodeSet, PerNode};

use self::layout::Layout;
use self::packed::Style;
pub(crate) use self::resize::Home;
pub(crate) use self::snug::Blemish;
use crate::{
    Class, CpuOption, CpuPolicy, MilliCpu, Placement, Policy, PolicyError, Reservation, TopologyPolicy,
};

/// The pairs of options that the kubelet refuses.
pub(crate) const CLASHES: [(CpuOption, CpuOption); 4] = [
    (CpuOption::FullCores, CpuOption::DistributeAcrossCores),
    (CpuOption::DistributeAcrossNodes, CpuOption::DistributeAcrossCores),
    (CpuOption::AlignByCache, CpuOption::DistributeAcrossCores),
    (CpuOption::AlignByCache, CpuOption::DistributeAcrossNodes),
];

#[derive(Clone, Debug)]
pub(crate) struct CpuManager {
    layout: Arc<Layout>,
    pins: bool,
    fits_best: bool,
    options: BTreeSet<CpuOption>,
    online: CpuSet,
    reserved: CpuSet,
    /// Every thread of each core that has a reserved one.
    reserved_cores: CpuSet,
    /// The isolated CPUs that are neither in the shared pool nor for just any class.
    kept: CpuSet,
    /// The CPUs that are of the class's kind, reserved or not.
    eligible: CpuSet,
    /// What every request must be a multiple of.
    granule: usize,
    /// The nodes that have CPUs.
    nodes: NodeSet,
    node_sizes: PerNode,
}

/// The smallest part of the machine that counts as free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grain {
    Threads,
    Cores,
}

impl CpuManager {
    pub(crate) fn new(machine: &Machine, policy: &Policy) -> Result<Self, PolicyError> {
        let mut manager = Self {
            layout: Arc::new(Layout::new(machine)),
            pins: false,
            fits_best: false,
            options: BTreeSet::new(),
            online: machine.cpus().clone(),
            reserved: CpuSet::new(),
            reserved_cores: CpuSet::new(),
            kept: CpuSet::new(),
            eligible: machine.cpus().clone(),
            granule: 1,
            nodes: machine.nodes_of(machine.cpus()),
            node_sizes: PerNode::of(machine, |node| node.cpus.len() as u64),
        };
        let CpuPolicy::Static { reserved, options } = &policy.cpu else { return Ok(manager) };
        (manager.pins, manager.options) = (true, options.clone());
        manager.check_options(machine, policy.topology)?;
        manager.set_granule();
        manager.set_reserved(manager.reserve(reserved)?);
        Ok(manager)
    }

    /// The manager of a class. The `options` count even if it pins nothing, since one of them shapes the shared pool.
    pub(crate) fn under(
        &self,
        machine: &Machine,
        class: &Class,
        policy: &Policy,
        options: BTreeSet<CpuOption>,
    ) -> Self {
        let mut eligible =
            if class.is_isolated { machine.isolated_cpus().clone() } else { &self.online - &self.kept };
        if let Some(wanted) = class.core_type {
            eligible = &eligible & &machine.cpus_of_type(wanted);
        }
        let (pins, fits_best) = (policy.cpu != CpuPolicy::None, class.placement == Some(Placement::BestFit));
        let mut manager = Self { pins, fits_best, options, eligible, ..self.clone() };
        manager.set_granule();
        // The kubelet counts reserved CPUs too, and so demands a number of nodes that can never be enough.
        let idle = match fits_best {
            true => manager.usable(manager.on_offer(&CpuSet::new()), manager.grain()),
            false => manager.eligible.clone(),
        };
        Self { node_sizes: PerNode::of(machine, |node| node.cpus.overlap(&idle) as u64), ..manager }
    }

    /// Keeps `isolated` from the shared pool. A reservation that `is_counted` moves off them, if enough are left.
    pub(crate) fn keep(&mut self, isolated: &CpuSet, is_counted: bool) {
        if is_counted
            && self.reserved.intersects(isolated)
            && let Some(others) = self.pick(&(&self.online - isolated), self.reserved.len(), Grain::Threads)
        {
            self.set_reserved(others);
        }
        self.kept = isolated - &self.reserved;
    }

    pub(crate) fn kept(&self) -> &CpuSet {
        &self.kept
    }

    pub(crate) fn has(&self, option: CpuOption) -> bool {
        self.options.contains(&option)
    }

    pub(crate) fn reserved(&self) -> &CpuSet {
        &self.reserved
    }

    pub(crate) fn granule(&self) -> usize {
        self.granule
    }

    /// The number of exclusive CPUs that a Guaranteed pod's container with this request is due.
    pub(crate) fn demand(&self, request: MilliCpu) -> usize {
        request.whole().filter(|_| self.pins).map_or(0, usize::from)
    }

    /// The CPUs that can still be given out.
    pub(crate) fn free(&self, held: &CpuSet) -> CpuSet {
        &(&self.online - &self.reserved) - held
    }

    /// Those of them that the class may have.
    pub(crate) fn on_offer(&self, held: &CpuSet) -> CpuSet {
        &(&self.eligible - &self.reserved) - held
    }

    /// The same outside the cores that have a reserved CPU.
    pub(crate) fn free_of_system(&self, held: &CpuSet) -> CpuSet {
        &(&self.eligible - &self.reserved_cores) - held
    }

    /// Those of `cpus` that count at this grain.
    pub(crate) fn usable(&self, cpus: CpuSet, grain: Grain) -> CpuSet {
        if grain == Grain::Cores { self.layout.whole_cores(&cpus) } else { cpus }
    }

    /// The grain that grants must have.
    pub(crate) fn grain(&self) -> Grain {
        if self.has(CpuOption::FullCores) { Grain::Cores } else { Grain::Threads }
    }

    /// The grain at which free CPUs are counted, in an attempt that goes no further than `coarsest` unless it must.
    pub(crate) fn grain_up_to(&self, coarsest: Grain) -> Grain {
        if coarsest == Grain::Cores || self.fits_best { self.grain() } else { Grain::Threads }
    }

    pub(crate) fn is_whole_cores(&self, cpus: &CpuSet) -> bool {
        self.layout.whole_cores(cpus) == *cpus
    }

    /// Whether holding `held` leaves shared containers nowhere to run.
    pub(crate) fn empties_pool(&self, held: &CpuSet) -> bool {
        let held = &(held | &self.kept);
        if self.has(CpuOption::StrictReservation) {
            self.free(held).is_empty()
        } else {
            self.online.is_subset(held)
        }
    }

    /// Where containers without exclusive CPUs run.
    pub(crate) fn shared_pool(&self, held: &CpuSet) -> CpuSet {
        let held = &(held | &self.kept);
        let strict = self.has(CpuOption::StrictReservation).then(|| self.free(held));
        // Only changed settings or hardware can leave nothing, and an empty cpuset would mean "unchanged".
        // Reserved CPUs then come before others that a container holds.
        let mut pools = strict.into_iter().chain([&self.online - held, self.reserved.clone()]);
        pools.find(|pool| !pool.is_empty()).unwrap_or_else(|| self.online.clone())
    }

    /// Whether only whole cores are given out, and none add up to `count`.
    pub(crate) fn is_part_of_core(&self, count: usize) -> bool {
        self.has(CpuOption::FullCores) && !count.is_multiple_of(self.granule())
    }

    /// The fewest nodes that have `count` CPUs on an idle machine.
    pub(crate) fn width(&self, count: usize) -> usize {
        Hints::fewest_nodes(&self.nodes, &[Need { amount: count as u64, supply: self.node_sizes.clone() }])
    }

    /// The node sets that have `count` of `candidates` and all of `reusable`.
    pub(crate) fn hints(
        &self,
        machine: &Machine,
        count: usize,
        candidates: &CpuSet,
        reusable: &CpuSet,
        grain: Grain,
    ) -> Hints {
        let amount = count as u64;
        let width = self.width(count);
        let by_socket = self.has(CpuOption::AlignBySocket) && !self.fits_best;
        let supply = PerNode::of(machine, |node| {
            let free = node.cpus.overlap(candidates);
            // Cores of unequal sizes can have enough threads and still not add up to the count.
            let misses = grain == Grain::Cores
                && free > count
                && uneven::pick(&self.layout, &(&node.cpus & candidates), count).is_none();
            if misses { amount - 1 } else { free as u64 }
        });
        let nodes_per_socket = (self.nodes.len() / machine.sockets().len()).max(1);
        Hints {
            open: self.nodes.clone(),
            required: machine.nodes_of(reusable),
            needs: vec![Need { amount, supply }],
            fixed: Vec::new(),
            width,
            sockets: by_socket.then(|| width.div_ceil(nodes_per_socket)),
        }
    }

    /// Takes `count` of `candidates`: as many as there are on `nodes`, and the rest from anywhere.
    pub(crate) fn take(
        &self,
        machine: &Machine,
        candidates: &CpuSet,
        count: usize,
        nodes: Option<&NodeSet>,
        grain: Grain,
    ) -> Option<CpuSet> {
        let Some(nodes) = nodes else { return self.pick(candidates, count, grain) };
        let near = &self.around(machine, nodes) & candidates;
        let first = self.pick(&near, count.min(near.len()), grain)?;
        Some(&self.pick(&(candidates - &first), count - first.len(), grain)? | &first)
    }

    /// The CPUs that count as aligned with `nodes`.
    pub(crate) fn around(&self, machine: &Machine, nodes: &NodeSet) -> CpuSet {
        let cpus = nodes.iter().filter_map(|node| machine.node(node)).map(|node| &node.cpus).collect();
        if !self.has(CpuOption::AlignBySocket) {
            return cpus;
        }
        machine
            .sockets()
            .iter()
            .map(|socket| &socket.cpus)
            .filter(|socket| socket.intersects(&cpus))
            .collect()
    }

    fn pick(&self, candidates: &CpuSet, count: usize, grain: Grain) -> Option<CpuSet> {
        if count == 0 || count >= candidates.len() {
            return (count <= candidates.len())
                .then(|| if count == 0 { CpuSet::new() } else { candidates.clone() });
        }
        let style = match (self.has(CpuOption::AlignByCache), self.has(CpuOption::DistributeAcrossCores)) {
            (true, _) => Style::Caches,
            (_, true) if self.fits_best => Style::Threads,
            (_, true) => Style::Spread,
            _ => Style::Cores,
        };
        let spread = self
            .has(CpuOption::DistributeAcrossNodes)
            .then(|| distributed::pick(&self.layout, candidates, count, self.granule));
        let cpus = spread.flatten().unwrap_or_else(|| packed::pick(&self.layout, style, candidates, count));
        if grain == Grain::Threads || self.is_whole_cores(&cpus) {
            Some(cpus)
        } else {
            uneven::pick(&self.layout, candidates, count)
        }
    }

    pub(crate) fn check_options(
        &self,
        machine: &Machine,
        topology: TopologyPolicy,
    ) -> Result<(), PolicyError> {
        if let Some(&(a, b)) = CLASHES.iter().find(|&&(a, b)| self.has(a) && self.has(b)) {
            return Err(PolicyError::OptionsClash(a, b));
        }
        let (sockets, nodes) = (machine.sockets().len(), self.nodes.len());
        match self.has(CpuOption::AlignBySocket) {
            true if topology == TopologyPolicy::SingleNode => Err(PolicyError::SocketsUnderSingleNode),
            true if sockets > nodes => Err(PolicyError::MoreSocketsThanNodes { sockets, nodes }),
            _ => Ok(()),
        }
    }

    fn set_granule(&mut self) {
        let cores = self.layout.cores.iter().filter(|core| core.intersects(&self.eligible));
        let divisor = || cores.map(CpuSet::len).fold(0, greatest_common_divisor).max(1);
        self.granule = if self.has(CpuOption::FullCores) { divisor() } else { 1 };
    }

    fn set_reserved(&mut self, reserved: CpuSet) {
        self.reserved_cores = self.layout.cores.iter().filter(|core| core.intersects(&reserved)).collect();
        self.reserved = reserved;
    }

    fn reserve(&self, reservation: &Reservation) -> Result<CpuSet, PolicyError> {
        let reserved = match reservation {
            &Reservation::Count(reserved) => self
                .pick(&self.online, reserved, Grain::Threads)
                .ok_or(PolicyError::TooManyReserved { reserved, online: self.online.len() })?,
            Reservation::List(cpus) if cpus.is_subset(&self.online) => cpus.clone(),
            Reservation::List(cpus) => {
                return Err(PolicyError::ReservedOffline {
                    missing: cpus - &self.online,
                    online: self.online.clone(),
                });
            }
        };
        if reserved.is_empty() {
            Err(PolicyError::NothingReserved)
        } else if reserved == self.online && self.has(CpuOption::StrictReservation) {
            Err(PolicyError::NoSharedPool)
        } else {
            Ok(reserved)
        }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

//! The topology manager: chooses the NUMA nodes for a container, or for a whole pod.

use berth_topology::{Affinity, Hints, NodeSet};

use crate::admission::{Admission, Demand};
use crate::explain::{Problem, Subject};
use crate::memory::Claim;
use crate::{Allocator, Device, Devices, Prediction, Role, TopologyPolicy, device};

/// Where CPUs and memory could come from. A resource that is `None` has no say.
pub(crate) struct Offer {
    pub(crate) cpus: Option<Hints>,
    pub(crate) memory: Option<Hints>,
    memory_kinds: usize,
}

impl Offer {
    /// The lists to merge. Memory comes first, since it can least do without its own nodes, and as in the kubelet
    /// it comes once for each kind.
    pub(crate) fn lists<'a>(&'a self, devices: &[&'a Hints]) -> Vec<&'a Hints> {
        let memory = self.memory.iter().flat_map(|hints| std::iter::repeat_n(hints, self.memory_kinds));
        memory.chain(&self.cpus).chain(devices.iter().copied()).collect()
    }
}

impl Admission<'_> {
    /// With no affinity, or one without nodes, each manager chooses for itself.
    pub(crate) fn align(&self, subject: Subject<'_>, demand: &Demand) -> Result<Option<Affinity>, Problem> {
        if self.allocator.policy.topology == TopologyPolicy::None {
            return Ok(None);
        }
        if let Some(affinity) = self.predicted(subject, demand) {
            return Ok(Some(affinity));
        }
        if let Some(affinity) =
            self.heirs_devices(subject).and_then(|devices| self.merge(subject, demand, devices).ok())
        {
            return Ok(Some(affinity));
        }
        let devices = self.devices(subject);
        self.merge(subject, demand, &devices).map(Some).map_err(|problem| {
            if devices.is_empty() {
                return problem;
            }
            let idle = self.alone();
            let is_for_good = idle.merge(subject, demand, &devices).is_err()
                && idle.merge(subject, demand, &Devices::new()).is_ok();
            if is_for_good { Problem::DevicesApart } else { problem }
        })
    }

    /// The devices that the subject holds.
    pub(crate) fn devices(&self, subject: Subject<'_>) -> Devices {
        let containers = self.request.devices.into_iter().flatten();
        let mut all = Devices::new();
        let is_part =
            |name| subject == Subject::Container(name) || (subject == Subject::Pod && self.is_peer(name));
        for (_, devices) in containers.filter(|(name, _)| is_part(name)) {
            for (resource, devices) in devices {
                all.entry(resource.clone()).or_default().extend_from_slice(devices);
            }
        }
        all
    }

    pub(crate) fn offer(&self, subject: Subject<'_>, demand: &Demand, follows_devices: bool) -> Offer {
        let Allocator { machine, cpu, memory, .. } = self.allocator;
        let mut cpus = (demand.cpus > 0).then(|| {
            let candidates = self.candidates(&self.own_cpus(subject));
            cpu.hints(machine, demand.cpus, &candidates, &self.tying_cpus(subject), self.grain)
        });
        // An init container was placed without its devices being known, and must not tie the next to its nodes.
        if let Some(cpus) = cpus.as_mut().filter(|_| follows_devices && subject != Subject::Pod) {
            cpus.required = NodeSet::new();
        }
        let reusable = |nodes: &NodeSet, kind| self.own_bytes(subject, nodes, kind);
        let claim = Claim { amounts: &demand.memory, usage: &self.usage, reusable: &reusable };
        // As in the kubelet, memory that fits nowhere has no say here, and fails when it is placed.
        let memory =
            (!demand.memory.is_empty()).then(|| memory.hints(&claim)).filter(|hints| !hints.is_empty());
        Offer { cpus, memory, memory_kinds: demand.memory.len() }
    }

    /// A device on each of the predicted nodes, which is how those enter a merge.
    pub(crate) fn stand_ins(&self, subject: Subject<'_>) -> Vec<Device> {
        let on = |node| Device { id: "".into(), nodes: [node].into_iter().collect() };
        self.predicted_nodes(subject).iter().map(on).collect()
    }

    pub(crate) fn predicted_nodes(&self, subject: Subject<'_>) -> NodeSet {
        let nodes = match subject {
            _ if self.prediction.is_empty() => NodeSet::new(),
            Subject::Container(name) => self.prediction.nodes(Some(name)),
            Subject::Pod if self.allocators.iter().count() == 1 => self.prediction.nodes(None),
            Subject::Pod => {
                let peers = self.request.containers.iter().filter(|container| self.is_peer(&container.name));
                peers.fold(NodeSet::new(), |all, peer| &all | &self.prediction.nodes(Some(&peer.name)))
            }
        };
        &nodes & self.allocator.merger.nodes()
    }

    /// The predicted nodes, if they are among the preferred.
    fn predicted(&self, subject: Subject<'_>, demand: &Demand) -> Option<Affinity> {
        let stand_ins = Some(self.stand_ins(subject)).filter(|stand_ins| !stand_ins.is_empty())?;
        let mut devices = self.heirs_devices(subject).cloned().unwrap_or_else(|| self.devices(subject));
        devices.insert(Prediction::ANNOTATION.into(), stand_ins);
        self.merge(subject, demand, &devices).ok().filter(|affinity| affinity.preferred)
    }

    fn merge(&self, subject: Subject<'_>, demand: &Demand, devices: &Devices) -> Result<Affinity, Problem> {
        let Allocator { policy, merger, .. } = self.allocator;
        let devices: Vec<Hints> =
            devices.values().filter_map(|held| device::hints(merger.nodes(), held.iter(), 0, &[])).collect();
        let offer = self.offer(subject, demand, !devices.is_empty());
        let devices: Vec<&Hints> = devices.iter().collect();
        let lists = offer.lists(&devices);
        let max_width = if policy.topology == TopologyPolicy::SingleNode { 1 } else { usize::MAX };

        if let Some(nodes) = merger.preferred(&lists, max_width) {
            let is_unbound = max_width == 1 && nodes == *merger.nodes();
            return Ok(Affinity { nodes: if is_unbound { NodeSet::new() } else { nodes }, preferred: true });
        }
        if let Some((nodes, preferred)) =
            self.without_memory(&offer, &devices).min_by_key(|&(_, has_room)| !has_room)
            && (preferred || policy.topology == TopologyPolicy::BestEffort)
        {
            return Ok(Affinity { nodes, preferred });
        }
        if policy.topology != TopologyPolicy::BestEffort {
            let width = |hints: &Option<Hints>| hints.as_ref().map(|hints| hints.width);
            return Err(Problem::Unaligned {
                cpu_width: width(&offer.cpus),
                memory_width: width(&offer.memory),
            });
        }
        // The kubelet's fallback can lie anywhere, because it picks devices afterwards. These are picked already.
        let around_devices = (!devices.is_empty()).then(|| merger.narrow_common(&lists)).flatten();
        Ok(Affinity { nodes: around_devices.unwrap_or_else(|| merger.fallback(&lists)), preferred: false })
    }

    /// The nodes that have the CPUs and no memory at all, each with whether the nearest node that has memory has
    /// room. The two are as aligned as such a machine allows.
    fn without_memory(&self, offer: &Offer, devices: &[&Hints]) -> impl Iterator<Item = (NodeSet, bool)> {
        let Allocator { machine, memory, merger, .. } = self.allocator;
        merger.nodes().iter().filter(|&node| !memory.nodes().contains(node)).filter_map(move |node| {
            let (cpus, memory_hints, nodes) =
                (offer.cpus.as_ref()?, offer.memory.as_ref()?, [node].into_iter().collect());
            let has_room = memory_hints.accepts(&memory.with_memory(machine, &nodes));
            devices.iter().chain([&cpus]).all(|hints| hints.accepts(&nodes)).then_some((nodes, has_room))
        })
    }

    /// For an init container, whose own devices the kubelet does not list: those of the first later container that
    /// has some. They are likely the same, and it can then pass its CPUs and memory on.
    pub(crate) fn heirs_devices(&self, subject: Subject<'_>) -> Option<&Devices> {
        let (listed, mut containers) = (self.request.devices?, self.request.containers.iter());
        let init = containers.find(|container| {
            subject == Subject::Container(&container.name) && container.role == Role::Init
        })?;
        // Those of its claims are known.
        listed.get(&init.name).is_none_or(Devices::is_empty).then_some(())?;
        containers.find_map(|later| listed.get(&later.name).filter(|devices| !devices.is_empty()))
    }
}

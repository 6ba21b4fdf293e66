//! `berth plan --cluster`: each pod in turn is tried on every node, and taken to go to the best. Scripts depend on the JSON
//! form.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::{ClusterPod, Script, Step};
use berth_managers::{ContainerName, Manifest, PodMetadata, PodName, PodSpec, Reason, ResourceName};
use berth_scheduler::{NodeMode, Obstacle, Outcome, Room};
use berth_topology::NodeSet;
use itertools::Itertools;
use serde::Serialize;

use crate::commands::cluster::Snapshot;
use crate::draw::Page;
use crate::escape;

/// How many nodes a line names, and for how many the text gives the whole refusal.
const MAX_NAMED: usize = 10;
const MAX_EXPLAINED: usize = 3;

#[derive(Serialize)]
pub(super) struct ClusterPlan<'a> {
    pods: Vec<Pod<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pod<'a> {
    #[serde(flatten)]
    name: &'a PodName,
    best: Option<Best>,
    fits_on: Vec<String>,
    refused_by: Vec<Refused>,
    /// berth does not enforce there, or has not said.
    not_judged: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Best {
    node: String,
    /// Of each container that is pinned.
    numa_nodes: BTreeMap<ContainerName, NodeSet>,
}

#[derive(Serialize)]
struct Refused {
    node: String,
    reason: &'static str,
    message: String,
}

impl<'a> ClusterPlan<'a> {
    pub(super) fn new(mut snapshot: Snapshot, script: &'a Script) -> Self {
        let rooms = snapshot.names.iter().filter_map(|name| snapshot.node(name).room);
        let served: BTreeSet<ResourceName> =
            rooms.flat_map(Room::devices).map(|lot| lot.resource.clone()).collect();
        let (mut pods, mut places) = (Vec::new(), BTreeMap::new());
        for (step, metadata) in script.steps_with_metadata() {
            match step {
                Step::Arrive(spec) => {
                    let pod = Pod::place(&mut snapshot, spec, metadata, &served);
                    places.extend(pod.best.as_ref().map(|best| (&spec.uid, best.node.clone())));
                    pods.push(pod);
                }
                Step::Leave(uid) => {
                    if let Some(node) = places.remove(uid) {
                        snapshot.cluster.conclude(uid, &node, Outcome::Refused, snapshot.taken_at);
                    }
                }
            }
        }
        Self { pods }
    }

    pub(super) fn render(&self) -> String {
        let placed = self.pods.iter().filter(|pod| pod.best.is_some()).count();
        let total = format!("Pods: {placed} with a node, {} without\n", self.pods.len() - placed);
        self.pods.iter().map(Pod::render).chain([total]).join("\n")
    }
}

impl<'a> Pod<'a> {
    /// A resource that no node has is taken to come from elsewhere than a device plugin.
    fn place(
        snapshot: &mut Snapshot,
        spec: &'a PodSpec,
        metadata: &PodMetadata,
        served: &BTreeSet<ResourceName>,
    ) -> Self {
        let (now, mut arriving) = (snapshot.taken_at, ClusterPod::new(Manifest::new(spec.clone())));
        arriving.manifest.metadata = metadata.clone();
        let mut pod = Self {
            name: &spec.name,
            best: None,
            fits_on: Vec::new(),
            refused_by: Vec::new(),
            not_judged: Vec::new(),
        };
        let mut possible = Vec::new();
        for name in &snapshot.names {
            let node = snapshot.node(name);
            match node
                .room
                .filter(|_| node.mode == NodeMode::Enforcing)
                .map(|room| refusal(room, spec, metadata, served))
            {
                None => pod.not_judged.push(name.clone()),
                Some(Some((reason, message))) => {
                    pod.refused_by.push(Refused { node: name.clone(), reason: reason.name(), message })
                }
                Some(None) => possible.push(name.as_str()),
            }
        }
        let filtered = snapshot.cluster.filter(arriving.clone(), &possible, now);
        let refused = |(node, why): (&str, Obstacle)| Refused {
            node: node.into(),
            reason: "Nominated",
            message: why.message().into(),
        };
        pod.refused_by.extend(filtered.refused.into_iter().map(refused));
        pod.fits_on = filtered.passed.iter().map(|&name| name.into()).collect();

        let scores = snapshot.cluster.prioritize(arriving, &filtered.passed, now);
        let best = scores.into_iter().rev().max_by_key(|&(_, score)| score).map(|(name, _)| name);
        if let Some(name) = best.or(filtered.passed.first().copied()) {
            let room = snapshot.node(name).room;
            let grants = room.and_then(|room| room.admit(spec, metadata).ok()).unwrap_or_default().grants;
            let numa_nodes = grants
                .iter()
                .filter_map(|grant| Some((grant.container.clone(), grant.nodes(room?.allocator().machine()))))
                .collect();
            pod.best = snapshot
                .cluster
                .reserve(&spec.uid, name, now)
                .ok()
                .map(|_| Best { node: name.into(), numa_nodes });
        }
        pod
    }

    fn render(&self) -> String {
        let mut page = Page::default();
        match &self.best {
            Some(Best { node, numa_nodes }) => {
                let places =
                    numa_nodes.iter().map(|(container, nodes)| format!("{container} on NUMA {nodes}"));
                let places = places.chain(numa_nodes.is_empty().then(|| "not pinned".into())).join(", ");
                page.prose(
                    &format!("   {}", self.name),
                    &format!(" best on {}: {places}", escape::text(node)),
                );
                page.prose("     Fits on", &names(self.fits_on.iter()));
            }
            None => page.line(&format!(
                "!  {}  FITS ON NO NODE{}",
                self.name,
                if self.not_judged.is_empty() { "" } else { " THAT BERTH ENFORCES ON" }
            )),
        }
        for (reason, nodes) in
            self.refused_by.iter().into_group_map_by(|it| it.reason).into_iter().sorted_by_key(|it| it.0)
        {
            page.prose("     Not on", &format!("{}: {reason}", names(nodes.iter().map(|it| &it.node))));
            for Refused { node, message, .. } in nodes.into_iter().take(MAX_EXPLAINED) {
                page.prose("      ", &escape::text(&format!("{node}: {message}")));
            }
        }
        if !self.not_judged.is_empty() {
            page.prose("     Not judged on", &names(self.not_judged.iter()));
        }
        page.finish()
    }
}

fn refusal(
    room: &Room,
    pod: &PodSpec,
    metadata: &PodMetadata,
    served: &BTreeSet<ResourceName>,
) -> Option<(Reason, String)> {
    let mut asked = pod.containers.iter().flat_map(|container| container.devices.keys());
    match asked.find(|&it| served.contains(it) && room.devices().iter().all(|lot| lot.resource != *it)) {
        Some(lacking) => Some((Reason::UnexpectedAdmission, format!("it has no {lacking}"))),
        None => room.admit(pod, metadata).err().map(|refusal| (refusal.reason, refusal.message)),
    }
}

fn names<'n>(nodes: impl ExactSizeIterator<Item = &'n String>) -> String {
    let more =
        nodes.len().checked_sub(MAX_NAMED).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    escape::text(&nodes.take(MAX_NAMED).join(", ")) + &more.unwrap_or_default()
}

//! The tokens that steer the kubelet, on two sockets that have 7 and 8 CPUs to give.

use std::collections::BTreeSet;

use berth_engine::{KubeletPolicies, Output};
use berth_managers::{CpuOption, CpuPolicy, Device, DeviceListing, PodEvent, PodSpec, Token, TopologyPolicy};
use berth_topology::NodeId;

use crate::devices::{gpu_pod, listing, node};
use crate::node::Node;
use crate::pods::pod;

/// A node whose kubelet picks tokens.
struct Steered {
    node: Node,
    offered: Vec<Token>,
    listing: DeviceListing,
}

impl Steered {
    fn new() -> Self {
        let mut node = node(TopologyPolicy::SingleNode);
        (node.steers, node.host.devices) = (true, Some(Ok(DeviceListing::new())));
        node.restart(Some(&[]));
        Self { node, offered: Vec::new(), listing: DeviceListing::new() }
    }

    /// The tokens of a NUMA node that the kubelet would count as free. None that is held may be withdrawn.
    fn free_on(&mut self, node: u16) -> Vec<Token> {
        let mut latest = self
            .node
            .outputs
            .drain(..)
            .filter_map(|output| if let Output::Tokens(all) = output { Some(all) } else { None });
        self.offered = latest.next_back().unwrap_or(self.offered.clone());
        let devices = self
            .listing
            .values()
            .flat_map(|pod| pod.values())
            .filter_map(|held| held.get(&Token::RESOURCE.into()));
        let held: BTreeSet<_> = devices.flatten().map(|device| device.id.clone()).collect();
        let healthy = self.offered.iter().filter(|token| !token.is_withdrawn);
        assert!(held.is_subset(&healthy.clone().map(Token::id).collect()), "a held token is withdrawn");
        healthy.filter(|token| token.node == NodeId(node) && !held.contains(&token.id())).cloned().collect()
    }

    fn free(&mut self) -> [usize; 2] {
        [0, 1].map(|node| self.free_on(node).len())
    }

    /// The kubelet gives the pod tokens of one NUMA node, and a GPU.
    fn pick(&mut self, pod: &PodSpec, node: u16, gpu: &str) {
        let count = pod.containers[0].devices[&Token::RESOURCE.into()];
        let as_device = |token: &Token| Device { id: token.id(), nodes: [token.node].into_iter().collect() };
        let tokens = self.free_on(node)[..count].iter().map(as_device).collect();
        let mut own = listing(&[(pod, &[gpu])]);
        own.values_mut()
            .flat_map(|pod| pod.values_mut())
            .next()
            .unwrap()
            .insert(Token::RESOURCE.into(), tokens);
        self.listing.append(&mut own);
        self.node.host.devices = Some(Ok(self.listing.clone()));
    }

    fn run(&mut self, pod: &PodSpec, node: u16, gpu: &str) {
        self.node.show(pod);
        self.pick(pod, node, gpu);
        self.node.start(pod, "app").unwrap();
    }
}

fn steered(name: &str, cpus: u64) -> PodSpec {
    let mut pod = gpu_pod(name, cpus);
    pod.containers[0].devices.insert(Token::RESOURCE.into(), cpus.try_into().unwrap());
    pod
}

#[test]
fn there_is_a_token_for_each_cpu_and_those_of_taken_ones_are_withdrawn() {
    let (mut it, plain) = (Steered::new(), pod("plain", &[("app", 6000)]));
    assert_eq!((it.free(), it.offered.len()), ([7, 8], 16));
    it.node.show(&plain);
    assert_eq!(it.free(), [1, 8], "the kubelet may admit the next pod before this one has a container");
    it.node.start(&plain, "app").unwrap();
    assert_eq!(it.free(), [1, 8]);
    it.node.watch(PodEvent::Deleted(plain.uid));
    assert_eq!(it.free(), [7, 8], "its successor does not wait for the sweep");
}

#[test]
fn a_steered_pod_counts_once_at_every_step() {
    let (mut it, train) = (Steered::new(), steered("train", 4));
    it.node.show(&train);
    assert_eq!(it.free(), [7, 8], "the kubelet has yet to pick");
    it.pick(&train, 1, "1a");
    assert_eq!(it.free(), [7, 4], "berth has yet to hear");
    it.node.sweep();
    assert_eq!(it.free(), [7, 4]);
    it.node.start(&train, "app").unwrap();
    assert_eq!((it.free(), it.node.cpus(&train, "app").as_str()), ([7, 4], "4-5,12-13"));
    it.node.resize(&train, "app", 6000, true).unwrap();
    assert_eq!(it.free(), [7, 2]);
    it.listing.clear();
    it.node.delete(&train);
    assert_eq!(it.free(), [7, 8]);
}

#[test]
fn a_pod_behind_one_that_awaits_its_tokens_withdraws_none() {
    let (mut it, train) = (Steered::new(), steered("train", 6));
    it.node.show(&train);
    it.node.show(&pod("plain", &[("app", 6000)]));
    assert_eq!(it.free(), [7, 8]);
    it.pick(&train, 0, "0a");
    it.node.sweep();
    assert_eq!(it.free(), [1, 2]);
}

#[test]
fn an_earlier_pod_without_devices_is_counted_where_it_will_yield_to() {
    let (mut it, train, plain) = (Steered::new(), steered("train", 6), pod("plain", &[("app", 6000)]));
    // The kubelet admits both before berth has heard of either.
    it.pick(&train, 0, "0a");
    it.node.list(&[&plain, &train]);
    assert_eq!(it.free(), [1, 2]);
}

#[test]
fn a_pod_that_has_not_started_keeps_its_tokens_when_berth_and_the_kubelet_restart() {
    let (mut it, train, plain) = (Steered::new(), steered("train", 7), pod("plain", &[("app", 2000)]));
    it.node.show(&train);
    it.pick(&train, 0, "0a");
    it.node.host.devices = Some(Ok(DeviceListing::new()));
    it.node.restart(Some(&[&plain, &train]));
    assert_eq!(it.free(), [1, 8]);
}

#[test]
fn cpus_follow_devices_and_not_tokens_and_the_count_stays_right() {
    let (mut it, train) = (Steered::new(), steered("train", 4));
    it.run(&train, 0, "1a");
    assert_eq!((it.free(), it.node.cpus(&train, "app").as_str()), ([7, 4], "4-5,12-13"));
}

#[test]
fn no_held_token_is_withdrawn_while_berth_and_the_kubelet_restart() {
    let (mut it, train, plain) = (Steered::new(), steered("train", 8), pod("plain", &[("app", 2000)]));
    it.run(&train, 1, "1a");
    it.node.run(&plain).unwrap();
    // A starting kubelet lists no pod.
    it.node.host.devices = Some(Ok(DeviceListing::new()));
    it.node.run(&pod("static-etcd", &[("app", 500)])).unwrap();
    assert_eq!(it.free(), [5, 0]);

    it.node.restart(None);
    assert!(
        it.node.outputs.iter().all(|output| !matches!(output, Output::Tokens(_))),
        "the pods are not known"
    );
    it.node.list(&[&train, &plain]);
    assert_eq!(it.free(), [8, 0], "in doubt none is withdrawn");
    it.node.host.devices = Some(Ok(it.listing.clone()));
    it.node.sweep();
    assert_eq!(it.free(), [5, 0]);
}

#[test]
fn only_whole_cores_count_where_only_those_are_given() {
    let mut it = Steered::new();
    let CpuPolicy::Static { options, .. } = &mut it.node.policy.cpu else { unreachable!() };
    options.insert(CpuOption::FullCores);
    it.node.reconfigure();
    assert_eq!(it.free(), [6, 8]);
}

#[test]
fn an_observer_withdraws_none_and_without_steering_there_are_none() {
    let mut it = Steered::new();
    it.node.set_policies(KubeletPolicies::Static);
    assert_eq!(it.free(), [8, 8]);
    it.node.steers = false;
    it.node.restart(Some(&[]));
    assert!(it.node.outputs.iter().all(|output| !matches!(output, Output::Tokens(_))));
}

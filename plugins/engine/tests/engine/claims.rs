//! Pods with DRA devices, on two sockets that have the CPUs 0-3,8-11 and 4-7,12-15.

use berth_engine::{ClaimAlignment, ClaimLookup, Denied, Event, Inventory, Output};
use berth_managers::{
    ClaimError, ClaimedDevice, Devices, Manifest, PodClaim, PodEvent, PodSpec, TopologyPolicy,
};
use berth_topology::NodeId;

use crate::devices::{advise, gpu_pod, listing};
use crate::node::Node;
use crate::pods::pod;

fn node(alignment: ClaimAlignment) -> Node {
    let mut node = crate::devices::node(TopologyPolicy::SingleNode);
    node.set_claim_alignment(alignment);
    node
}

fn device(candidates: &[u16], containers: &[&str]) -> ClaimedDevice {
    let mut device = ClaimedDevice::default();
    (device.driver, device.pool, device.name) = ("dra.net".into(), "pool".into(), "nic".into());
    device.candidates = Some(candidates.iter().copied().map(NodeId).collect());
    device.containers = containers.iter().map(|&name| name.into()).collect();
    device
}

fn claiming(pod: &PodSpec) -> Manifest {
    let mut manifest = Manifest::new(pod.clone());
    manifest.claims = vec![PodClaim::new("claim".into())];
    manifest
}

/// Shows a pod whose claim reads as `lookup`.
fn show(node: &mut Node, pod: &PodSpec, lookup: ClaimLookup) {
    node.host.claims.insert(pod.uid.clone(), lookup);
    node.watch(PodEvent::Changed(claiming(pod)));
}

fn small(name: &str) -> PodSpec {
    pod(name, &[("app", 2000)])
}

#[test]
fn each_container_follows_its_own_devices_and_all_follow_those_of_the_pod() {
    let three = pod("three", &[("init", 2000), ("app", 2000), ("other", 2000)]);
    for (users, expected) in [
        (&["app"][..], ["4,12", "4,12", "1,9"]),
        (&["other"], ["4,12", "4,12", "5,13"]),
        (&[], ["4,12", "4,12", "5,13"]),
    ] {
        let mut node = node(ClaimAlignment::Required);
        show(&mut node, &three, Ok(vec![device(&[1], users)]));
        let start = |name| {
            node.start(&three, name).unwrap();
            let cpus = node.cpus(&three, name);
            node.stop(&three, name);
            cpus
        };
        assert_eq!(["init", "app", "other"].map(start), expected, "{users:?}");
        assert_eq!((node.host.claim_lookups, node.host.device_lookups), (1, 0));
    }
}

#[test]
fn an_init_container_follows_its_own_claim_and_not_its_heirs() {
    let (mut node, two) = (node(ClaimAlignment::Required), pod("two", &[("init", 2000), ("app", 2000)]));
    show(&mut node, &two, Ok(vec![device(&[1], &["init"]), device(&[0], &["app"])]));
    node.start(&two, "init").unwrap();
    assert_eq!(node.cpus(&two, "init"), "4,12");
}

#[test]
fn the_first_candidate_with_cpus_counts_and_unknown_stays_unknown() {
    for (candidates, cpus, is_told) in
        [(&[1, 0][..], "4,12", false), (&[250, 1], "4,12", false), (&[250], "1,9", true)]
    {
        let (mut node, train) = (node(ClaimAlignment::Required), small("train"));
        show(&mut node, &train, Ok(vec![device(candidates, &[])]));
        node.start(&train, "app").unwrap();
        assert_eq!(node.cpus(&train, "app"), cpus);
        assert_eq!(node.notices().contains("the locality of dra.net pool/nic is unknown"), is_told);
    }
}

#[test]
fn a_pod_waits_for_room_beside_its_claim_only_where_that_is_required() {
    for alignment in [ClaimAlignment::Preferred, ClaimAlignment::Required] {
        let (mut node, train) = (node(alignment), small("train"));
        node.run(&pod("big", &[("app", 8000)])).unwrap();
        show(&mut node, &train, Ok(vec![device(&[1], &[])]));
        assert_eq!(node.start(&train, "app").is_ok(), alignment == ClaimAlignment::Preferred);
        assert_eq!(
            node.notices().contains("away from dra.net pool/nic on 1"),
            alignment == ClaimAlignment::Preferred
        );
    }
}

#[test]
fn only_a_passing_failure_holds_a_pod_back_and_it_is_tried_again_ever_more_rarely() {
    let (failed, lasting) =
        (ClaimError::Failed("timeout".into()), ClaimError::Unavailable("no right".into()));
    for (alignment, error) in [(ClaimAlignment::Preferred, &failed), (ClaimAlignment::Required, &lasting)] {
        let mut node = node(alignment);
        for name in ["first", "second"] {
            show(&mut node, &small(name), Err(error.clone()));
            node.start(&small(name), "app").unwrap();
        }
        let warnings = node.outputs.iter().filter(|output| matches!(output, Output::Warning(_))).count();
        assert_eq!(warnings, usize::from(*error == lasting));
        assert!(node.notices().contains(&format!("cannot learn which devices the pod has: {error}")));
    }

    let (mut node, train) = (node(ClaimAlignment::Required), small("train"));
    show(&mut node, &train, Err(failed));
    assert!(matches!(node.start(&train, "app"), Err(Denied::DevicesUnknown(_))));
    node.wait(3600);
    assert!((10..25).contains(&node.host.claim_lookups), "{}", node.host.claim_lookups);
    node.host.claims.insert(train.uid.clone(), Ok(vec![device(&[1], &[])]));
    node.start(&train, "app").unwrap();
    assert_eq!(node.cpus(&train, "app"), "4,12");
}

#[test]
fn a_container_that_started_without_berth_is_moved_only_once_its_claims_are_read() {
    let (mut node, train) = (node(ClaimAlignment::Preferred), small("train"));
    node.start_unseen(&train, "app", None);
    node.restart(None);
    node.watch(PodEvent::Listed(vec![claiming(&train)]));
    assert_eq!(node.held(), "");
    node.send(Event::Claims(train.uid.clone(), Ok(vec![device(&[1], &[])])));
    assert_eq!(node.cpus(&train, "app"), "4,12");
}

#[test]
fn a_claim_reserves_room_and_draws_berths_own_devices() {
    let (mut node, train, plain) = (node(ClaimAlignment::Preferred), gpu_pod("train", 6), small("plain"));
    show(&mut node, &train, Ok(vec![device(&[1], &[])]));
    let inventory = Inventory { allocatable: Devices::new(), listing: listing(&[(&train, &[])]) };
    assert_eq!(advise(&mut node, &["0a", "1a"], Some(inventory)), "1a");
    node.delete(&train);

    let slow = pod("slow", &[("app", 6000)]);
    show(&mut node, &slow, Ok(vec![device(&[0], &[])]));
    node.host.devices = Some(Ok(listing(&[(&slow, &[])])));
    node.run(&plain).unwrap();
    assert_eq!(node.cpus(&plain, "app"), "4,12");
}

#[test]
fn claims_are_not_read_if_that_is_turned_off() {
    let (mut node, train) = (node(ClaimAlignment::None), small("train"));
    show(&mut node, &train, Ok(vec![device(&[1], &[])]));
    node.start(&train, "app").unwrap();
    assert_eq!((node.cpus(&train, "app").as_str(), node.host.claim_lookups), ("1,9", 0));
}

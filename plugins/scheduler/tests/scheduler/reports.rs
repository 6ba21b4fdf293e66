//! What a report carries: devices and hugepages, its format, and what is made from it.

use berth_managers::{Charge, DeviceLot, MemoryKind, PodName, Report, TopologyPolicy};
use berth_scheduler::{NodeMode, Outcome, Room, encode, fingerprint, resource_topology};
use berth_topology::NodeId;
use serde_json::{Value, json};

use crate::world::{World, on, pod, report, with};

const GIB_PAGES: MemoryKind = MemoryKind::Hugepages(1 << 30);

/// `small` leaves one CPU on NUMA node 0. Each node has a GPU.
fn with_gpus() -> Report {
    let mut report = report(&[&pod("small", 6)]);
    report.devices =
        ["0", "1"].map(|node| DeviceLot::new("a.io/gpu".into(), node.parse().unwrap(), None, 1)).into();
    report.other_hugepages = vec![Charge { node: NodeId(1), kind: GIB_PAGES, bytes: 1 << 30 }];
    report
}

#[test]
fn a_pod_needs_its_cpus_beside_a_free_device_and_takes_that_too() {
    let asking = |name, resource: &str| {
        with(&pod(name, 2), |pod| _ = pod.manifest.spec.containers[0].devices.insert(resource.into(), 1))
    };
    let (mut world, first) = (World::running(&[]), asking("first", "a.io/gpu"));
    world.publish("a", &with_gpus());
    assert_eq!(world.bind(&first, "a", Some(Outcome::Bound)), "main=1");
    assert!(!world.passes(&asking("second", "a.io/gpu"), "a"));
    assert!(world.passes(&asking("other", "a.io/of-no-plugin"), "a"));
    world.delete(on("a", &first));
    assert!(world.passes(&asking("second", "a.io/gpu"), "a"));
}

#[test]
fn hugepages_that_others_have_mapped_are_not_free() {
    let mut world = World::running(&[]);
    world.publish("a", &with_gpus());
    let asking = |pages: u64| {
        with(&pod("dpdk", 2), |pod| _ = pod.manifest.spec.containers[0].memory.insert(GIB_PAGES, pages << 30))
    };
    assert_eq!([1, 2].map(|pages| world.passes(&asking(pages), "a")), [true, false]);
}

#[test]
fn the_format_of_version_v1alpha1_stays() {
    assert_eq!(
        encode(&with_gpus()),
        serde_json::from_str::<Value>(include_str!("../data/report-v1alpha1.json")).unwrap()
    );
}

#[test]
fn a_report_that_cannot_be_used_is_told_once_and_its_node_passes() {
    for (pointer, value, phrase) in [
        ("/policy/topology", json!("newer"), "does not know the policy `newer`"),
        ("/policy", json!({"placement": "best-fit"}), "unknown field `placement`"),
        ("/policy/reservedCpus", json!("99"), "not online"),
        ("/pods/0/containers/0/cpus", json!("0-65535"), "above 8191"),
        ("/pods/0/containers/0/memory/0/node", json!(60000), "above 8191"),
        (
            "/machine/numaNodes/0/hugepages",
            (1..=16).map(|size| (size.to_string(), json!(0))).collect(),
            "kinds of memory",
        ),
        ("/machine/cores", json!({}), "there are no CPUs"),
        (
            "/machine/numaNodes",
            vec![encode(&with_gpus())["machine"]["numaNodes"][0].clone(); 65].into(),
            "over 64 NUMA nodes",
        ),
        ("", Value::Null, "invalid type"),
    ] {
        let (mut world, mut spec) = (World::running(&[]), encode(&with_gpus()));
        *spec.pointer_mut(pointer).unwrap() = value;
        let complaint = world.publish_json("a", &spec).unwrap();
        assert!(complaint.contains(phrase) && complaint.contains("node a"), "{complaint}");
        assert_eq!(world.publish_json("a", &spec), None);
        assert!(world.has_room_for(99) && world.cluster.node("a", world.now).mode == NodeMode::Unreadable);
    }
}

#[test]
fn the_largest_pod_follows_the_policy() {
    for (topology, cpus, gib) in [(TopologyPolicy::SingleNode, 8, 6), (TopologyPolicy::Restricted, 15, 12)] {
        let mut report = report(&[]);
        report.policy.topology = topology;
        let largest = Room::new(report).unwrap().largest_pod().unwrap();
        assert_eq!((largest.cpus, largest.memory), (cpus, Some(gib << 30)));
    }
    assert_eq!(Room::new(report(&[&pod("a", 7), &pod("b", 8)])).unwrap().largest_pod(), None);
}

#[test]
fn fingerprints_are_those_of_the_podfingerprint_library() {
    let pods = [("ns3", "n2"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1"), ("ns1", "n1")];
    let pods = pods.map(|(namespace, name)| PodName { namespace: namespace.into(), name: name.into() });
    let expected = ["pfp0v001b92008c14168b3a6", "pfp0v001bb89419dce9a8948", "pfp0v001ef46db3751d8e999"];
    assert_eq!([0, 4, 5].map(|first| fingerprint(&pods[first..])), expected);
}

#[test]
fn a_zone_has_every_resource_and_an_observer_exports_no_policy() {
    let mut report = with_gpus();
    report.devices[0].holder = Some("small".into());
    let object = resource_topology(&report, "print").unwrap();
    let amounts = |zone: usize| -> Vec<String> {
        let text = |it: &Value| {
            ["name", "capacity", "allocatable", "available"].map(|key| it[key].as_str().unwrap()).join(" ")
        };
        object["zones"][zone]["resources"].as_array().unwrap().iter().map(text).collect()
    };
    let pages = "hugepages-1Gi 2147483648 2147483648";
    assert_eq!(
        amounts(0),
        [
            "cpu 8 7 1",
            "memory 8589934592 6442450944 5368709120",
            &format!("{pages} 2147483648"),
            "a.io/gpu 1 1 0"
        ]
    );
    assert_eq!(amounts(1)[2], format!("{pages} 1073741824"));
    assert_eq!(
        (&object["zones"][1]["name"], &object["attributes"][0]["value"]),
        (&json!("node-1"), &json!("single-numa-node"))
    );
    report.is_enforcing = false;
    assert_eq!(resource_topology(&report, "print").unwrap()["attributes"][0]["value"], "none");
}

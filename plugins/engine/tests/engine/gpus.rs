//! What GPU jobs need besides alignment: their GPUs' memory nodes, and to be spared updates.

use berth_engine::Nesting;
use berth_managers::{MemoryKind, MemoryPolicy, Policy, TopologyPolicy};
use berth_topology::{Machine, NodeId, NodeSet, NumaNode, Parts};

use crate::node::Node;
use crate::pods::{burstable, machine, pod};

/// Two sockets, and nodes of GPU memory with these ids and GiB.
fn with_gpu_memory(gpus: &[(u16, u64)]) -> Node {
    let plain = machine(2, 2);
    let gpu = |&(id, gib): &(u16, u64)| NumaNode {
        id: NodeId(id),
        cpus: Default::default(),
        memory: gib << 30,
        hugepages: Default::default(),
        gpu_memory: true,
    };
    let nodes = plain.nodes().iter().cloned().chain(gpus.iter().map(gpu)).collect();
    let parts =
        Parts { sockets: plain.sockets().into(), nodes, cores: plain.cores().into(), ..Parts::default() };
    let memory = MemoryPolicy::Static { reserved: [((NodeId(0), MemoryKind::Ordinary), 1 << 30)].into() };
    Node::with(
        Machine::new(parts).unwrap(),
        Policy { memory, topology: TopologyPolicy::SingleNode, ..Policy::default() },
    )
}

#[test]
fn gpu_memory_is_in_the_written_cpuset_and_in_no_grant() {
    // As on POWER9, and as on Grace, where the nodes for MIG instances are empty until they are used.
    let power9: Vec<(u16, u64)> = (250..=255).map(|id| (id, 15)).collect();
    for (gpus, written) in [(&power9[..], "0,250-255"), (&[(2, 96), (3, 0), (10, 96)], "0,2,10")] {
        let (mut node, train, web) =
            (with_gpu_memory(gpus), pod("train", &[("app", 2000), ("log", 500)]), burstable("web"));
        node.run(&train).unwrap();
        node.run(&web).unwrap();
        let check = |node: &Node| {
            assert_eq!(
                [node.mems(&train, "app"), node.mems(&train, "log"), node.mems(&web, "app")],
                [written, written, "any"]
            );
            let cgroup = &node.host.cgroups[node.container(&train, "app").cgroup.as_ref().unwrap()];
            assert_eq!(cgroup.mems.as_ref().unwrap().to_string(), written);
            let grants = &node.view().ledger().get(&train.uid).unwrap().grants;
            let charged: NodeSet =
                grants.iter().flat_map(|grant| &grant.charges).map(|charge| charge.node).collect();
            let bound: NodeSet = grants.iter().map(|grant| &grant.mems).collect();
            assert_eq!([charged.to_string(), bound.to_string()], ["0", "0"]);
            assert!(node.view().audit().is_empty() && node.updates.is_empty());
        };
        check(&node);
        // Without its state, berth adopts the containers from their cpusets.
        node.host.disk.state = None;
        node.restart(Some(&[&train, &web]));
        check(&node);
    }
}

#[test]
fn running_containers_get_gpu_memory_that_comes_online() {
    let (mut node, train) = (with_gpu_memory(&[(2, 0)]), pod("train", &[("app", 2000)]));
    node.run(&train).unwrap();
    node.machine = with_gpu_memory(&[(2, 96)]).machine;
    node.reconfigure();
    assert_eq!(node.mems(&train, "app"), "0,2");
}

#[test]
fn a_job_that_an_update_would_rob_is_confined_by_its_pod_and_pinned_when_it_restarts() {
    for nesting in [Nesting::Intersect, Nesting::Subset] {
        let (mut node, job, other) =
            (Node::new(), pod("job", &[("app", 2000)]), pod("other", &[("app", 2000)]));
        node.start_unseen(&job, "app", None);
        node.start_unseen(&other, "app", None);
        let running = node.container(&job, "app").clone();
        (node.nesting, node.fragile) = (nesting, vec![running.id.clone()]);
        // The second time berth finds the grant in its state.
        for _ in 0..2 {
            node.restart(Some(&[&job, &other]));
            node.sweep();
            assert!(node.updates.iter().all(|update| update.id != running.id));
            let written = node.host.cgroups.get(running.cgroup.as_ref().unwrap());
            assert_eq!(
                written.map(|settings| settings.no_quota),
                (nesting == Nesting::Subset).then_some(false)
            );
            assert_eq!([node.cpus(&job, "app"), node.cpus(&other, "app")], ["1,5", "2,6"]);
            assert_eq!(
                (node.unpinned(), node.unlimited(&other, "app")),
                (vec!["job/app".into()], (true, true))
            );
            assert!(
                node.notices().contains("container app runs unpinned: updating it would take away the GPUs")
            );
        }
        node.stop(&job, "app");
        node.start(&job, "app").unwrap();
        assert_eq!((node.cpus(&job, "app").as_str(), node.unlimited(&job, "app")), ("1,5", (true, true)));
    }
}

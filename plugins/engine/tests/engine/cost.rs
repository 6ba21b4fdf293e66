//! The work that the controller hands to its host grows no faster than what it is asked for.

use berth_managers::{MemoryPolicy, Policy};

use crate::node::Node;
use crate::pods::{machine, pod};

#[test]
fn a_pod_of_many_containers_costs_one_save_and_one_change_for_each() {
    for count in [50, 500] {
        let names: Vec<String> = (0..count).map(|number| format!("c{number}")).collect();
        let shared = names.iter().map(|name| (name.as_str(), 1));
        let mut wide = pod("wide", &shared.chain([("app", 2000)]).collect::<Vec<_>>());
        wide.containers
            .iter_mut()
            .flat_map(|spec| spec.memory.values_mut())
            .for_each(|bytes| *bytes = 1 << 20);
        let policy = Policy { memory: MemoryPolicy::Static { reserved: [].into() }, ..Policy::default() };
        let mut node = Node::with(machine(1, 2), policy);
        (node.host.disk.saves, node.host.cgroup_changes) = (0, 0);

        node.run(&wide).unwrap();
        // The others are the app's cgroup, the pod's, and the two QoS cgroups.
        assert_eq!((node.host.disk.saves, node.host.cgroup_changes, node.updates.len()), (1, count + 4, 0));
    }
}

//! Who gets which class, and what each of a class's fields does.

use berth_managers::CpuOption::{DistributeAcrossCores, FullCores, StrictReservation};
use berth_managers::TopologyPolicy::{self, Restricted, SingleNode};
use berth_managers::{
    Allocator, Class, ClassOffer, Classes, ContainerSpec, LabelRule, Placement, PodDevices, PodMetadata,
    Policy, Scope,
};
use berth_topology::{Core, CoreType, Machine, MemoryTraits, MemoryType, NodeId, Parts};

use crate::node::{Node, app, cpu_policy, irregular, memory_policy, uniform};

fn class(name: &str, define: impl FnOnce(&mut Class)) -> ClassOffer {
    let mut class = Class::default();
    class.name = name.into();
    define(&mut class);
    ClassOffer::new(class, vec!["*".into()], None)
}

fn offering(offers: impl IntoIterator<Item = ClassOffer>) -> Classes {
    let mut classes = Classes::default();
    classes.offers = offers.into_iter().collect();
    classes
}

/// As `a` for the pod's class, or `app=a` for a container's.
fn naming(names: &str) -> PodMetadata {
    let annotation = |name: &'_ str| match name.split_once('=') {
        Some((container, class)) => (format!("berth.dev/class.{container}"), class.to_owned()),
        None => ("berth.dev/class".to_owned(), name.to_owned()),
    };
    let annotations: Vec<_> = names.split_whitespace().map(annotation).collect();
    PodMetadata::new([].into(), annotations.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

/// The grants, or the refusal.
fn admit(node: &mut Node, names: &str, containers: &[ContainerSpec]) -> String {
    match node.admit_as(&naming(names), containers, &PodDevices::new()) {
        Ok(pod) => pod
            .grants
            .iter()
            .map(|grant| format!("{}/{}", grant.cpus, grant.mems))
            .collect::<Vec<_>>()
            .join(" "),
        Err(refusal) => refusal.to_string(),
    }
}

fn named(name: &str, cpus: u64) -> ContainerSpec {
    ContainerSpec { name: name.into(), ..app(cpus, 1) }
}

#[test]
fn a_container_has_its_own_class_or_its_pods_or_the_first_that_selects_it() {
    let rule = |key: &str, values: &[&str], is_negated| {
        LabelRule::new(key.into(), values.iter().map(|&value| value.into()).collect(), is_negated)
    };
    let mut offers = ["closed", "db", "rest", "named"].map(|name| class(name, |_| ()));
    (offers[0].namespaces, offers[0].selector) = (vec!["telco-*".into()], Some(Vec::new()));
    offers[1].selector = Some(vec![rule("app", &["pg", "redis"], false), rule("tier", &["test"], true)]);
    offers[2].selector = Some(vec![rule("app", &[], false)]);
    let classes = offering(offers);
    for (namespace, labels, names, expected) in [
        ("web", "", "", ""),
        ("telco-1", "app=pg", "", "closed"),
        ("web", "app=pg", "", "db"),
        ("web", "app=pg tier=test", "", "rest"),
        ("web", "app=pg", "named", "named"),
        ("web", "app=pg", "named app=rest", "rest"),
        ("web", "app=pg", "other=named", "db"),
    ] {
        let mut metadata = naming(names);
        metadata
            .labels
            .extend(labels.split(' ').filter_map(|it| it.split_once('=')).map(|(k, v)| (k.into(), v.into())));
        let chosen = classes.choose(namespace, &metadata).unwrap();
        assert_eq!(chosen.of(&"app".into()).map_or("", |class| &class.name), expected, "{labels}, {names}");
    }
    for (names, cause) in [
        ("closed", "\"closed\", which is not allowed"),
        ("app=x\u{1b}", "\"x\\u{1b}\", which is not defined"),
    ] {
        let message = classes.choose("web", &naming(names)).unwrap_err().message;
        assert!(message.contains("namespace \"web\"") && message.contains(cause), "{message}");
        assert!(message.ends_with("may use: db, rest, named"), "{message}");
    }
}

#[test]
fn a_class_changes_the_nodes_policy_for_its_containers_alone() {
    let classes = offering([
        class("cores", |class| class.cpu_options = [(FullCores, true)].into()),
        class("wide", |class| class.topology = Some(TopologyPolicy::None)),
        class("out", |class| class.pins_cpus = Some(false)),
        class("unbound", |class| class.pins_memory = Some(false)),
    ]);
    let node = || Node::with_classes(uniform(2, 1, 1, 4), &memory_policy(SingleNode), classes.clone());
    assert!(
        admit(&mut node(), "cores", &[app(1, 1)])
            .starts_with("SMTAlignmentError: container app of class cores needs")
    );
    assert!(admit(&mut node(), "", &[app(10, 1)]).starts_with("TopologyAffinityError"));
    assert_eq!(admit(&mut node(), "wide", &[app(10, 1)]), "1,4-7,9,12-15/0");
    let three = [named("a", 2), named("b", 1), named("c", 1)];
    assert_eq!(admit(&mut node(), "cores b=out c=unbound", &three), "1,9/0 /0 8/");
}

#[test]
fn a_classs_option_displaces_those_of_the_node_that_it_clashes_with() {
    let classes =
        offering([class("spread", |class| class.cpu_options = [(DistributeAcrossCores, true)].into())]);
    let mut node =
        Node::with_classes(uniform(1, 1, 1, 4), &cpu_policy("0", &[FullCores], SingleNode), classes);
    node.allocator.check_classes().unwrap();
    assert_eq!(admit(&mut node, "spread", &[app(3, 1)]), "1-3/");

    let both = offering([class("both", |class| {
        class.cpu_options = [(DistributeAcrossCores, true), (FullCores, true)].into()
    })]);
    let error =
        Allocator::new(uniform(1, 1, 1, 4), &Policy::default()).unwrap().with_classes(both).check_classes();
    assert!(
        error
            .unwrap_err()
            .to_string()
            .starts_with("class both: cpuManagerPolicyOptions: full-pcpus-only cannot")
    );
}

#[test]
fn pod_scope_aligns_the_containers_of_one_class() {
    let classes = offering([class("one", |class| class.scope = Some(Scope::Pod)), class("apart", |_| ())]);
    let mut node = Node::with_classes(uniform(2, 1, 1, 4), &cpu_policy("0", &[], SingleNode), classes);
    let three = [named("a", 4), named("b", 2), named("c", 4)];
    assert_eq!(admit(&mut node, "one b=apart", &three), "4-5,12-13/ 1,9/ 6-7,14-15/");
}

#[test]
fn idle_siblings_are_held_and_not_run_on() {
    let offer = class("idle", |class| class.idles_siblings = true);
    let mut node = Node::with_classes(uniform(1, 1, 1, 4), &Policy::default(), offering([offer.clone()]));
    let pod = node.admit_as(&naming("idle"), &[app(4, 1)], &PodDevices::new()).unwrap();
    let place = node.allocator.place(Some(&offer.class), pod.grants.first());
    assert_eq!([&place.cpus, &place.idle_cpus].map(ToString::to_string), ["1-2", "5-6"]);
    assert_eq!(offer.class.held_cpus(node.allocator.machine(), &place.cpus), Some(pod.cpus()));
    assert!(admit(&mut node, "idle", &[app(1, 1)]).contains("ask for 2, or set siblingThreads to used"));
}

#[test]
fn a_core_type_is_demanded_on_a_hybrid_chip_and_means_nothing_elsewhere() {
    let alike = irregular(&[(0, "0-1 2-3 4-5 6 7 8", 8)]);
    let cores = alike.cores().iter().map(|core| Core { kind: (core.cpus.len() > 1).into(), ..core.clone() });
    let (sockets, nodes) = (alike.sockets().to_vec(), alike.nodes().to_vec());
    let hybrid = Machine::new(Parts { sockets, nodes, cores: cores.collect(), ..Parts::default() }).unwrap();
    let classes =
        offering(CoreType::ALL.map(|wanted| class(wanted.name(), |class| class.core_type = Some(wanted))));
    let mut node = Node::with_classes(hybrid, &cpu_policy("0", &[], TopologyPolicy::None), classes.clone());
    assert_eq!(admit(&mut node, "efficiency", &[app(2, 1)]), "6-7/");
    let refusal = admit(&mut node, "efficiency", &[app(2, 1)]);
    assert!(refusal.contains("(efficiency cores only)") && refusal.contains("available=1"), "{refusal}");
    assert_eq!(admit(&mut node, "performance", &[app(5, 1)]), "1-5/");
    let mut node = Node::with_classes(alike, &Policy::default(), classes);
    assert_eq!(admit(&mut node, "efficiency", &[app(8, 1)]).matches('/').count(), 1);
    assert_eq!(node.ledger.exclusive_cpus().len(), 8);
}

#[test]
fn isolated_cpus_are_for_their_classes_alone_only_if_they_are_kept() {
    let machine = uniform(1, 1, 1, 4).with_isolated_cpus(&"0-1,4-5".parse().unwrap());
    let mut classes = offering([class("isolated", |class| class.is_isolated = true)]);
    let mut node = Node::with_classes(machine.clone(), &Policy::default(), classes.clone());
    assert_eq!(admit(&mut node, "", &[app(2, 1)]), "1,5/");

    classes.keeps_isolated_cpus = true;
    let mut node = Node::with_classes(machine.clone(), &Policy::default(), classes.clone());
    assert_eq!(node.allocator.reserved_cpus().to_string(), "2");
    assert_eq!(node.allocator.shared_pool(&node.ledger).to_string(), "2-3,6-7");
    assert!(admit(&mut node, "", &[app(4, 1)]).contains("available=3"));
    assert_eq!(admit(&mut node, "isolated", &[app(4, 1)]), "0-1,4-5/");

    let strict = Node::with_classes(
        machine,
        &cpu_policy("2-3,6-7", &[StrictReservation], SingleNode),
        classes.clone(),
    );
    assert!(strict.allocator.check_classes().unwrap_err().to_string().starts_with("keepIsolatedCPUs: "));
    let mut plain = Node::with_classes(uniform(1, 1, 1, 4), &Policy::default(), classes);
    assert!(admit(&mut plain, "isolated", &[app(1, 1)]).contains("has no isolated CPUs"));
}

#[test]
fn memory_of_a_type_comes_from_beside_the_cpus_and_a_preferred_one_gives_way() {
    // No distances tell that node 2 is attached to node 1, and node 3 to node 0.
    let traits = [(2, "4-7"), (3, "0-3")]
        .map(|(id, near)| (NodeId(id), MemoryTraits::new("HBM".into(), near.parse().unwrap())));
    let machine = irregular(&[(0, "0 1 2 3", 32), (1, "4 5 6 7", 32), (2, "", 4), (3, "", 4)]);
    let typed = |name, wanted, is_optional| {
        class(name, |class| {
            (class.memory_type, class.is_memory_type_optional) = (Some(wanted), is_optional);
            class.placement = Some(Placement::BestFit);
        })
    };
    let classes = offering([
        typed("hbm", MemoryType::Hbm, false),
        typed("wish", MemoryType::Hbm, true),
        typed("dram", MemoryType::Dram, false),
    ]);
    let node = || {
        Node::with_classes(
            machine.clone().with_memory_traits(traits.clone().into()),
            &memory_policy(Restricted),
            classes.clone(),
        )
    };
    assert_eq!(admit(&mut node(), "hbm", &[app(6, 6)]), "1-2,4-7/2-3");
    assert_eq!(admit(&mut node(), "hbm", &[app(1, 6)]), "1/2-3");
    let mut node = node();
    assert_eq!(
        ["hbm", "wish", "wish", "dram"].map(|name| admit(&mut node, name, &[app(1, 3)])),
        ["1/3", "4/2", "2/0", "3/0"]
    );
    assert!(admit(&mut node, "hbm", &[app(1, 3)]).contains("(hbm memory only)"));

    let mut plain = Node::with_classes(uniform(1, 1, 1, 4), &memory_policy(Restricted), classes);
    assert!(
        admit(&mut plain, "hbm", &[app(1, 1)])
            .contains("the machine has no hbm memory. Waiting will not help")
    );
}

#[test]
fn a_node_without_a_topology_policy_aligns_as_its_strictest_class() {
    use berth_managers::{Placement, TopologyPolicy};
    let fitting = class("a", |class| class.placement = Some(Placement::BestFit));
    let strict = class("b", |class| class.topology = Some(TopologyPolicy::Restricted));
    let all = [offering([]), offering([fitting.clone()]), offering([strict, fitting])];
    assert_eq!(all.each_ref().map(|it| it.alignment(TopologyPolicy::None)), TopologyPolicy::ALL[..3]);
    assert_eq!(all[2].alignment(TopologyPolicy::BestEffort), TopologyPolicy::BestEffort);
}

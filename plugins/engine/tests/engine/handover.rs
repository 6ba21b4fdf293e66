//! Passing the node from the kubelet to berth, and on.

use berth_engine::{KubeletPlacements, Mode, Successor};
use berth_managers::{CgroupSettings, MilliCpu, Requests};

use crate::node::{Node, burstable, pod};

#[test]
fn a_takeover_keeps_what_runs_or_will_restart_and_frees_what_finished_init_containers_held() {
    let mut node = Node::new();
    node.engine.set_mode(Mode::Observe, node.now);
    let db = pod("db", &[("init", 4000), ("app", 2000), ("crashed", 1000)]);
    node.engine.pod_changed(db.clone(), false);
    node.create_with(&db, "app", CgroupSettings::on("3,7".parse().unwrap())).unwrap();
    node.confirm(&db, "app");
    let placed = |(name, milli, cpus): (&str, u64, &str)| {
        let figures = Requests { cpu: MilliCpu(milli), ..Requests::default() };
        ((db.uid.clone(), name.into()), (figures, CgroupSettings::on(cpus.parse().unwrap())))
    };
    let placements = KubeletPlacements::from(
        [("init", 4000, "2-3,6-7"), ("app", 2000, "3,7"), ("crashed", 1000, "6")].map(placed),
    );

    node.engine.record(&placements);
    assert_eq!((node.held().as_str(), node.engine.mode()), ("3,6-7", Mode::Observe));
    node.engine.take_over(&placements, node.now).unwrap();
    node.restart(Some(&[&db]));
    node.start(&db, "crashed").unwrap();
    assert_eq!([node.cpus(&db, "app"), node.cpus(&db, "crashed")], ["3,7", "6"]);
}

#[test]
fn leaving_moves_no_exclusive_container_and_leaves_shared_ones_as_the_successor_needs() {
    for (successor, shared) in [(Successor::Kubelet, "0,2-4,6-7"), (Successor::Nobody, "0-7")] {
        let mut node = Node::new();
        let (db, web) = (pod("db", &[("app", 2000), ("log", 500)]), burstable("web"));
        node.run(&db).unwrap();
        node.run(&web).unwrap();
        node.engine.leave(successor, node.now).unwrap();
        node.reply();
        assert_eq!(
            [node.cpus(&db, "app"), node.cpus(&db, "log"), node.cpus(&web, "app")],
            ["1,5", shared, shared]
        );

        node.engine.parted();
        node.engine.lifted();
        assert_eq!(node.engine.take_goals(), Some([].into()));
        let later = burstable("later");
        node.run(&later).unwrap();
        assert_eq!(node.cpus(&later, "app"), "0-7");
    }
}

#[test]
fn leaving_also_opens_a_pod_that_is_between_restarts() {
    let mut node = Node::new();
    let looping = pod("looping", &[("app", 500)]);
    node.run(&pod("db", &[("app", 2000)])).unwrap();
    node.run(&looping).unwrap();
    node.stop(&looping, "app");
    node.engine.leave(Successor::Nobody, node.now).unwrap();
    node.reply();
    node.start_unseen(&looping, "app", None);
    assert_eq!(node.cpus(&looping, "app"), "0-7");
}

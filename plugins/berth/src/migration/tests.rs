use std::fs;

use berth_checkpoint::kubelet::{Block, MemoryState, StateFile};
use berth_managers::{
    Allocator, CgroupSettings, Class, ClassOffer, Classes, ContainerSpec, CpuPolicy, Ledger, MemoryKind,
    MemoryPolicy, MilliCpu, PodDevices, PodMetadata, PodName, PodSpec, Policy, Qos, Reservation, Resident,
    Role,
};
use berth_topology::{Machine, NodeId, Shape};
use tempfile::TempDir;

use super::{prepare, read, set_aside};

const GIB: u64 = 1 << 30;
const NAMES: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];
const STATIC: [&str; 2] = [
    include_str!("../../../../checkpoint/tests/data/one-node.cpu_manager_state"),
    include_str!("../../../../checkpoint/tests/data/one-node.memory_manager_state"),
];
const OFF: [&str; 2] = [
    r#"{"policyName":"none","defaultCpuSet":"","checksum":1353318690}"#,
    r#"{"policyName":"None","machineState":{},"checksum":4236770233}"#,
];
const PINNED: &str = "ea92662e-3d6c-404e-8715-a0facde4f7fc";
const SHARED: &str = "f1b2d026-521b-494b-8c44-08295387be0a";

fn folder(contents: [&str; 2]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    NAMES.iter().zip(contents).for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    dir
}

fn contents(dir: &TempDir) -> [String; 2] {
    NAMES.map(|name| fs::read_to_string(dir.path().join(name)).unwrap())
}

/// The machine and settings of the kubelet that wrote [`STATIC`].
pub(super) fn allocator(change: impl FnOnce(&mut Policy)) -> Allocator {
    let node_hugepages = [(2 << 20, 1024), (GIB, 4)].into();
    let shape = Shape { cores_per_cache: 4, threads_per_core: 2, node_hugepages, ..Shape::default() };
    let mut policy = Policy {
        cpu: CpuPolicy::Static {
            reserved: Reservation::Count(1),
            options: [berth_managers::CpuOption::StrictReservation].into(),
        },
        memory: MemoryPolicy::Static { reserved: [((NodeId(0), MemoryKind::Ordinary), 1124 << 20)].into() },
        ..Policy::default()
    };
    change(&mut policy);
    Allocator::new(Machine::uniform(shape).unwrap(), &policy).unwrap()
}

fn waiting(uid: &str, milli: u64) -> Resident {
    let container = ContainerSpec {
        name: "c0".into(),
        role: Role::App,
        cpu: MilliCpu(milli),
        memory: [(MemoryKind::Ordinary, GIB)].into(),
        devices: [].into(),
    };
    let spec = PodSpec {
        uid: uid.into(),
        name: PodName { namespace: "default".into(), name: uid.into() },
        qos: Qos::Guaranteed,
        containers: vec![container],
        pod_level_resources: false,
        node_critical: false,
    };
    Resident { spec, allocation: Default::default(), is_running: false }
}

/// The pods that [`STATIC`] was written for.
fn residents() -> [Resident; 2] {
    [(PINNED, 1000, "3"), (SHARED, 500, "")].map(|(uid, milli, cpus)| {
        let spec = waiting(uid, milli).spec;
        let mut allocation = allocator(|_| ()).admit(&Ledger::default(), &spec, &PodDevices::new()).unwrap();
        allocation.grants[0].cpus = cpus.parse().unwrap();
        Resident { spec, allocation, is_running: true }
    })
}

#[test]
fn both_files_are_read_into_one_placement_a_container() {
    let placements = read(folder(STATIC).path()).unwrap().unwrap();
    let (requests, settings) = &placements[&(PINNED.into(), "c0".into())];
    assert_eq!((requests.cpu, &requests.memory), (MilliCpu(1000), &[(MemoryKind::Ordinary, GIB)].into()));
    assert_eq!(
        *settings,
        CgroupSettings { mems: "0".parse().ok(), ..CgroupSettings::on("3".parse().unwrap()) }
    );
    assert_eq!(
        placements[&(SHARED.into(), "c0".into())].1,
        CgroupSettings { mems: "0".parse().ok(), ..CgroupSettings::default() }
    );
}

#[test]
fn there_is_nothing_to_take_over_without_a_static_policy() {
    for dir in [folder(OFF), tempfile::tempdir().unwrap()] {
        assert_eq!(read(dir.path()).unwrap(), None);
        assert!(set_aside(dir.path()).unwrap().is_empty());
    }
}

#[test]
fn a_damaged_file_is_named_and_nothing_is_moved() {
    let damaged = STATIC[1].replace("[0]", "[1]");
    let dir = folder([STATIC[0], &damaged]);
    for error in [read(dir.path()).unwrap_err(), set_aside(dir.path()).unwrap_err()] {
        let text = format!("{error:#}");
        assert!(
            text.contains("memory_manager_state is damaged: its checksum") && text.contains("restore"),
            "{text}"
        );
    }
    assert_eq!(contents(&dir), [STATIC[0], &damaged]);
}

#[test]
fn an_impossible_block_is_refused_with_the_file_the_cause_and_the_remedy() {
    for (node, kind, cause) in
        [(65_535, "memory".to_owned(), "NUMA node 65535"), (0, "x".repeat(9999), "not a kind")]
    {
        let blocks = [("app".into(), vec![Block { numa_affinity: vec![node], kind, size: 1 }])];
        let dir = folder(OFF);
        MemoryState::new([].into(), [("pod".into(), blocks.into())].into()).write(dir.path()).unwrap();
        let text = format!("{:#}", read(dir.path()).unwrap_err());
        assert!(
            [NAMES[1], cause, "restore"].iter().all(|part| text.contains(part)) && text.len() < 999,
            "{text}"
        );
    }
}

#[test]
fn a_folder_in_place_of_a_file_is_refused_with_a_remedy() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join(NAMES[0])).unwrap();
    let text = format!("{:#}", read(dir.path()).unwrap_err());
    assert!(text.contains("cpu_manager_state: it is not a regular file; make it"), "{text}");
}

#[test]
fn a_file_that_names_no_pods_is_refused() {
    let first = r#"{"policyName":"static","defaultCpuSet":"0","entries":{"id":"1"},"checksum":0}"#;
    let error = read(folder([first, OFF[1]]).path()).unwrap_err();
    assert!(format!("{error:#}").contains("cpu_manager_state: it is of version 1"), "{error:#}");
}

#[test]
fn setting_aside_can_be_finished_after_an_interruption() {
    let dir = folder([STATIC[0], OFF[1]]);
    let mut kept = set_aside(dir.path()).unwrap();
    fs::write(dir.path().join(NAMES[1]), STATIC[1]).unwrap();
    kept.extend(set_aside(dir.path()).unwrap());
    assert_eq!(kept.iter().map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>(), STATIC);
    assert_eq!(read(dir.path()).unwrap(), None);
}

#[test]
fn handback_writes_the_bytes_that_the_kubelet_wrote_for_the_same_pods() {
    let dir = folder(OFF);
    let files = prepare(&allocator(|_| ()), &residents(), &[].into()).unwrap();
    for _ in 0..2 {
        assert_eq!(files.write(dir.path()).unwrap(), NAMES.map(|name| dir.path().join(name)));
    }
    assert_eq!(contents(&dir), STATIC);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}

#[test]
fn handback_keeps_a_static_file_and_leaves_a_manager_that_is_off_alone() {
    let dir = folder([STATIC[0], OFF[1]]);
    prepare(&allocator(|policy| policy.memory = MemoryPolicy::None), &[], &[].into())
        .unwrap()
        .write(dir.path())
        .unwrap();
    assert_eq!(fs::read_to_string(dir.path().join("cpu_manager_state.kept.1")).unwrap(), STATIC[0]);
    assert_eq!(contents(&dir)[1], OFF[1]);
    assert_eq!(read(dir.path()).unwrap(), Some([].into()));
}

#[test]
fn handback_names_a_running_pod_that_is_in_the_way_and_warns_of_a_waiting_one() {
    let reserved = Reservation::List("3".parse().unwrap());
    let changed = allocator(|policy| policy.cpu = CpuPolicy::Static { reserved, options: [].into() });
    let error = prepare(&changed, &residents(), &[].into()).unwrap_err().to_string();
    assert!(error.contains(&format!("pod default/{PINNED}: container c0 holds CPUs 3")), "{error}");

    let files = prepare(&changed, &[waiting("small", 6000), waiting("late", 2000)], &[].into()).unwrap();
    assert!(matches!(files.warnings(), [only] if only.starts_with("pod default/late has not started")));
}

#[test]
fn handback_names_a_pod_whose_class_the_kubelet_would_undo() {
    let handback = |pod: &Resident, change: fn(&mut Class)| {
        let (mut classes, mut class) = (Classes::default(), Class::default());
        class.name = "odd".into();
        change(&mut class);
        classes.offers.push(ClassOffer::new(class, vec!["*".into()], Some(Vec::new())));
        let chosen = [(pod.spec.uid.clone(), classes.choose("default", PodMetadata::NONE).unwrap())].into();
        prepare(&allocator(|_| ()), std::slice::from_ref(pod), &chosen).err().map(|error| error.to_string())
    };
    let [pinned, shared] = residents();
    let opted_out = Resident { spec: waiting(SHARED, 1000).spec, ..shared };
    assert_eq!(handback(&pinned, |class| class.is_isolated = true), None);
    for (error, pod, harm) in [
        (handback(&pinned, |class| class.idles_siblings = true), PINNED, "run it on its idle siblings too"),
        (handback(&pinned, |class| class.shares_pool = true), PINNED, "take the shared pool from it"),
        (handback(&opted_out, |class| class.pins_cpus = Some(false)), SHARED, "pin it"),
    ] {
        let error = error.unwrap();
        assert!(
            error.contains(&format!(
                "pod default/{pod}: container c0 is of class odd, and the kubelet would {harm}"
            )),
            "{error}"
        );
    }
}

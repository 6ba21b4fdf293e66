use std::fs;
use std::time::Duration;

use berth_cgroup::{Bus, Enforcer, Settled};
use berth_model::{CgroupSettings, SettingsByCgroup};
use futures::FutureExt;
use zbus::zvariant::Value;

use crate::cgroupfs::Cgroupfs;
use crate::systemd::FakeSystemd;

const POD: &str = "/pod.slice";
const APP: &str = "/pod.slice/app.scope";
pub(crate) const AMPLE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn one_call_sets_all_that_differs_and_is_read_back() {
    let (files, mut systemd, enforcer) = node();
    let desired = CgroupSettings { cpus: "2-3".parse().ok(), mems: "1".parse().ok(), no_quota: true };
    enforcer.submit([(POD.into(), desired)].into());
    let call = systemd.next_call().await;
    let properties: Vec<_> = call.properties.iter().map(|(name, value)| (name.as_str(), &**value)).collect();
    assert_eq!(
        properties,
        [
            ("AllowedCPUs", &Value::from(vec![0b1100u8])),
            ("AllowedMemoryNodes", &Value::from(vec![0b10u8])),
            ("CPUQuotaPerSecUSec", &Value::from(u64::MAX)),
        ]
    );
    call.accept().await;
    for (file, text) in [("cpuset.cpus", "2-3"), ("cpuset.mems", "1"), ("cpu.max", "max 100000")] {
        files.write(POD, file, text);
    }
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert!(enforcer.settle(AMPLE).now_or_never().is_some(), "with nothing outstanding there is no wait");
}

#[tokio::test]
async fn what_a_cgroup_inherits_needs_no_write() {
    let (files, _systemd, enforcer) = node();
    files.write(POD, "cpuset.cpus", "0-3");
    fs::create_dir(files.path(APP)).unwrap();
    let desired = CgroupSettings { cpus: "0-7".parse().ok(), mems: "0-1".parse().ok(), no_quota: true };
    enforcer.submit([(APP.into(), desired)].into());
    assert_eq!(enforcer.settle(Duration::ZERO).await, Settled::default());
}

#[tokio::test]
async fn a_child_is_read_again_after_its_parent_has_grown() {
    let (files, mut systemd, enforcer) = node();
    files.write(POD, "cpuset.cpus", "0-3");
    files.add(APP, "0-3");
    enforcer.submit(cpus([(POD, "0-3"), (APP, "0-7")]));
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());

    enforcer.submit(cpus([(POD, "0-5"), (APP, "0-7")]));
    for (cgroup, expected) in [(POD, ("pod.slice", 0b11_1111)), (APP, ("app.scope", 0xff))] {
        let call = systemd.next_call().await;
        assert_eq!(call.cpus(), expected);
        files.write(cgroup, "cpuset.cpus", "0-5");
        call.accept().await;
    }
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
}

#[tokio::test]
async fn a_child_is_read_again_only_if_its_parents_change_could_have_made_it_wrong() {
    for (parent, child, is_read) in [
        ("0-3", "0-7", false),
        ("0-3", "2-3", false),
        ("0-3", "4-5", true),
        ("0-6", "0-7", true),
        ("1-6", "2-3", true),
    ] {
        let (files, mut systemd, enforcer) = node();
        // The sibling sorts between the parent and the child.
        let settings = |parent| cpus([(POD, parent), ("/pod.slice-2", "0-7"), (APP, child)]);
        files.write(POD, "cpuset.cpus", "0-5");
        files.add(APP, if child == "0-7" { "0-5" } else { child });
        enforcer.submit(settings("0-5"));
        assert_eq!(enforcer.settle(AMPLE).await, Settled::default());

        files.write(APP, "cpuset.cpus", "unreadable");
        enforcer.submit(settings(parent));
        let call = systemd.next_call().await;
        files.write(POD, "cpuset.cpus", parent);
        call.accept().await;
        assert_eq!(enforcer.settle(AMPLE).await.unmet.len(), usize::from(is_read), "{parent} {child}");
    }
}

#[tokio::test]
async fn a_child_is_read_again_if_its_parent_is_dropped_during_a_change() {
    let (files, mut systemd, enforcer) = node();
    files.write(POD, "cpuset.cpus", "0-3");
    files.add(APP, "0-3");
    enforcer.submit(cpus([(POD, "0-3"), (APP, "0-7")]));
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    enforcer.submit(cpus([(POD, "0-5"), (APP, "0-7")]));
    let call = systemd.next_call().await;
    files.write(POD, "cpuset.cpus", "0-5");
    enforcer.submit(cpus([(APP, "0-7")]));
    call.accept().await;
    assert_eq!(systemd.next_call().await.cpus(), ("app.scope", 0xff));
}

#[tokio::test]
async fn a_missing_cgroup_is_not_made_and_is_set_once_it_exists() {
    let (files, enforcer) = node_without_systemd();
    enforcer.submit(cpus([(APP, "2")]));
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert!(!files.path(APP).exists());
    files.add(APP, "0-7");
    assert_eq!(enforcer.settle(AMPLE).await, written_directly(APP));
    assert_eq!(files.read(APP, "cpuset.cpus"), "2");
}

#[tokio::test]
async fn drift_is_repaired_by_a_recheck_and_a_dropped_cgroup_is_left_alone() {
    let (files, enforcer) = node_without_systemd();
    enforcer.submit(cpus([(POD, "0-7")]));
    enforcer.settle(AMPLE).await;
    for (settings, before, after) in [(cpus([(POD, "0-7")]), "1", "0-7"), (SettingsByCgroup::new(), "2", "2")]
    {
        files.write(POD, "cpuset.cpus", before);
        enforcer.submit(settings);
        enforcer.settle(AMPLE).await;
        assert_eq!(files.read(POD, "cpuset.cpus"), before, "a confirmed cgroup is not read again");
        enforcer.recheck();
        enforcer.settle(AMPLE).await;
        assert_eq!(files.read(POD, "cpuset.cpus"), after);
        assert_eq!(enforcer.take_repairs(), Vec::from_iter((before != after).then(|| POD.into())));
    }
}

#[tokio::test]
async fn drift_that_the_pods_cpuset_hides_is_repaired() {
    for (drifted, after) in [("0", "2-3"), ("0-7", "2-3"), ("", "2-3"), ("2-3,12", "2-3,12")] {
        let (files, enforcer) = node_without_systemd();
        files.add(APP, "2-3");
        files.write(APP, "cpuset.cpus.effective", "2-3");
        let pinned = CgroupSettings { cpus: "2-3".parse().ok(), mems: None, no_quota: true };
        enforcer.submit([(APP.into(), pinned)].into());
        enforcer.settle(AMPLE).await;
        files.write(APP, "cpuset.cpus", drifted);
        enforcer.recheck();
        enforcer.settle(AMPLE).await;
        assert_eq!(files.read(APP, "cpuset.cpus"), after);
        assert_eq!(enforcer.take_repairs().len(), usize::from(drifted != after));
    }
}

#[tokio::test]
async fn a_cgroup_that_is_no_unit_is_written_without_systemd() {
    let (files, _systemd, enforcer) = node();
    files.add("/kubepods", "0-7");
    enforcer.submit(
        [("/kubepods".into(), CgroupSettings { no_quota: true, ..CgroupSettings::default() })].into(),
    );
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert_eq!(files.read("/kubepods", "cpu.max"), "max");
}

#[tokio::test]
async fn a_cpuset_outside_the_parents_cpus_is_unmet_in_every_report() {
    let (files, enforcer) = node_without_systemd();
    // With no CPU in common, the kernel gives a cgroup its parent's.
    files.write(POD, "cpuset.cpus.effective", "0-7");
    enforcer.submit(cpus([(POD, "8-9")]));
    assert_eq!(enforcer.settle(AMPLE).await.unmet[0].path, POD.into());
    let again = enforcer.settle(AMPLE).await;
    assert_eq!((again.direct.len(), again.unmet.len()), (0, 1));
    files.write("", "cpuset.cpus", "0-9");
    files.write(POD, "cpuset.cpus.effective", "8-9");
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
}

#[tokio::test]
async fn a_direct_write_first_hands_the_controller_down() {
    let (files, enforcer) = node_without_systemd();
    files.write("", "cgroup.subtree_control", "cpuset cpu");
    files.write(POD, "cgroup.subtree_control", "cpu");
    fs::create_dir(files.path(APP)).unwrap();
    enforcer.submit(cpus([(APP, "2")]));
    let settled = enforcer.settle(AMPLE).await;
    assert_eq!(files.read("", "cgroup.subtree_control"), "cpuset cpu");
    assert_eq!(files.read(POD, "cgroup.subtree_control"), "+cpuset");
    // Unlike the kernel, the folder then makes no cpuset files.
    assert!(settled.unmet[0].reason.starts_with("cannot write \"2\" to "), "{settled:?}");
}

#[tokio::test]
async fn a_hung_systemd_is_bypassed_at_the_timeout_and_told_later() {
    let (files, mut systemd, enforcer) = node();
    enforcer.submit(cpus([(POD, "0-1")]));
    assert_eq!(enforcer.settle(Duration::from_millis(10)).await, written_directly(POD));
    assert_eq!(files.read(POD, "cpuset.cpus"), "0-1");
    assert!(enforcer.settle(AMPLE).now_or_never().is_some(), "nobody waits for what systemd is owed");
    assert_eq!(systemd.next_call().await.cpus(), ("pod.slice", 0b11));
}

#[tokio::test]
async fn a_dropped_wait_forces_no_direct_write_at_its_timeout() {
    let (files, mut systemd, enforcer) = node();
    enforcer.submit(cpus([(POD, "0-1")]));
    let call = systemd.next_call().await;
    assert_eq!(enforcer.settle(Duration::from_millis(500)).now_or_never(), None);
    tokio::time::sleep(Duration::from_millis(600)).await;
    assert_eq!(files.read(POD, "cpuset.cpus"), "0-7");
    files.write(POD, "cpuset.cpus", "0-1");
    call.accept().await;
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
}

#[tokio::test]
async fn a_report_that_a_dropped_wait_never_read_goes_to_the_next() {
    let (_files, enforcer) = node_without_systemd();
    enforcer.submit(cpus([(POD, "0-1")]));
    let mut dropped = Box::pin(enforcer.settle(AMPLE));
    // The worker may be quick enough to answer within the first poll.
    let early = dropped.as_mut().now_or_never();
    tokio::time::sleep(Duration::from_millis(100)).await;
    drop(dropped);
    let next = enforcer.settle(AMPLE).await;
    assert_eq!(early.unwrap_or(next), written_directly(POD));
}

#[tokio::test]
async fn a_late_call_is_followed_by_the_newest_settings() {
    let (files, mut systemd, enforcer) = node();
    enforcer.submit(cpus([(POD, "0-3")]));
    let late = systemd.next_call().await;
    enforcer.submit(cpus([(POD, "0-2")]));
    enforcer.submit(cpus([(POD, "0-1")]));
    assert_eq!(enforcer.settle(Duration::ZERO).await, written_directly(POD));

    files.write(POD, "cpuset.cpus", "0-3");
    late.accept().await;
    assert_eq!(systemd.next_call().await.cpus(), ("pod.slice", 0b11));
}

#[tokio::test]
async fn a_cpuset_that_goes_back_during_a_call_is_told_although_it_reads_as_met() {
    let (_files, mut systemd, enforcer) = node();
    enforcer.submit(cpus([(POD, "0-3")]));
    let late = systemd.next_call().await;
    enforcer.submit(cpus([(POD, "0-7")]));
    assert_eq!(enforcer.settle(Duration::ZERO).await, Settled::default());
    late.accept().await;
    assert_eq!(systemd.next_call().await.cpus(), ("pod.slice", 0xff));
}

#[tokio::test]
async fn a_failing_systemd_is_bypassed_at_once_and_asked_until_it_answers() {
    let (_files, mut systemd, enforcer) = node();
    enforcer.submit(cpus([(POD, "0-1")]));
    systemd.next_call().await.fail("org.freedesktop.DBus.Error.ServiceUnknown").await;
    assert_eq!(enforcer.settle(AMPLE).await, written_directly(POD));
    drop(systemd.next_call().await);
    systemd.hang_up();
    assert_eq!(systemd.next_call().await.cpus(), ("pod.slice", 0b11));
}

#[tokio::test]
async fn a_bus_that_is_not_there_is_bypassed_at_once() {
    let files = Cgroupfs::new();
    files.add(POD, "0-7");
    let enforcer = Enforcer::start(files.open(), Bus::Socket(files.path("no-bus"))).unwrap();
    enforcer.submit(cpus([(POD, "0-1")]));
    assert_eq!(enforcer.settle(AMPLE).await, written_directly(POD));
}

#[tokio::test]
async fn a_unit_that_ends_during_its_call_is_no_error() {
    let (files, mut systemd, enforcer) = node();
    enforcer.submit(cpus([(POD, "0-1")]));
    let call = systemd.next_call().await;
    fs::remove_dir_all(files.path(POD)).unwrap();
    call.fail("org.freedesktop.systemd1.NoSuchUnit").await;
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
}

/// A node with one unconfined pod.
fn node() -> (Cgroupfs, FakeSystemd, Enforcer) {
    let (files, systemd) = (Cgroupfs::new(), FakeSystemd::new());
    files.add(POD, "0-7");
    let enforcer = Enforcer::start(files.open(), systemd.bus()).unwrap();
    (files, systemd, enforcer)
}

fn node_without_systemd() -> (Cgroupfs, Enforcer) {
    let files = Cgroupfs::new();
    files.add(POD, "0-7");
    let enforcer = Enforcer::start(files.open(), Bus::None).unwrap();
    (files, enforcer)
}

pub(crate) fn cpus<const N: usize>(settings: [(&str, &str); N]) -> SettingsByCgroup {
    settings
        .map(|(cgroup, cpus)| {
            (cgroup.into(), CgroupSettings { cpus: cpus.parse().ok(), ..CgroupSettings::default() })
        })
        .into()
}

fn written_directly(cgroup: &str) -> Settled {
    Settled { direct: vec![cgroup.into()], ..Settled::default() }
}

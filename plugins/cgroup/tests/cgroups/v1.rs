//! The enforcer on cgroup v1. The order of its writes is tested beside the code that plans it.

use berth_cgroup::{Bus, Enforcer, Settled};
use berth_model::{CgroupSettings, SettingsByCgroup};

use crate::cgroupfs::Cgroupfs;
use crate::enforcer::{AMPLE, cpus};
use crate::systemd::FakeSystemd;

const QOS: &str = "/kubepods/burstable";
const SHARED: &str = "/kubepods/burstable/poda/app";
const POD: &str = "/kubepods/podb";
const PINNED: &str = "/kubepods/podb/app";
const PAUSE: &str = "/kubepods/podb/pause";

#[tokio::test]
async fn all_below_a_qos_cgroup_follows_it_unless_it_has_settings() {
    let (files, enforcer) = node("0-7");
    for (settings, expected) in [
        (cpus([(QOS, "0-1")]), "0-1"),
        (cpus([(QOS, "4-7")]), "4-7"),
        (cpus([(QOS, "2-7"), (SHARED, "0-3")]), "2-3"),
        (cpus([(QOS, "1-7"), (SHARED, "0-3")]), "1-3"),
        (cpus([(QOS, "1-7")]), "1-7"),
    ] {
        meet(&enforcer, settings).await;
        assert_eq!(own(&files, SHARED), expected);
    }
    assert_eq!(enforcer.take_repairs(), []);
}

#[tokio::test]
async fn a_cpu_that_returns_reaches_the_cgroups_that_name_it_and_no_others() {
    let (files, enforcer) = node("0-6");
    meet(&enforcer, cpus([(QOS, "0-5"), (POD, "0-7"), (PINNED, "6-7")])).await;
    let found = ["/kubepods", SHARED, POD, PINNED, PAUSE].map(|cgroup| own(&files, cgroup));
    assert_eq!(found, ["0-7", "0-5", "0-7", "6-7", "0-6"]);
}

#[tokio::test]
async fn drift_is_repaired_in_followers_too_and_without_systemd() {
    let (files, enforcer) = node("0-7");
    let pinned = CgroupSettings { cpus: "6-7".parse().ok(), mems: "1".parse().ok(), no_quota: true };
    let mut settings = cpus([(QOS, "0-5"), (POD, "0-7")]);
    settings.insert(PINNED.into(), pinned);
    meet(&enforcer, settings).await;
    assert_eq!(files.read(&format!("cpu{PINNED}"), "cpu.cfs_quota_us"), "-1");
    assert_eq!(files.read(&format!("cpuset{PINNED}"), "cpuset.mems"), "1");

    for cgroup in [SHARED, PINNED] {
        files.write(&format!("cpuset{cgroup}"), "cpuset.cpus", "1");
    }
    enforcer.recheck();
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert_eq!([SHARED, PINNED].map(|cgroup| own(&files, cgroup)), ["0-5", "6-7"]);
    assert_eq!(enforcer.take_repairs(), [QOS.into(), PINNED.into()]);
}

#[tokio::test]
async fn systemd_is_told_of_the_quota_and_not_of_the_cpuset() {
    let (files, mut systemd, pod) = (Cgroupfs::v1(), FakeSystemd::new(), "/pod.slice");
    files.add_v1(pod, "0-3");
    let enforcer = Enforcer::start(files.open(), systemd.bus()).unwrap();
    enforcer.submit(
        [(pod.into(), CgroupSettings { no_quota: true, ..CgroupSettings::on("0-7".parse().unwrap()) })]
            .into(),
    );
    let call = systemd.next_call().await;
    assert_eq!(Vec::from_iter(call.properties.iter().map(|(name, _)| name)), ["CPUQuotaPerSecUSec"]);
    files.write("cpu/pod.slice", "cpu.cfs_quota_us", "-1");
    call.accept().await;
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert_eq!(own(&files, pod), "0-7");
}

/// A node under the cgroupfs driver and with no bus, whose pods have these of its eight CPUs.
fn node(cpus: &str) -> (Cgroupfs, Enforcer) {
    let files = Cgroupfs::v1();
    for cgroup in ["/kubepods", QOS, "/kubepods/burstable/poda", SHARED, POD, PINNED, PAUSE] {
        files.add_v1(cgroup, cpus);
    }
    let enforcer = Enforcer::start(files.open(), Bus::Socket(files.path("no-bus"))).unwrap();
    (files, enforcer)
}

async fn meet(enforcer: &Enforcer, settings: SettingsByCgroup) {
    enforcer.submit(settings);
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
}

fn own(files: &Cgroupfs, cgroup: &str) -> String {
    files.read(&format!("cpuset{cgroup}"), "cpuset.cpus")
}

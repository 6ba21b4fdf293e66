//! Clearing a cpuset on v2, where CPUs 0 to 7 are online and 8 to 15 are not.

use std::time::Duration;

use berth_cgroup::{Bus, Enforcer, Settled};
use zbus::zvariant::Value;

use crate::cgroupfs::Cgroupfs;
use crate::enforcer::{AMPLE, cpus};
use crate::systemd::FakeSystemd;

const QOS: &str = "/kubepods.slice/kubepods-burstable.slice";

#[tokio::test]
async fn systemd_clears_a_cpuset_or_widens_it_to_all_possible_cpus_around_tasks() {
    for (populated, mask, written) in [(0, vec![], ""), (1, vec![0xff_u8, 0xff], "0-15")] {
        let (files, mut systemd) = (Cgroupfs::new(), FakeSystemd::new());
        files.add(QOS, "0-7");
        files.write(QOS, "cgroup.events", &format!("populated {populated}"));
        let enforcer = Enforcer::start(files.open(), systemd.bus()).unwrap();
        enforcer.submit(cpus([(QOS, "0-7")]));
        let call = systemd.next_call().await;
        assert_eq!(
            (call.properties[0].0.as_str(), &*call.properties[0].1),
            ("AllowedCPUs", &Value::from(mask))
        );
        files.write(QOS, "cpuset.cpus", written);
        call.accept().await;
        assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    }
}

#[tokio::test]
async fn a_pod_that_was_never_restricted_is_not_written() {
    let (files, pod) = (Cgroupfs::new(), "/kubepods.slice/kubepods-poda.slice");
    files.write(pod, "cpuset.cpus", "");
    let enforcer = Enforcer::start(files.open(), Bus::None).unwrap();
    for online in ["0-7", "0-6", "0-9"] {
        files.write("", "cpuset.cpus", online);
        enforcer.submit(cpus([(pod, online)]));
        assert_eq!(enforcer.settle(Duration::ZERO).await, Settled::default());
        assert_eq!(files.read(pod, "cpuset.cpus"), "");
    }
}

#[tokio::test]
async fn the_restriction_is_back_when_a_cpu_outside_the_same_settings_returns() {
    let (files, qos) = (Cgroupfs::new(), "/kubepods/burstable");
    files.add(qos, "0-7");
    let enforcer = Enforcer::start(files.open(), Bus::None).unwrap();
    enforcer.submit(cpus([(qos, "0-6")]));
    for (online, own) in [("0-7", "0-6"), ("0-6", ""), ("0-7", "0-6")] {
        files.write("", "cpuset.cpus", online);
        enforcer.recheck();
        assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
        assert_eq!(files.read(qos, "cpuset.cpus"), own);
    }
    assert_eq!(enforcer.take_repairs(), []);
}

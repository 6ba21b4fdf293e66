//! The enforcer beside a container that is a partition on CPUs 2-3.

use berth_cgroup::{Bus, Enforcer, Settled};
use berth_model::CgroupSettings;

use crate::cgroupfs::Cgroupfs;
use crate::enforcer::AMPLE;

const BURSTABLE: &str = "/kubepods/burstable";
const POD: &str = "/kubepods/poda";
const PINNED: &str = "/kubepods/poda/pinned";
const SHARED: &str = "/kubepods/poda/shared";
const REST: &str = "0-1,4-7";

fn node() -> (Cgroupfs, Enforcer) {
    let files = Cgroupfs::new();
    for (cgroup, cpus) in
        [("/kubepods", ""), (BURSTABLE, "0-7"), (POD, "2-3"), (PINNED, "2-3"), (SHARED, REST)]
    {
        files.add(cgroup, cpus);
    }
    for cgroup in ["", "/kubepods", POD] {
        files.write(cgroup, "cpuset.cpus.effective", REST);
    }
    for cgroup in ["/kubepods", POD, PINNED] {
        files.write(cgroup, "cpuset.cpus.exclusive", "2-3");
    }
    files.write(PINNED, "cpuset.cpus.partition", "isolated");
    let enforcer = Enforcer::start(files.open(), Bus::None).unwrap();
    (files, enforcer)
}

async fn set(enforcer: &Enforcer, cgroup: &str, cpus: &str) {
    enforcer.submit([(cgroup.into(), CgroupSettings::on(cpus.parse().unwrap()))].into());
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
}

#[tokio::test]
async fn a_pod_whose_cpus_its_partition_has_taken_is_as_it_should_be() {
    let (files, enforcer) = node();
    set(&enforcer, POD, "2-3").await;
    assert_eq!(files.read(POD, "cpuset.cpus"), "2-3");
}

#[tokio::test]
async fn a_pool_of_all_that_the_root_has_left_is_not_taken_for_all_cpus() {
    let (files, enforcer) = node();
    set(&enforcer, BURSTABLE, REST).await;
    assert_eq!(files.read(BURSTABLE, "cpuset.cpus"), REST);
}

#[tokio::test]
async fn a_partition_gives_way_before_a_sibling_gets_its_cpus() {
    let (files, enforcer) = node();
    let partition =
        || ["exclusive", "partition"].map(|file| files.read(PINNED, &format!("cpuset.cpus.{file}")));
    set(&enforcer, SHARED, "0-1,3-7").await;
    assert_eq!(partition(), ["2", "isolated"]);
    set(&enforcer, SHARED, "0-7").await;
    assert_eq!(partition(), ["", "member"]);
}

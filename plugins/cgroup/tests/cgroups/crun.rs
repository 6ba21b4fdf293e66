//! A container under crun, whose processes and limits are one cgroup below its scope.

use berth_cgroup::{Bus, Enforcer, Settled};
use berth_model::CgroupSettings;

use crate::cgroupfs::Cgroupfs;
use crate::enforcer::AMPLE;

const SCOPE: &str = "/kubepods.slice/crio-c.scope";
const SUBGROUP: &str = "/kubepods.slice/crio-c.scope/container";

fn node() -> Cgroupfs {
    let files = Cgroupfs::new();
    for (cgroup, cpus) in [("/kubepods.slice", ""), (SCOPE, "2-3"), (SUBGROUP, "2")] {
        files.add(cgroup, cpus);
    }
    files
}

#[tokio::test]
async fn the_subgroup_gets_its_scopes_settings_and_is_repaired() {
    let files = node();
    files.write(SCOPE, "cpu.max", "max 100000");
    let enforcer = Enforcer::start(files.open(), Bus::None).unwrap();
    let pinned = CgroupSettings { no_quota: true, ..CgroupSettings::on("2-3".parse().unwrap()) };
    enforcer.submit([(SCOPE.into(), pinned)].into());
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert_eq!(files.read(SUBGROUP, "cpuset.cpus"), "2-3");
    assert_eq!(enforcer.take_repairs(), []);

    files.write(SUBGROUP, "cpu.max", "200000 100000");
    enforcer.recheck();
    assert_eq!(enforcer.settle(AMPLE).await, Settled::default());
    assert_eq!(files.read(SUBGROUP, "cpu.max"), "max");
    assert_eq!(enforcer.take_repairs(), [SCOPE.into()]);
}

#[test]
fn throttling_counts_on_both_levels() {
    let files = node();
    files.write(SCOPE, "cpu.stat", "usage_usec 900\nnr_throttled 1\nthrottled_usec 10");
    files.write(SUBGROUP, "cpu.stat", "usage_usec 900\nnr_throttled 4\nthrottled_usec 70");
    let usage = files.open().usage(&SCOPE.into()).unwrap().unwrap();
    assert_eq!((usage.cpu.as_micros(), usage.throttled.unwrap().as_micros()), (900, 80));
    assert_eq!(usage.throttled_periods, Some(5));
}

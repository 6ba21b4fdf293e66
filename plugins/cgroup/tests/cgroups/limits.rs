use berth_cgroup::MemoryLimit;
use berth_model::Bandwidth;

use crate::cgroupfs::Cgroupfs;

#[test]
fn the_same_calls_read_and_set_each_versions_files() {
    // Each file, what it holds at first, and what it holds in the end.
    let (v1, v2) = (Cgroupfs::v1(), Cgroupfs::new());
    let v1_files = [
        ("cpu/pod", "cpu.cfs_quota_us", "-1", "25000"),
        ("cpu/pod", "cpu.cfs_period_us", "100000", "50000"),
        ("cpu/pod", "cpu.shares", "2", "1024"),
        ("cpuset/pod", "cpuset.cpus", "0-7", "2-3"),
        ("memory/pod", "memory.limit_in_bytes", "9223372036854771712", "8192"),
        ("memory/pod", "memory.usage_in_bytes", "4096", "4096"),
    ];
    let v2_files = [
        ("pod", "cpu.max", "max 100000", "25000 50000"),
        ("pod", "cpu.weight", "1", "39"),
        ("pod", "cpuset.cpus", "0-7", "2-3"),
        ("pod", "memory.max", "max", "8192"),
        ("pod", "memory.current", "4096", "4096"),
    ];
    v1.add_v1("/pod", "0-7");
    v2.add("/pod", "0-7");
    for (node, files) in [(v1, &v1_files[..]), (v2, &v2_files[..])] {
        for (directory, file, before, _) in files {
            node.write(directory, file, before);
        }
        let (hierarchy, pod) = (node.open(), &"/pod".into());
        assert_eq!(hierarchy.bandwidth(pod).unwrap(), Some(Bandwidth { quota: None, period: 100_000 }));
        assert_eq!(hierarchy.shares(pod).unwrap(), Some(2));
        assert_eq!(hierarchy.memory_limit(pod).unwrap(), Some(MemoryLimit::Unlimited));
        assert_eq!(hierarchy.memory_use(pod).unwrap(), Some(4096));
        assert_eq!(hierarchy.bandwidth(&"/gone".into()).unwrap(), None);

        let half = Bandwidth { quota: Some(25_000), period: 50_000 };
        hierarchy.set_bandwidth(pod, half).unwrap();
        hierarchy.set_shares(pod, 1024).unwrap();
        hierarchy.set_memory_limit(pod, MemoryLimit::Bytes(8192)).unwrap();
        hierarchy.set_cpuset(pod, "2-3".parse().unwrap(), "1".parse().ok()).unwrap();
        for (directory, file, _, after) in files {
            assert_eq!(node.read(directory, file), *after, "{file}");
        }
        assert_eq!(hierarchy.bandwidth(pod).unwrap(), Some(half));
        assert_eq!(hierarchy.memory_limit(pod).unwrap(), Some(MemoryLimit::Bytes(8192)));
        assert_eq!(hierarchy.cpuset(pod).unwrap(), ("2-3".parse().unwrap(), "1".parse().unwrap()));
    }
}

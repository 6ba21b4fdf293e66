use std::collections::BTreeMap;
use std::io::ErrorKind;

use berth_topology::{CpuId, CpuSet};

use super::*;

const QOS: &str = "/pods/qos";
const CGROUPS: [&str; 7] =
    ["/", "/pods", QOS, "/pods/qos/a", "/pods/qos/a/app", "/pods/qos/a/pause", "/pods/qos/b"];

#[test]
fn no_move_from_any_nested_state_breaks_the_subset_rule() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut kernel = Kernel::new("0-5");
        for cgroup in CGROUPS[1..].iter().map(Path::new) {
            let set = part_of(&kernel.sets[cgroup.parent().unwrap()], &mut random);
            kernel.sets.insert(cgroup.into(), set);
        }
        let (before, leads) = (kernel.sets.clone(), random.bool());
        let wanted = part_of(&before[Path::new("/")], &mut random);
        kernel.make(QOS, &wanted.to_string(), leads, &[]).unwrap();

        assert_eq!(kernel.refused, 0, "{before:?} to {wanted}");
        for (cgroup, set) in kernel.sets.iter().filter(|(cgroup, _)| cgroup.starts_with(QOS)) {
            if leads || cgroup == Path::new(QOS) {
                assert_eq!(*set, wanted, "{cgroup:?} from {before:?}");
            } else if before[cgroup].intersects(&wanted) {
                assert_eq!(*set, &before[cgroup] & &wanted, "{cgroup:?} from {before:?}");
            }
        }
    }
}

#[test]
fn the_model_refuses_a_plain_write_in_either_order() {
    let mut kernel = Kernel::new("0-3");
    kernel.make(QOS, "0-1", true, &[]).unwrap();
    for cgroup in [QOS, "/pods/qos/b"] {
        assert!(kernel.set(Path::new(cgroup), &"2-3".parse().unwrap()).is_err());
    }
}

#[test]
fn cgroups_that_come_and_go_midway_are_caught_up_with() {
    let mut kernel = Kernel::new("0-3");
    kernel.before_next_write = Some(|sets| {
        sets.remove(Path::new("/pods/qos/b"));
        sets.insert("/pods/qos/c".into(), sets[Path::new(QOS)].clone());
    });
    kernel.make(QOS, "2-3", true, &[]).unwrap();
    assert_eq!(kernel.refused, 2);
    assert_eq!([QOS, "/pods/qos/c"].map(|cgroup| kernel.cpus(cgroup)), ["2-3", "2-3"]);
}

#[test]
fn a_desired_set_below_is_not_widened_and_one_above_is_a_bound() {
    let (mut kernel, app) = (Kernel::new("0-7"), "/pods/qos/a/app");
    kernel.make(app, "1-2", true, &[QOS]).unwrap();
    kernel.make(QOS, "2-5", true, &[app]).unwrap();
    assert_eq!([app, "/pods/qos/a/pause"].map(|cgroup| kernel.cpus(cgroup)), ["2", "2-5"]);
    kernel.make(app, "4-7", true, &[QOS]).unwrap();
    assert_eq!([app, QOS].map(|cgroup| kernel.cpus(cgroup)), ["4-5", "2-5"]);
    assert!(matches!(kernel.make(app, "7", true, &[QOS]), Err(HierarchyError::OutOfReach { .. })));
}

#[test]
fn a_cpu_that_is_back_online_is_handed_down_and_an_offline_one_is_left_out() {
    let mut kernel = Kernel::new("0-2");
    kernel.sets.insert("/".into(), "0-3".parse().unwrap());
    kernel.make(QOS, "1-4", true, &[]).unwrap();
    assert_eq!(["/pods", QOS, "/pods/qos/a/app"].map(|cgroup| kernel.cpus(cgroup)), ["0-3", "1-3", "1-3"]);
}

type Sets = BTreeMap<PathBuf, CpuSet>;

/// The kernel's rules for a v1 cpuset with tasks in it.
struct Kernel {
    sets: Sets,
    refused: usize,
    before_next_write: Option<fn(&mut Sets)>,
}

impl Kernel {
    fn new(cpus: &str) -> Self {
        let sets = CGROUPS.map(|cgroup| (cgroup.into(), cpus.parse().unwrap())).into();
        Self { sets, refused: 0, before_next_write: None }
    }

    fn make(
        &mut self,
        cgroup: &str,
        cpus: &str,
        leads: bool,
        with_settings: &[&str],
    ) -> Result<(), HierarchyError> {
        let has_settings = |cgroup: &Path| with_settings.iter().any(|own| cgroup == Path::new(own));
        let wanted = &cpus.parse().unwrap();
        Move { root: Path::new("/"), cgroup: Path::new(cgroup), wanted, leads, has_settings }.make(self)
    }

    fn cpus(&self, cgroup: &str) -> String {
        self.sets[Path::new(cgroup)].to_string()
    }
}

impl Tree<CpuId> for Kernel {
    fn get(&self, cgroup: &Path) -> Result<Option<CpuSet>, HierarchyError> {
        Ok(self.sets.get(cgroup).cloned())
    }

    fn set(&mut self, cgroup: &Path, set: &CpuSet) -> Result<(), HierarchyError> {
        if let Some(interfere) = self.before_next_write.take() {
            interfere(&mut self.sets);
        }
        let is_allowed = self.sets.contains_key(cgroup)
            && !set.is_empty()
            && cgroup.parent().is_some_and(|parent| set.is_subset(&self.sets[parent]))
            && self.children(cgroup)?.iter().all(|child| self.sets[child].is_subset(set));
        if !is_allowed {
            self.refused += 1;
            let source = ErrorKind::ResourceBusy.into();
            return Err(HierarchyError::Write { path: cgroup.into(), value: set.to_string(), source });
        }
        self.sets.insert(cgroup.into(), set.clone());
        Ok(())
    }

    fn children(&self, cgroup: &Path) -> Result<Vec<PathBuf>, HierarchyError> {
        Ok(self.sets.keys().filter(|child| child.parent() == Some(cgroup)).cloned().collect())
    }
}

/// Some of `cpus`, and at least one.
fn part_of(cpus: &CpuSet, random: &mut fastrand::Rng) -> CpuSet {
    let one = cpus.iter().nth(random.usize(..cpus.len()));
    cpus.iter().filter(|_| random.bool()).chain(one).collect()
}

//! From the runtime's names for cgroups to paths below the root of the hierarchy.

use berth_model::{CgroupPath, Qos};

/// Where a pod's cgroup is, and what its place says about the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodCgroup {
    /// The pod's own cgroup.
    pub path: CgroupPath,
    /// The class under which the kubelet filed the pod.
    pub qos: Qos,
    /// The QoS cgroups of the same kubelet: the parents of all Burstable and of all BestEffort pods, in that order.
    pub tiers: [CgroupPath; 2],
}

impl PodCgroup {
    /// Reads a sandbox's `cgroup_parent`, as either cgroup driver writes it. Returns `None` for a cgroup that
    /// the kubelet did not make for a pod.
    pub fn parse(cgroup_parent: &str) -> Option<Self> {
        let (driver, names) = Driver::split(cgroup_parent)?;
        let (pod, parents) = names.split_last()?;
        pod.strip_prefix("pod").filter(|uid| !uid.is_empty())?;
        let (qos, root) = match parents {
            [.., "kubepods"] => (Qos::Guaranteed, parents),
            [.., "kubepods", BURSTABLE] => (Qos::Burstable, parents.split_last()?.1),
            [.., "kubepods", BEST_EFFORT] => (Qos::BestEffort, parents.split_last()?.1),
            _ => return None,
        };
        let path = |names: &[&str]| CgroupPath::from(driver.join(names).as_str());
        let tiers = [BURSTABLE, BEST_EFFORT].map(|class| path(&[root, &[class]].concat()));
        Some(Self { path: path(&names), qos, tiers })
    }
}

/// Reads a container's `cgroups_path`: systemd's `SLICE:PREFIX:ID`, or a plain path. Returns `None` for
/// anything that does not name a cgroup below the root.
pub fn container_path(cgroups_path: &str) -> Option<CgroupPath> {
    let path = match cgroups_path.split(':').collect::<Vec<_>>()[..] {
        [path] => Driver::Cgroupfs.join(&components(path)?),
        [slice, prefix, id] if is_name(prefix) && is_name(id) => match Driver::split(slice)? {
            (Driver::Systemd, names) => format!("{}/{prefix}-{id}.scope", Driver::Systemd.join(&names)),
            (Driver::Cgroupfs, _) => return None,
        },
        _ => return None,
    };
    Some(path.as_str().into())
}

/// The systemd unit that owns a cgroup. Units live only in slices; what lies below a scope or a service is
/// that unit's own business, whatever it is called.
pub(crate) fn unit(path: &CgroupPath) -> Option<&str> {
    let names = components(path.as_str())?;
    let (last, parents) = names.split_last()?;
    let in_slices = parents.iter().all(|name| name.ends_with(".slice"));
    (in_slices && [".slice", ".scope", ".service"].iter().any(|kind| last.ends_with(kind))).then_some(last)
}

/// Whether this is the parent of all Burstable or of all BestEffort pods.
pub(crate) fn is_qos_cgroup(path: &str) -> bool {
    Driver::split(path)
        .is_some_and(|(_, names)| matches!(names[..], [.., "kubepods", BURSTABLE | BEST_EFFORT]))
}

/// The cgroups above one, nearest first.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

/// The directory names in a path, unless one of them could lead out of the root.
pub(crate) fn components(path: &str) -> Option<Vec<&str>> {
    let names: Vec<_> = path.strip_prefix('/').unwrap_or(path).split('/').collect();
    names.iter().all(|name| is_name(name)).then_some(names)
}

const BURSTABLE: &str = "burstable";
const BEST_EFFORT: &str = "besteffort";

/// The longest name of a directory. This also bounds the expansion of a slice, which is quadratic.
const NAME_MAX: usize = 255;

/// How the kubelet spells a list of nested names, such as `kubepods`, `burstable`, `pod1`.
#[derive(Clone, Copy)]
enum Driver {
    Cgroupfs,
    Systemd,
}

impl Driver {
    fn split(cgroup: &str) -> Option<(Self, Vec<&str>)> {
        let directories = components(cgroup)?;
        // A slice's name spells out all of its parents, so the rest of the path adds nothing.
        let Some(slice) = directories.last()?.strip_suffix(".slice") else {
            return Some((Self::Cgroupfs, directories));
        };
        slice.split('-').all(is_name).then(|| (Self::Systemd, slice.split('-').collect()))
    }

    fn join(self, names: &[&str]) -> String {
        let directory = |last| match self {
            Self::Cgroupfs => format!("/{}", names[last]),
            Self::Systemd => format!("/{}.slice", names[..=last].join("-")),
        };
        (0..names.len()).map(directory).collect()
    }
}

fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= NAME_MAX && !name.contains(['/', '\0', '\n'])
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_1.slice";

    #[test]
    fn the_class_is_read_from_either_drivers_names() {
        for (parent, qos) in [
            ("kubepods-poda_1.slice", Qos::Guaranteed),
            ("kubepods-burstable-poda_1.slice", Qos::Burstable),
            ("kubepods-besteffort-poda_1.slice", Qos::BestEffort),
            ("/kubepods/poda-1", Qos::Guaranteed),
            ("/kubepods/burstable/poda-1", Qos::Burstable),
            ("/kubepods/besteffort/poda-1", Qos::BestEffort),
            ("/burstable/kubepods/poda-1", Qos::Guaranteed),
        ] {
            assert_eq!(PodCgroup::parse(parent).unwrap().qos, qos, "{parent}");
        }
    }

    #[test]
    fn a_bare_slice_and_its_full_path_are_the_same_cgroup() {
        let pod = PodCgroup::parse("kubepods-burstable-poda_1.slice").unwrap();
        assert_eq!(pod.path.as_str(), POD);
        assert_eq!(PodCgroup::parse(POD), Some(pod));
    }

    #[test]
    fn qos_cgroups_lie_under_the_pods_own_root() {
        let qos_cgroups = |parent| PodCgroup::parse(parent).unwrap().tiers;
        assert_eq!(
            qos_cgroups("kubelet-kubepods-poda.slice"),
            [
                "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice".into(),
                "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice".into(),
            ]
        );
        assert_eq!(
            qos_cgroups("/my-root/kubepods/besteffort/poda"),
            ["/my-root/kubepods/burstable".into(), "/my-root/kubepods/besteffort".into()]
        );
    }

    #[test]
    fn other_cgroups_are_not_pods() {
        for parent in ["", "/", "system.slice", "kubepods-burstable.slice", "/kubepods/pod", "/podman/poda"] {
            assert_eq!(PodCgroup::parse(parent), None, "{parent}");
        }
    }

    #[test]
    fn containers_are_found_under_each_runtime_and_driver() {
        for (given, path) in [
            ("kubepods-burstable-poda_1.slice:cri-containerd:c", format!("{POD}/cri-containerd-c.scope")),
            (&format!("{POD}:crio:c"), format!("{POD}/crio-c.scope")),
            ("/kubepods/poda/c", "/kubepods/poda/c".to_owned()),
            ("/kubepods/poda/crio-c", "/kubepods/poda/crio-c".to_owned()),
        ] {
            assert_eq!(container_path(given).unwrap().as_str(), path);
        }
    }

    #[test]
    fn no_name_leads_out_of_the_root() {
        assert_eq!(PodCgroup::parse("/../kubepods/poda"), None);
        for given in ["", "/", "/a/../..", "//a", "a.slice:crio:../../..", "a--b.slice:crio:c", "a.slice:c"] {
            assert_eq!(container_path(given), None, "{given}");
        }
    }

    #[test]
    fn only_slices_and_what_lies_right_in_them_are_units() {
        assert_eq!(unit(&"/a.slice/a-b.slice".into()), Some("a-b.slice"));
        assert_eq!(unit(&"/a.slice/c.scope".into()), Some("c.scope"));
        assert_eq!(unit(&"/d.service".into()), Some("d.service"));
        assert_eq!(unit(&"/a.slice/c.scope/inner.slice".into()), None);
        assert_eq!(unit(&"/kubepods/poda".into()), None);
    }
}

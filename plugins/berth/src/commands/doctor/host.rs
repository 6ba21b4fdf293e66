//! Where the node's files are: in place, or under `/host` in a pod.

use std::path::{Path, PathBuf};

const MAX_LINKS: usize = 8;

#[derive(Debug, clap::Args)]
pub(super) struct HostArgs {
    /// The container runtime's NRI socket [default: /var/run/nri/nri.sock]
    #[arg(long, value_name = "PATH")]
    nri_socket: Option<PathBuf>,
    /// The folder of the NRI plugins that the runtime starts itself [default: /opt/nri/plugins]
    #[arg(long, value_name = "DIR")]
    nri_plugin_dir: Option<PathBuf>,
    /// The folder of the kubelet's state files [default: /var/lib/kubelet]
    #[arg(long, value_name = "DIR")]
    kubelet_dir: Option<PathBuf>,
    /// The kubelet's pod-resources socket [default: /var/lib/kubelet/pod-resources/kubelet.sock]
    #[arg(long, value_name = "PATH")]
    kubelet_socket: Option<PathBuf>,
    /// The folder of the kubelet's device-plugin sockets [default: /var/lib/kubelet/device-plugins]
    #[arg(long, value_name = "DIR")]
    device_plugin_dir: Option<PathBuf>,
    /// The system bus [default: /run/dbus/system_bus_socket]
    #[arg(long, value_name = "PATH")]
    dbus_socket: Option<PathBuf>,
    /// Where the host's cgroup hierarchy is mounted [default: /sys/fs/cgroup]
    #[arg(long, value_name = "DIR")]
    cgroup_root: Option<PathBuf>,
    /// Where the daemon keeps its state and its sockets [default: /var/lib/berth]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub(super) struct Host {
    pub(super) nri_socket: PathBuf,
    /// `None` in a pod that is not shown that part of the node.
    pub(super) nri_plugin_dir: Option<PathBuf>,
    pub(super) kubelet_dir: PathBuf,
    pub(super) kubelet_socket: PathBuf,
    pub(super) device_plugin_dir: PathBuf,
    pub(super) dbus_socket: PathBuf,
    pub(super) cgroup_root: PathBuf,
    pub(super) state_dir: PathBuf,
}

impl Host {
    pub(super) fn locate(args: &HostArgs) -> Self {
        let mount = Path::new("/host");
        let path = |given: &Option<PathBuf>, default| given.clone().unwrap_or_else(|| find(mount, default));
        Self {
            nri_socket: path(&args.nri_socket, "/var/run/nri/nri.sock"),
            nri_plugin_dir: args.nri_plugin_dir.clone().or_else(|| find_plugins(mount)),
            kubelet_dir: path(&args.kubelet_dir, "/var/lib/kubelet"),
            kubelet_socket: path(&args.kubelet_socket, "/var/lib/kubelet/pod-resources/kubelet.sock"),
            device_plugin_dir: path(&args.device_plugin_dir, "/var/lib/kubelet/device-plugins"),
            dbus_socket: args.dbus_socket.clone().unwrap_or_else(|| find_bus(mount)),
            cgroup_root: path(&args.cgroup_root, "/sys/fs/cgroup"),
            state_dir: path(&args.state_dir, "/var/lib/berth"),
        }
    }
}

/// The node's `path` under `mount` if it is there, and else as it is.
fn find(mount: &Path, path: &str) -> PathBuf {
    // A pod that is shown only parts of the node lacks the link from /var/run.
    let mounted = within(mount, Path::new(&path.replace("/var/run/", "/run/")), MAX_LINKS);
    if mounted.exists() { mounted } else { path.into() }
}

/// systemd's own socket is found from the bus's path, so that must be the node's even if it does not exist.
fn find_bus(mount: &Path) -> PathBuf {
    let beside_systemd = find(mount, "/run/systemd").with_file_name("dbus/system_bus_socket");
    Some(find(mount, "/run/dbus/system_bus_socket")).filter(|bus| bus.exists()).unwrap_or(beside_systemd)
}

/// Follows the node's absolute links inside `mount`, out of which they would lead. MicroK8s has one for the kubelet.
fn within(mount: &Path, path: &Path, links: usize) -> PathBuf {
    let (mut found, mut rest) = (mount.to_owned(), path.strip_prefix("/").unwrap_or(path).components());
    while let Some(part) = rest.next() {
        found.push(part);
        if let Some(target) = found.read_link().ok().filter(|target| links > 0 && target.is_absolute()) {
            return within(mount, &target.join(rest), links - 1);
        }
    }
    found
}

/// Most nodes lack this folder, so its absence means something only where the whole node is in view.
fn find_plugins(mount: &Path) -> Option<PathBuf> {
    let is_partial = mount.join("sys").exists() && !mount.join("etc").exists();
    Some(find(mount, "/opt/nri/plugins")).filter(|found| !is_partial || found.starts_with(mount))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn absolute_links_stay_inside_the_mount() {
        let mount = tempfile::tempdir().unwrap();
        let mount = mount.path();
        fs::create_dir_all(mount.join("snap/kubelet/pod-resources")).unwrap();
        for (link, target) in [("kubelet", "/snap/kubelet"), ("no-such-loop", "/no-such-loop")] {
            std::os::unix::fs::symlink(target, mount.join(link)).unwrap();
        }
        assert_eq!(find(mount, "/kubelet/pod-resources"), mount.join("snap/kubelet/pod-resources"));
        assert_eq!(find(mount, "/no-such-loop"), Path::new("/no-such-loop"));
    }

    #[test]
    fn what_is_mounted_is_preferred() {
        let mount = tempfile::tempdir().unwrap();
        let mount = mount.path();
        fs::create_dir_all(mount.join("sys/fs/cgroup")).unwrap();
        assert_eq!(find(mount, "/sys/fs/cgroup"), mount.join("sys/fs/cgroup"));
        assert_eq!(find(mount, "/var/run/nri"), Path::new("/var/run/nri"));
        assert_eq!(find_plugins(mount), None);

        for folder in ["etc", "run/nri", "opt/nri/plugins"] {
            fs::create_dir_all(mount.join(folder)).unwrap();
        }
        assert_eq!(find(mount, "/var/run/nri"), mount.join("run/nri"));
        assert_eq!(find_plugins(mount), Some(mount.join("opt/nri/plugins")));
    }
}

//! Where the node's files are: in place, or under `/host` in a pod.

use std::path::{Path, PathBuf};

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
            dbus_socket: path(&args.dbus_socket, "/run/dbus/system_bus_socket"),
            cgroup_root: path(&args.cgroup_root, "/sys/fs/cgroup"),
            state_dir: path(&args.state_dir, "/var/lib/berth"),
        }
    }
}

/// The node's `path` under `mount` if it is there, and else as it is.
fn find(mount: &Path, path: &str) -> PathBuf {
    // The node's /var/run is a link to /run, which would lead out of the mount.
    let mounted = mount.join(path.replace("/var/run/", "/run/").trim_start_matches('/'));
    if mounted.exists() { mounted } else { path.into() }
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

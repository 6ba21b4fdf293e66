//! The options of `berth run`.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::args::{DaemonArgs, MachineArgs};
use crate::service::logging::LogArgs;

const EXAMPLES: &str = "\
Examples:
  berth run --cgroup-root /host/sys/fs/cgroup --dev-root /host/dev    As the DaemonSet does
  berth run --node-name node-1 --kubeconfig berth.kubeconfig          On the host, as root";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Settings, or a whole KubeletConfiguration [default: /etc/berth/config.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The name of this node in the cluster
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    pub(super) node_name: String,
    /// The UID of berth's own pod, by which it tells an uninstall from a restart
    #[arg(long, value_name = "UID", env = "POD_UID")]
    pub(super) pod_uid: Option<String>,
    /// How to reach the API server [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub(super) daemon: DaemonArgs,
    /// The container runtime's NRI socket
    #[arg(long, value_name = "PATH", default_value = "/var/run/nri/nri.sock")]
    pub(super) nri_socket: PathBuf,
    /// Have the gate hold back pinned containers while berth does not answer; see docs/strict.md
    #[arg(long)]
    pub(super) strict: bool,
    /// The folder of the NRI plugins that the runtime starts itself, where the gate is looked for
    #[arg(long, value_name = "DIR", default_value = "/opt/nri/plugins")]
    pub(super) nri_plugin_dir: PathBuf,
    /// Serve berth.dev/cpu, through which the kubelet picks devices where CPUs are free; see docs/devices.md
    #[arg(long)]
    pub(super) steer_devices: bool,
    /// Publish the node's NodeReport, for `berth scheduler` and `berth nodes`; see docs/scheduling.md
    #[arg(long)]
    pub(super) report: bool,
    /// Publish a NodeResourceTopology too, for other schedulers
    #[arg(long, requires = "report")]
    pub(super) export_topology: bool,
    /// The folder of the kubelet's state files, for takeover and handback
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    pub(super) kubelet_dir: PathBuf,
    /// The kubelet's pod-resources socket
    #[arg(long, value_name = "PATH", default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    pub(super) kubelet_socket: PathBuf,
    /// The folder of the kubelet's device-plugin sockets
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/device-plugins")]
    pub(super) device_plugin_dir: PathBuf,
    /// Where the host's /dev is mounted
    #[arg(long, value_name = "DIR", default_value = "/dev")]
    pub(super) dev_root: PathBuf,
    /// The system bus, through which systemd is asked to change cgroups
    #[arg(long, value_name = "PATH", default_value = "/run/dbus/system_bus_socket")]
    pub(super) dbus_socket: PathBuf,
    /// Where the host's cgroup hierarchy is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    pub(super) cgroup_root: PathBuf,
    /// Where the host's /proc/irq, /sys/devices and /run are mounted, for isolation; see docs/isolation.md
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub(super) host_root: PathBuf,
    /// Where to read berth's own /proc and /sys/kernel/irq, which need no mount
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub(super) own_root: PathBuf,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9847")]
    pub(super) listen: SocketAddr,
    #[command(flatten)]
    pub(super) log: LogArgs,
    #[command(flatten)]
    pub(super) machine: MachineArgs,
}

//! `berth run`: starts the edges and wires them to the engine.

mod cpi;
mod devices;
mod dispatch;
mod health;
mod hugepages;
mod kubelet;
mod storage;
mod translate;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Context;
use berth_cgroup::{Bus, Enforcer, Hierarchy};
use berth_cluster::{Access, Actor};
use berth_device::{PodResources, Roots};
use berth_engine::Engine;
use berth_managers::TopologyPolicy;
use berth_nri::Plugin;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{Level, info, warn};

use self::cpi::Measuring;
use self::dispatch::{Dispatcher, Inboxes};
use self::health::Health;
use self::hugepages::Hugepages;
use self::kubelet::Kubelet;
use self::storage::StateFile;
use crate::cli::MachineArgs;
use crate::settings::{self, Settings};

const DEFAULT_CONFIG: &str = "/etc/berth/config.yaml";

/// Plugins run in the order of their index. An early one lets later plugins see the placement.
const PLUGIN_INDEX: u8 = 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Settings, or a whole KubeletConfiguration [default: /etc/berth/config.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The name of this node in the cluster
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,
    /// How to reach the API server [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the state file and berth's pod-resources socket are kept
    #[arg(long, value_name = "DIR", default_value = "/var/lib/berth")]
    state_dir: PathBuf,
    /// The container runtime's NRI socket
    #[arg(long, value_name = "PATH", default_value = "/var/run/nri/nri.sock")]
    nri_socket: PathBuf,
    /// The kubelet's pod-resources socket
    #[arg(long, value_name = "PATH", default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    kubelet_socket: PathBuf,
    /// The folder of the kubelet's device-plugin sockets
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/device-plugins")]
    device_plugin_dir: PathBuf,
    /// Where the host's /dev is mounted
    #[arg(long, value_name = "DIR", default_value = "/dev")]
    dev_root: PathBuf,
    /// The system bus, through which systemd is asked to change cgroups
    #[arg(long, value_name = "PATH", default_value = "/run/dbus/system_bus_socket")]
    dbus_socket: PathBuf,
    /// Where the host's cgroup hierarchy is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    cgroup_root: PathBuf,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9847")]
    listen: SocketAddr,
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "BERTH_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    #[command(flatten)]
    machine: MachineArgs,
}

/// Runs the daemon until it is told to stop. Stopping ends any throttle, and containers stay where they are.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(args.log_level)
        .with_target(false)
        .with_writer(std::io::stderr)
        .init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(async {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        tokio::select! {
            outcome = serve(args) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let hierarchy = Hierarchy::open(&args.cgroup_root)?;
    let (storage, saved) = StateFile::open(&args.state_dir)?;
    // First of all, so that not even bad settings make a throttle last.
    for throttle in saved.throttles() {
        cpi::undo_throttle(&hierarchy, throttle);
    }

    let Settings { allocator, resources, cpi } = read_settings(&args)?;
    let hugepages = if args.machine.is_live() { Hugepages::of(&allocator) } else { Hugepages::default() };

    let enforcer = Enforcer::start(hierarchy.clone(), Bus::Socket(args.dbus_socket))?;

    let (watch_sender, watch) = mpsc::channel(64);
    let access = args.kubeconfig.map_or(Access::InCluster, Access::Kubeconfig);
    let actor = Actor::new(args.node_name.clone(), access.clone());
    tokio::spawn(berth_cluster::watch_pods(args.node_name, access, watch_sender));

    let mut registry = Registry::default();
    let (measuring, throttles) =
        Measuring::start(cpi, allocator.machine(), &hierarchy, actor, &mut registry)?;
    let health = Health::serve(args.listen, registry).await?;

    let pod_resources = PodResources::new(args.kubelet_socket);
    let (placements_sender, placements) = mpsc::channel(16);
    let endpoint = args.state_dir.join("pod-resources/kubelet.sock");
    berth_device::serve_pod_resources(&endpoint, pod_resources.clone(), placements_sender)?;

    // Before anything is waited for: after a reboot the kubelet fails pods whose plugin is late.
    let ((questions_sender, questions), (inquiries_sender, inquiries)) = (mpsc::channel(4), mpsc::channel(4));
    let roots = Roots { plugin_dir: args.device_plugin_dir, sysfs: "/sys".into(), dev: args.dev_root };
    tokio::spawn(berth_device::serve_plugins(resources, roots, questions_sender));
    tokio::spawn(devices::inquire(pod_resources.clone(), questions, inquiries_sender));

    // The mode is settled first, so that the runtime's list is answered in it.
    let kubelet = Kubelet::start(pod_resources.clone()).await;
    let engine = Engine::new(allocator, saved, storage, Instant::now());

    let (runtime_sender, runtime) = mpsc::channel(64);
    let plugin = Plugin { socket: args.nri_socket, name: "berth".into(), index: PLUGIN_INDEX };
    tokio::spawn(berth_nri::serve(plugin, runtime_sender));

    let mut dispatcher = Dispatcher {
        measuring,
        engine,
        hierarchy,
        enforcer,
        hugepages,
        kubelet,
        pod_resources,
        health,
        watch,
    };
    dispatcher.run(Inboxes { runtime, inquiries, placements, throttles }).await
}

fn read_settings(args: &Args) -> anyhow::Result<Settings> {
    let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
    let path = args.config.as_deref().or(default);
    let settings = settings::apply(path, args.machine.load()?)?;
    let Settings { allocator, resources, .. } = &settings;
    info!(
        "berth {} with {}: CPUs {}, of which [{}] are reserved",
        env!("CARGO_PKG_VERSION"),
        settings::origin(path),
        allocator.machine().cpus(),
        allocator.reserved_cpus(),
    );
    if !resources.is_empty() && allocator.policy().topology == TopologyPolicy::None {
        warn!("CPUs and memory will not follow devices, since topologyManagerPolicy is none");
    }
    Ok(settings)
}

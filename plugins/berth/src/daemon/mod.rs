//! `berth run`: starts the edges and wires them to the controller.

mod args;
mod control;
mod cpi;
mod cri_o;
mod devices;
mod events;
mod exposure;
mod files;
mod gate;
mod gauges;
mod handover;
mod host;
mod main_loop;
mod metrics;
mod quiet;
mod reporter;
mod rescue;
mod runtime;
mod status;
mod translate;
mod uninstall;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use berth_cgroup::{Bus, Enforcer, Hierarchy};
use berth_cluster::{Access, ApiClient, ClaimReader};
use berth_device::{PodResources, Roots};
use berth_engine::{Controller, Mode};
use berth_isolation::NoiseMeter;
use berth_nri::Plugin;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

pub(crate) use self::args::Args;
use self::cpi::Measuring;
use self::events::Events;
use self::exposure::Exposure;
use self::gate::Gate;
use self::host::{
    Cgroups, Claims, Devices, Kubelet, KubeletFiles, LinuxHost, LiveSettings, PodWatch, Sources, StateFile,
};
use self::main_loop::{Inboxes, MainLoop, Outlets};
use self::metrics::Metrics;
use self::quiet::{Noises, Quieting};
use self::reporter::Reporter;
use self::rescue::Rescues;
use crate::service::{self, Health, Signals, logging};

/// Plugins run in the order of their index. An early one lets later plugins see the placement.
const PLUGIN_INDEX: u8 = 10;

const NOT_READY: &str = "not synchronized with the container runtime; is NRI enabled?\n";

/// Runs the daemon until it is told to stop. Stopping ends any throttle, and containers stay where they are.
pub(crate) fn run(args: Args) -> ExitCode {
    let _flush_at_exit = args.log.start();
    service::run(serve(args))
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let (signals, state_dir) = (Signals::listen()?, &args.daemon.state_dir);
    let hierarchy = Hierarchy::open(&args.cgroup_root)?;
    let (disk, saved) = StateFile::open(state_dir)?;
    let bus = Bus::Socket(args.dbus_socket);
    let mut cgroups = Cgroups::new(hierarchy.clone(), Enforcer::start(hierarchy.clone(), bus.clone())?);
    // First of all, so that not even bad settings make a throttle last.
    for throttle in saved.throttles() {
        throttle.undo(&mut cgroups).unwrap_or_else(|why| warn!("{why}; the throttle stays for now"));
    }

    let mut registry = Registry::default();
    logging::register(&mut registry);
    let access = args.kubeconfig.map_or(Access::InCluster, Access::Kubeconfig);
    let client = ApiClient::new(args.node_name.clone(), access.clone());
    let (events, metrics) = (Events::start(client.clone())?, Metrics::register(&mut registry));
    let sources = Sources::new(args.config, args.machine, state_dir);
    let (mut settings, allocator) =
        LiveSettings::load(sources, events.clone(), metrics.settings_valid.clone()).await?;

    let claims = Claims::new(ClaimReader::new(args.node_name.clone(), access.clone()));
    let (reports, latest) = watch::channel(None);
    if args.report {
        tokio::spawn(berth_scheduler::publish(
            args.node_name.clone(),
            access.clone(),
            latest,
            args.export_topology,
        ));
    }
    let watch = PodWatch::start(args.node_name, access, args.pod_uid.as_deref().map(Into::into));
    let stop = tokio::spawn(uninstall::await_stop(signals, client.clone(), watch.own_daemon_set()));
    let rescues = Rescues::new(client.clone(), events.clone(), &mut registry);
    let gate = Gate::start(state_dir, args.strict.then_some(args.nri_plugin_dir), &mut registry);
    let noises = Noises::start(NoiseMeter::new(args.own_root.clone(), hierarchy.clone()), &mut registry);
    let machine = berth_isolation::Access::new(
        args.host_root,
        args.own_root.join("proc"),
        hierarchy.clone(),
        bus,
        state_dir.clone(),
    );
    let quieting = Quieting::new(machine, noises, events.clone(), &mut registry);
    let (mut measuring, throttles) = Measuring::new(hierarchy, client, &mut registry);
    settings.take_cpi().map(|cpi| measuring.configure(cpi, allocator.machine())).transpose()?;
    let health = Health::serve(args.listen, registry, NOT_READY)?;

    let kubelet = PodResources::new(args.kubelet_socket);
    let ((command_sender, commands), (status_sender, statuses)) = (mpsc::channel(1), mpsc::channel(1));
    let daemon = control::Daemon {
        kubelet: kubelet.clone(),
        commands: Arc::new(command_sender.into()),
        statuses: status_sender,
    };
    control::serve(state_dir, daemon)?;
    let ((placements_sender, placements), (claims_sender, claim_asks)) =
        (mpsc::channel(16), mpsc::channel(16));
    let endpoint = state_dir.join("pod-resources/kubelet.sock");
    berth_device::serve_pod_resources_with_claims(
        &endpoint,
        kubelet.clone(),
        placements_sender,
        claims_sender,
    )?;

    // Before anything is waited for: after a reboot the kubelet fails pods whose plugin is late.
    let ((questions_sender, questions), (inquiries_sender, inquiries)) = (mpsc::channel(4), mpsc::channel(4));
    let ((tokens, offered), plugin_dir) = (watch::channel(Vec::new()), args.device_plugin_dir.clone());
    tokio::spawn(async move { berth_device::serve_tokens(&plugin_dir, offered).await });
    let roots =
        Roots { plugin_dir: args.device_plugin_dir, sysfs: "/sys".into(), dev: args.dev_root.clone() };
    tokio::spawn(devices::serve(settings.resources(), roots, kubelet.clone(), questions_sender));
    tokio::spawn(devices::inquire(kubelet.clone(), questions, inquiries_sender));

    let mut controller = Controller::new(allocator, cgroups.nesting(), saved, Instant::now());
    controller.set_strict(args.strict);
    controller.set_steering(args.steer_devices);
    controller.set_reporting(args.report);
    let (kubelet, devices) = (Kubelet::start(kubelet.clone()), Devices::new(kubelet));
    let kubelet_files = KubeletFiles::new(args.kubelet_dir);
    let mut host = LinuxHost { watch, disk, cgroups, kubelet, devices, claims, kubelet_files, settings };
    // The mode is settled first, so that the runtime's list is answered in it.
    settle_mode(&mut controller, &mut host).await;

    let (runtime_sender, runtime) = mpsc::channel(64);
    let plugin = Plugin { socket: args.nri_socket, name: "berth".into(), index: PLUGIN_INDEX };
    tokio::spawn(berth_nri::serve(plugin, runtime_sender));

    let inboxes =
        Inboxes { runtime, inquiries, throttles, commands, statuses, placements, claims: claim_asks, stop };
    let outlets = Outlets {
        reporter: Reporter::new(events, metrics),
        measuring,
        quieting,
        health,
        gate,
        exposure: Exposure::start(state_dir),
        rescues,
        tokens,
        reports,
    };
    MainLoop::new(controller, host, outlets, args.dev_root).run(inboxes).await
}

/// Takes in the kubelet's first answer.
async fn settle_mode(controller: &mut Controller, host: &mut LinuxHost) {
    let saved = controller.view().mode();
    controller.handle(host.kubelet.next().await, host);
    // Only a change of mode is announced, and the mode that berth starts in is worth a line too.
    match controller.view().mode() {
        mode if mode != saved => {}
        mode @ Mode::Enforce => info!("{mode}"),
        mode @ Mode::Observe => warn!("{mode}"),
    }
}

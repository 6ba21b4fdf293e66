//! `berth run`: starts the edges and wires them to the engine.

mod args;
mod control;
mod cpi;
mod devices;
mod dispatch;
mod events;
mod gauges;
mod handover;
mod health;
mod hugepages;
mod kubelet;
mod logging;
mod metrics;
mod reload;
mod report;
mod runtime;
mod snapshots;
mod sources;
mod status;
mod storage;
mod translate;
mod uninstall;
mod waiting;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;
use berth_cgroup::{Bus, Enforcer, Hierarchy, Version};
use berth_cluster::{Access, Actor};
use berth_device::{PodResources, Roots};
use berth_engine::{Engine, Nesting};
use berth_nri::Plugin;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tracing::{error, info};

pub(crate) use self::args::Args;
use self::cpi::Measuring;
use self::dispatch::{Dispatcher, Inboxes};
use self::events::Events;
use self::handover::Handover;
use self::health::Health;
use self::hugepages::Hugepages;
use self::kubelet::Kubelet;
use self::metrics::Metrics;
use self::sources::Sources;
use self::storage::StateFile;
use self::uninstall::Installation;
use self::waiting::Waiting;
use crate::settings::Settings;

/// Plugins run in the order of their index. An early one lets later plugins see the placement.
const PLUGIN_INDEX: u8 = 10;

/// Runs the daemon until it is told to stop. Stopping ends any throttle, and containers stay where they are.
pub(crate) fn run(args: Args) -> ExitCode {
    let _flush_at_exit = args.log.start();
    // Through the log, so that this line too is in its format.
    block_on(args).inspect_err(|error| error!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn block_on(args: Args) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(serve(args));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let signals = Signals::listen()?;
    let hierarchy = Hierarchy::open(&args.cgroup_root)?;
    let (storage, saved) = StateFile::open(&args.daemon.state_dir)?;
    // First of all, so that not even bad settings make a throttle last.
    for throttle in saved.throttles() {
        cpi::undo_throttle(&hierarchy, throttle);
    }

    let mut sources = Sources::new(args.config, args.machine, &args.daemon.state_dir);
    sources.look();
    let loaded = sources.loaded().await?;
    info!("berth {}: {}", env!("CARGO_PKG_VERSION"), reload::summary(&loaded));

    let enforcer = Enforcer::start(hierarchy.clone(), Bus::Socket(args.dbus_socket))?;

    let (watch_sender, watch) = mpsc::channel(64);
    let access = args.kubeconfig.map_or(Access::InCluster, Access::Kubeconfig);
    let actor = Actor::new(args.node_name.clone(), access.clone());
    tokio::spawn(berth_cluster::watch_pods(args.node_name, access, watch_sender));

    let mut registry = Registry::default();
    logging::register(&mut registry);
    let (events, metrics) = (Events::start(actor.clone())?, Metrics::register(&mut registry));
    reload::report(&loaded, &events, &metrics);
    let Settings { allocator, resources, cpi } = loaded.settings;
    let hugepages = Hugepages::of(&allocator, sources.is_live());
    let (mut measuring, throttles) = Measuring::new(hierarchy.clone(), actor.clone(), &mut registry);
    measuring.configure(cpi, allocator.machine())?;
    let health = Health::serve(args.listen, registry)?;

    let calls = control::serve(&args.daemon.state_dir)?;
    let pod_resources = PodResources::new(args.kubelet_socket);
    let (placements_sender, placements) = mpsc::channel(16);
    let endpoint = args.daemon.state_dir.join("pod-resources/kubelet.sock");
    berth_device::serve_pod_resources(&endpoint, pod_resources.clone(), placements_sender)?;

    // Before anything is waited for: after a reboot the kubelet fails pods whose plugin is late.
    let ((questions_sender, questions), (inquiries_sender, inquiries)) = (mpsc::channel(4), mpsc::channel(4));
    let roots = Roots { plugin_dir: args.device_plugin_dir, sysfs: "/sys".into(), dev: args.dev_root };
    let resources = watch::Sender::new(resources);
    tokio::spawn(devices::serve(resources.subscribe(), roots, pod_resources.clone(), questions_sender));
    tokio::spawn(devices::inquire(pod_resources.clone(), questions, inquiries_sender));

    // The mode is settled first, so that the runtime's list is answered in it.
    let kubelet = Kubelet::start(pod_resources.clone()).await;
    let mut engine = Engine::new(allocator, saved, storage, Instant::now());
    engine.set_nesting(match hierarchy.version() {
        Version::V1 => Nesting::Subset,
        Version::V2 => Nesting::Intersect,
    });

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
        events,
        metrics,
        sources,
        resources,
        handover: Handover::new(args.kubelet_dir),
        installation: Installation::new(actor, args.pod_uid.as_deref().map(Into::into)),
        watch,
        waiting: Waiting::default(),
        resizes: Vec::new(),
        upkeep: dispatch::upkeep_timer(),
    };
    dispatcher.run(Inboxes { runtime, inquiries, placements, throttles, calls, signals }).await
}

/// The signals that tell berth to stop.
struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]))
    }

    async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

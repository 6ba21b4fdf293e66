//! `berth scheduler`. See `docs/scheduling.md`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use berth_cluster::Access;
use berth_scheduler::{Cluster, Extender};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::service::logging::{self, LogArgs};
use crate::service::{self, Health, Signals};

const EXAMPLES: &str = "\
Examples:
  berth scheduler                                   Beside kube-scheduler in one pod, as the chart does
  berth scheduler --kubeconfig scheduler.conf       Beside a cluster's own kube-scheduler";

const NOT_READY: &str = "the nodes' reports and the pods have not been listed; see the log\n";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// How to reach the API server [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve kube-scheduler. Whoever can connect can bind pods
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9848")]
    extender: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9849")]
    listen: SocketAddr,
    /// Which of the nodes that have room to prefer
    #[arg(long, value_name = "STRATEGY", default_value = "pack")]
    scoring: Scoring,
    /// The share of the nodes with room that is enough to choose from; 0 is kube-scheduler's default
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    percentage_of_nodes_to_score: u8,
    /// How long a node's report may be overdue before every pod may go there
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    silence: Duration,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Scoring {
    /// The tightest NUMA node, so that room stays for large pods
    Pack,
    /// The emptiest
    Spread,
}

pub(crate) fn run(args: Args) -> ExitCode {
    let _flush_at_exit = args.log.start();
    service::run(serve(args))
}

async fn serve(
    Args { kubeconfig, extender: address, listen, scoring, percentage_of_nodes_to_score, silence, .. }: Args,
) -> anyhow::Result<()> {
    let (mut signals, mut registry) = (Signals::listen()?, Registry::default());
    logging::register(&mut registry);
    let scoring = match scoring {
        Scoring::Pack => berth_scheduler::Scoring::Pack,
        Scoring::Spread => berth_scheduler::Scoring::Spread,
    };
    let access = kubeconfig.map_or(Access::InCluster, Access::Kubeconfig);
    let cluster = Cluster::new(scoring, silence).sampling(percentage_of_nodes_to_score);
    let extender = Extender::new(cluster, access, &mut registry);
    let health = Health::serve(listen, registry, NOT_READY)?;

    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another with --extender"))?;
    info!("serving kube-scheduler on {}", listener.local_addr()?);
    if !address.ip().is_loopback() {
        warn!("{address} is not a loopback address, and whoever can reach it can bind pods");
    }
    let ready = async {
        extender.synchronized().await;
        health.set_synchronized(true);
    };
    tokio::select! {
        _ = async { tokio::join!(extender.clone().run(listener), ready) } => {}
        () = signals.received() => {}
    }
    Ok(())
}

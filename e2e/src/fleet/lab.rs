//! One run's cluster. The chart supplies its definitions, its rights and the scheduler's configuration.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_cluster::Access;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::Bench;
use super::api::Api;
use super::node::{self, ALLOCATABLE_CPUS, Habits, Journal};
use crate::berth::NAMESPACE;
use crate::chart::Chart;
use crate::cluster::Cluster;
use crate::files;
use crate::node::Node;
use crate::process::{Service, tethered};

pub(super) const REPORTS: &str = "/apis/berth.dev/v1alpha1/nodereports";
pub(super) const EXTENDER: &str = "berth";
pub(super) const SCHEDULER: &str = "kube-scheduler";

pub(super) struct Lab<'a> {
    bench: &'a Bench,
    pub(super) api: Api,
    pub(super) journal: Journal,
    /// Dropping it ends the nodes.
    _nodes: Option<oneshot::Sender<()>>,
    cluster: Cluster,
}

/// What binds the pods.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheduler {
    Berth,
    /// With this `percentageOfNodesToScore`, of which 0 is the default.
    Stock(u8),
    /// The stock one with its defaults, and an extender that does nothing and does not bind.
    IdleExtender,
}

impl<'a> Lab<'a> {
    /// Nodes with these habits, and berth's scheduler.
    pub(super) async fn running(bench: &'a Bench, nodes: usize, habits: Habits) -> Result<Self> {
        let mut lab = Self::empty(bench, nodes).await?;
        lab.start_nodes(nodes, habits).await?;
        lab.start_scheduler(Scheduler::Berth).await.map(|()| lab)
    }

    /// Node objects with nothing behind them, and no scheduler.
    pub(super) async fn empty(bench: &'a Bench, nodes: usize) -> Result<Self> {
        let cluster = Cluster::api_only(&bench.assets, &["MutatingAdmissionPolicy"], &bench.folder)?;
        let values = json!({"scheduler": {"enabled": true, "namespaces": ["telco"]}, "reports": {"nodeResourceTopology": true}});
        Chart(cluster.node()).deploy(&values)?;
        cluster.node().kubectl(&["wait", "--for=condition=Established", "crd", "--all"])?;
        let api = Api::new(&cluster.node().folder().join("kubeconfig")).await?;
        let room = json!({"cpu": ALLOCATABLE_CPUS.to_string(), "memory": "512Gi", "pods": "110"});
        let node = |number| json!({"metadata": {"name": node_name(number)}, "status": {"capacity": room, "allocatable": room}});
        api.create("/api/v1/nodes", (0..nodes).map(node)).await?;
        let lab = Self { bench, api, journal: Journal::default(), _nodes: None, cluster };
        lab.add_default_account("default").await.map(|()| lab)
    }

    /// For kubectl.
    pub(super) fn host(&self) -> &Node {
        self.cluster.node()
    }

    /// Pods are rejected without it.
    pub(super) async fn add_default_account(&self, namespace: &str) -> Result<()> {
        self.api
            .create(
                &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
                [json!({"metadata": {"name": "default"}})],
            )
            .await
    }

    /// Each has the rights of berth's pod on that node. Returns once all have reported.
    pub(super) async fn start_nodes(&mut self, count: usize, habits: Habits) -> Result<()> {
        let mut nodes = Vec::new();
        for number in 0..count {
            let access = Access::Kubeconfig(self.kubeconfig("berth", Some(&node_name(number))).await?);
            nodes.push((node_name(number), access, number as u64, self.journal.clone()));
        }
        let (stop, stopped) = oneshot::channel::<()>();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::spawn(move || {
            runtime.block_on(async {
                let nodes = nodes
                    .into_iter()
                    .map(|(name, access, seed, journal)| node::run(name, access, habits, seed, journal));
                tokio::select! {
                    Err(error) = try_join_all(nodes) => eprintln!("a simulated node has failed: {error:#}"),
                    _ = stopped => {}
                }
            });
        });
        self._nodes = Some(stop);
        self.until("every node has reported", async || {
            let reports = self.api.get(REPORTS).await?["items"].as_array().map_or(0, Vec::len);
            ensure!(habits.are_quiet || reports == count, "{reports} have");
            Ok(())
        })
        .await
    }

    /// It takes the pods with `schedulerName: berth`, whichever it is.
    pub(super) async fn start_scheduler(&self, scheduler: Scheduler) -> Result<()> {
        let (host, kubeconfig) = (self.host(), self.kubeconfig("berth-scheduler", None).await?);
        let chart =
            self.api.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/berth-scheduler")).await?;
        let chart = chart["data"]["config.yaml"]
            .as_str()
            .context("the chart has no configuration for the scheduler")?;
        let config = match scheduler {
            Scheduler::Berth => {
                let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.to_string();
                let mut command = tethered(&self.bench.berth);
                command
                    .args(["scheduler", "--listen=127.0.0.1:0", "--extender", &address, "--kubeconfig"])
                    .arg(&kubeconfig);
                host.services.add(Service::start(EXTENDER, host.folder(), command)?);
                self.await_extender(1).await?;
                chart.replace("127.0.0.1:9848", &address)
            }
            Scheduler::IdleExtender => chart
                .replace("127.0.0.1:9848", &super::idle_extender::serve()?.to_string())
                .replace("percentageOfNodesToScore: 100", "")
                .replace("bindVerb: bind", ""),
            Scheduler::Stock(share) => {
                let (stock, _) =
                    chart.split_once("extenders:").context("the configuration has no extender")?;
                stock.replace("percentageOfNodesToScore: 100", &format!("percentageOfNodesToScore: {share}"))
            }
        };
        // An earlier one's lease would take 15 seconds to lapse.
        host.kubectl(&["delete", "leases", "--all", "--namespace", NAMESPACE])?;
        let client = json!({"kubeconfig": kubeconfig, "qps": 5000, "burst": 5000});
        files::write(
            &host.folder().join("scheduler.yaml"),
            format!("{config}\nclientConnection: {client}\n"),
        )?;
        let mut command = tethered(self.bench.assets.program(SCHEDULER));
        command.args(["--config=scheduler.yaml", "--secure-port=0"]);
        host.services.add(Service::start(SCHEDULER, host.folder(), command)?);
        Ok(())
    }

    /// Kills it, and returns once its successor knows the cluster. `away` runs in between.
    pub(super) async fn restart_extender(&self, away: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
        let mut extender = self.host().services.take(EXTENDER).context("the extender does not run")?;
        extender.kill();
        away().await?;
        self.host().services.add(extender.start_again()?);
        self.await_extender(2).await
    }

    /// Waits until the nodes have tried every bound pod, and fails if any was ever refused.
    pub(super) async fn expect_none_stranded(&self) -> Result<()> {
        self.await_nodes().await?;
        let refused = &self.journal.entries().refused;
        ensure!(
            refused.is_empty(),
            "{} pods were refused, such as {:?}",
            refused.len(),
            refused.first_key_value()
        );
        Ok(())
    }

    pub(super) async fn await_nodes(&self) -> Result<()> {
        self.until("the nodes have tried every pod", async || {
            let (pods, entries) = (self.api.pods(), self.journal.entries());
            let mut bound = pods.iter().filter(|(_, pod)| pod.node.is_some()).map(|(name, _)| name);
            let untried =
                bound.find(|name| !entries.started.contains(*name) && !entries.refused.contains_key(*name));
            ensure!(untried.is_none(), "{untried:?} is left");
            Ok(())
        })
        .await
    }

    /// Polls, and lets the suite's own watch go on meanwhile.
    pub(super) async fn until<T>(&self, goal: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            self.host().services.ensure_running()?;
            match attempt().await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                outcome => return outcome.with_context(|| format!("gave up waiting until {goal}")),
            }
        }
    }

    /// A file that lets in one of the chart's accounts, with a token that names `node`.
    pub(super) async fn kubeconfig(&self, account: &str, node: Option<&str>) -> Result<PathBuf> {
        let bound = node.map(|name| json!({"apiVersion": "v1", "kind": "Node", "name": name}));
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let request = self.api.call("POST", &path, &json!({"spec": {"boundObjectRef": bound}})).await?;
        let folder = self.host().folder();
        let mut config: Value = serde_json::from_slice(&files::read(&folder.join("kubeconfig"))?)?;
        config["users"][0]["user"]["token"] = request["status"]["token"].clone();
        let file = folder.join(format!("kubeconfig-{}", node.unwrap_or(account)));
        files::write(&file, config.to_string()).map(|()| file)
    }

    async fn await_extender(&self, starts: usize) -> Result<()> {
        self.until("the extender is synchronized", async || {
            let log = String::from_utf8(files::read(&self.host().folder().join("berth.log"))?)?;
            ensure!(log.matches("synchronized with").count() >= starts, "its log is: {log}");
            Ok(())
        })
        .await
    }
}

pub(super) fn node_name(number: usize) -> String {
    format!("node-{number}")
}

//! berth's device plugin: one socket for each configured resource, and one for tokens. See `docs/device-plugin.md`.

mod hardware;
mod preference;
mod registration;
mod renamed;
mod service;
mod stock;
#[cfg(test)]
mod tests;
mod tokens;

#[allow(unreachable_pub, reason = "generated code")]
mod proto {
    tonic::include_proto!("v1beta1");
}

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_managers::{Device, DeviceId, ResourceName};
use futures::future::join_all;
use tokio::sync::{mpsc, oneshot, watch};

use self::hardware::Hardware;
use self::renamed::Renamed;
use self::stock::Stock;
pub use self::tokens::serve_tokens;
use crate::{PodResources, Resource, discovery};

/// Where the host's folders are.
#[derive(Clone, Debug)]
pub struct Roots {
    /// The folder with the kubelet's registration socket.
    pub plugin_dir: PathBuf,
    /// Where sysfs is mounted.
    pub sysfs: PathBuf,
    /// Where the host's `/dev` is mounted.
    pub dev: PathBuf,
}

/// The kubelet's question which devices to give one container. A reply that takes over a second is not used.
#[derive(Debug)]
pub struct Question {
    /// The resource.
    pub resource: ResourceName,
    /// What may be chosen, in order of preference.
    pub available: Vec<Device>,
    /// What must be, since an init container has it.
    pub must_include: Vec<Device>,
    /// How many in all.
    pub count: usize,
    /// For the choice.
    pub reply: oneshot::Sender<Vec<DeviceId>>,
}

/// Serves `resources` to whichever kubelet comes, until dropped. With no resources it returns at once.
pub async fn serve_plugins(
    resources: Vec<Resource>,
    roots: Roots,
    kubelet: PodResources,
    questions: mpsc::Sender<Question>,
) {
    serve(resources, roots, kubelet, questions, Duration::from_secs(1)).await;
}

/// The sockets are looked at every `tick`, and the devices every third.
async fn serve(
    resources: Vec<Resource>,
    roots: Roots,
    kubelet: PodResources,
    questions: mpsc::Sender<Question>,
    tick: Duration,
) {
    if resources.is_empty() {
        return;
    }
    let stocks = resources.iter().map(|_| watch::Sender::default()).collect();
    let mut keeper = Keeper {
        resources: resources.into(),
        roots: roots.clone(),
        stocks,
        renamed: Renamed::new(kubelet),
        warned: BTreeSet::new(),
        offered: BTreeSet::new(),
    };
    // An empty first list would fail the pods that the kubelet is admitting.
    keeper.refresh().await;

    let plugins = keeper.resources.iter().zip(&keeper.stocks).map(|(resource, stock)| {
        let plugin =
            Hardware { resource: resource.clone(), stock: stock.subscribe(), questions: questions.clone() };
        registration::maintain(Arc::new(plugin), &roots.plugin_dir, tick)
    });
    let plugins = join_all(plugins);
    let follow = async {
        loop {
            tokio::time::sleep(3 * tick).await;
            keeper.refresh().await;
        }
    };
    tokio::join!(plugins, follow);
}

/// Keeps each resource's stock up to date. Calls are answered from the stock, so none waits for sysfs.
struct Keeper {
    resources: Arc<[Resource]>,
    roots: Roots,
    stocks: Vec<watch::Sender<Stock>>,
    renamed: Renamed,
    warned: BTreeSet<String>,
    offered: discovery::Offered,
}

impl Keeper {
    async fn refresh(&mut self) {
        let (resources, roots, before) = (self.resources.clone(), self.roots.clone(), self.offered.clone());
        let survey = tokio::task::spawn_blocking(move || {
            discovery::survey(&resources, &roots.sysfs, &roots.dev, &before)
        });
        // This fails only while the runtime shuts down.
        let Ok(mut survey) = survey.await else { return };
        self.renamed.withhold(&self.resources, &mut survey.units).await;
        survey.warnings.difference(&self.warned).for_each(|warning| tracing::warn!("{warning}"));
        self.offered = survey.offered();
        self.warned = survey.warnings;
        for ((resource, stock), units) in self.resources.iter().zip(&self.stocks).zip(survey.units) {
            stock.send_if_modified(|stock| stock.update(resource, units));
        }
    }
}

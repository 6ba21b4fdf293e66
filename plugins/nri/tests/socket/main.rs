//! The plugin against the mock runtime, over a real socket. Each test plays the plugin's owner.
#![cfg(test)]

mod connection;
mod events;

use std::time::Duration;

use berth_nri::testing::{Options, Runtime};
use berth_nri::{Adjustment, Container, Event, Plugin, Pod, Resources, Update};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

/// Takes the next event, which must match the pattern.
macro_rules! next_event {
    ($events:expr, $pattern:pat $(if $guard:expr)? => $then:expr) => {
        match $events.recv().await.expect("the plugin has ended") {
            $pattern $(if $guard)? => $then,
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
use next_event;

struct Node {
    runtime: Runtime,
    events: mpsc::Receiver<Event>,
    serving: JoinHandle<()>,
    _dir: TempDir,
}

impl Node {
    /// A plugin that has not been accepted yet, beside a runtime with pod `p` and container `old`.
    async fn new(options: Options, index: u8) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("nri.sock");
        let (sender, events) = mpsc::channel(1);
        let plugin = Plugin { socket: socket.clone(), name: "test".into(), index };
        let serving = tokio::spawn(berth_nri::serve(plugin, sender));
        // The plugin's first attempt finds no socket.
        tokio::task::yield_now().await;
        let mut runtime = Runtime::listen(socket, options).unwrap();
        runtime.run_pod(&pod("p")).await.unwrap();
        runtime.create(&container("old")).await.unwrap();
        runtime.start("old").await.unwrap();
        Self { runtime, events, serving, _dir: dir }
    }

    async fn connected(options: Options) -> Self {
        let mut node = Self::new(options, 7).await;
        node.accept().await;
        node
    }

    /// Returns what the plugin was told in Synchronize.
    async fn accept(&mut self) -> (Vec<Pod>, Vec<Container>) {
        let plugin = async {
            next_event!(self.events, Event::Synchronize { pods, containers, reply, .. } => {
                reply.send(Vec::new());
                (pods, containers)
            })
        };
        let (accepted, seen) = tokio::join!(self.runtime.accept(), plugin);
        accepted.unwrap();
        seen
    }
}

/// A timeout that no busy machine reaches.
fn options() -> Options {
    Options { request_timeout: Duration::from_secs(120), ..Options::default() }
}

fn pod(id: &str) -> Pod {
    Pod { id: id.into(), uid: format!("uid-{id}"), cgroup_parent: "/kubepods".into(), ..Pod::default() }
}

fn container(id: &str) -> Container {
    let resources = Resources { cpu_shares: Some(1024), cpu_quota: Some(100_000), ..Resources::default() };
    Container { id: id.into(), pod_id: "p".into(), name: "app".into(), resources, ..Container::default() }
}

fn cpus(list: &str) -> Adjustment {
    Adjustment { cpus: Some(list.into()), ..Adjustment::default() }
}

fn update(id: &str, list: &str) -> Update {
    Update { container_id: id.into(), adjust: cpus(list) }
}

//! A one-node cluster: the control plane on the host's loopback, the node in a guest.
//!
//! Only the node is emulated, which leaves the slow CPU to the kubelet, the runtime and berth.

mod control_plane;
mod guest;

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use self::control_plane::ControlPlane;
pub(crate) use self::control_plane::Kubeconfig;
pub(crate) use self::guest::Hardware;
use crate::assets::Assets;
use crate::files;
use crate::node::Node;
use crate::process::Service;
use crate::wait::{self, Hopeless};

/// The running processes. Dropping this ends them all and leaves the logs.
pub(crate) struct Cluster {
    node: Node,
    services: Vec<Service>,
    _lock: File,
}

/// Where the cluster's parts listen, all on the host's loopback.
#[derive(Clone, Copy)]
struct Ports {
    api: u16,
    etcd: u16,
    etcd_peer: u16,
    kubelet: u16,
    ssh: u16,
}

impl Cluster {
    /// Boots from a clean disk and returns once the node can run pods. `folder` is emptied first.
    pub(crate) fn boot(assets: &Assets, hardware: &Hardware, folder: &Path) -> Result<Self> {
        let lock = claim(folder)?;
        let node = Node::new(assets, folder)?;
        let folder = node.folder().to_owned();
        let mut cluster = Self { node, services: Vec::new(), _lock: lock };
        let ports = Ports::free().context("cannot find free ports")?;

        cluster.services.push(guest::start(assets, hardware, ports, &folder)?);
        let control_plane = ControlPlane::prepare(assets, ports, &folder)?;
        wait::step("starting the control plane", || cluster.start_control_plane(&control_plane))?;
        wait::step(&format!("booting a guest with {hardware}"), || cluster.connect())?;
        wait::step("starting containerd and the kubelet", || {
            cluster.node.import_image(&assets.guest_file("workload.tar"))?;
            cluster.node.start_kubelet(&control_plane.guest_kubeconfig()?, ports.kubelet)?;
            cluster.until("the node takes pods", Node::ensure_schedulable)
        })
        .inspect_err(|_| cluster.node.save_logs("boot"))?;
        Ok(cluster)
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    /// Keeps the cluster up for other runs and for people. Returns only if a part of it dies.
    pub(crate) fn hold(mut self) -> Result<()> {
        println!("the node is up; Ctrl-C ends it\n{}", self.node.directions());
        loop {
            self.services.iter_mut().try_for_each(Service::ensure_running)?;
            sleep(Duration::from_secs(1));
        }
    }

    fn start_control_plane(&mut self, control_plane: &ControlPlane) -> Result<()> {
        self.services.extend(control_plane.start_api()?);
        self.until("the API server is ready", |node| node.kubectl(&["get", "--raw=/readyz"]).map(drop))?;
        self.services.extend(control_plane.start_controllers()?);
        Ok(())
    }

    fn connect(&mut self) -> Result<()> {
        self.until("the guest answers (see console.log)", |node| node.ssh("true").map(drop))?;
        self.services.push(self.node.share_connection()?);
        Ok(())
    }

    /// Waits for the node, but not once a process that it needs has died.
    fn until(&mut self, goal: &str, attempt: impl Fn(&Node) -> Result<()>) -> Result<()> {
        wait::until(goal, || {
            self.services.iter_mut().try_for_each(Service::ensure_running).context(Hopeless)?;
            attempt(&self.node)
        })
    }
}

impl Ports {
    fn free() -> Result<Self> {
        // The listeners are held to the end, so that the ports differ.
        let mut held = Vec::new();
        let mut next = || -> Result<u16> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let port = listener.local_addr()?.port();
            held.push(listener);
            Ok(port)
        };
        Ok(Self { api: next()?, etcd: next()?, etcd_peer: next()?, kubelet: next()?, ssh: next()? })
    }
}

/// Empties a run's folder, unless a running cluster is using it.
fn claim(folder: &Path) -> Result<File> {
    let path = folder.with_extension("lock");
    let lock = fs::create_dir_all(folder)
        .and_then(|()| File::create(&path))
        .with_context(|| format!("cannot create {}", path.display()))?;
    lock.try_lock()
        .with_context(|| format!("a node is already up in {}; end it, or pass REUSE=1", folder.display()))?;
    files::recreate(folder)?;
    // It is about to hold the cluster's credentials.
    fs::set_permissions(folder, Permissions::from_mode(0o700))
        .with_context(|| format!("cannot restrict {}", folder.display()))?;
    Ok(lock)
}

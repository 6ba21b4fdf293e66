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
pub(crate) use self::control_plane::{API_SERVER, Kubeconfig};
pub(crate) use self::guest::{Hardware, KERNEL_ARGS_FILE};
use crate::assets::Assets;
use crate::files;
use crate::node::Node;
use crate::wait;

/// The running processes. Dropping this ends them all and leaves the logs.
pub(crate) struct Cluster {
    node: Node,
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
    pub(crate) fn boot(
        assets: &Assets,
        hardware: &Hardware,
        feature_gates: &[&str],
        folder: &Path,
    ) -> Result<Self> {
        let lock = claim(folder)?;
        let node = Node::new(assets, folder)?;
        let ports = Ports::free().context("cannot find free ports")?;

        node.services.add(guest::start(assets, hardware, ports, node.folder())?);
        let control_plane = ControlPlane::prepare(assets, ports, feature_gates, node.folder())?;
        wait::step("starting the control plane", || {
            control_plane.start_api()?.into_iter().for_each(|service| node.services.add(service));
            node.await_api_server()?;
            control_plane.start_controllers()?.into_iter().for_each(|service| node.services.add(service));
            Ok(())
        })?;
        wait::step(&format!("booting a guest with {hardware}"), || {
            node.until("the guest answers (see console.log)", || node.ssh("true").map(drop))?;
            node.share_connection()
        })?;
        wait::step("starting the runtime and the kubelet", || {
            node.import_image(&assets.guest_file("workload.tar"))?;
            node.start_kubelet(&control_plane.guest_kubeconfig()?, ports.kubelet)?;
            node.until("the node takes pods", || node.ensure_schedulable())
        })
        .inspect_err(|_| node.save_logs("boot"))?;
        node.verify_kind()?;
        Ok(Self { node, _lock: lock })
    }

    /// Starts only etcd and the API server. What is called the node then serves for kubectl and Helm alone.
    #[cfg(feature = "fleet")]
    pub(crate) fn api_only(assets: &Assets, feature_gates: &[&str], folder: &Path) -> Result<Self> {
        let (lock, node) = (claim(folder)?, Node::new(assets, folder)?);
        let ports = Ports::free().context("cannot find free ports")?;
        let control_plane = ControlPlane::prepare(assets, ports, feature_gates, node.folder())?;
        control_plane.start_api()?.into_iter().for_each(|service| node.services.add(service));
        node.await_api_server()?;
        Ok(Self { node, _lock: lock })
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    /// Keeps the cluster up for other runs and for people. Returns only if a part of it dies.
    pub(crate) fn hold(self) -> Result<()> {
        println!("the node is up; Ctrl-C ends it\n{}", self.node.directions());
        loop {
            self.node.services.ensure_running()?;
            sleep(Duration::from_secs(1));
        }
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

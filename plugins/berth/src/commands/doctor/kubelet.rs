//! The kubelet's policies, its state files and its sockets.

use berth_device::{AskError, Managed, PodResources};

use super::{Finding, Host, TIMEOUT, socket};
use crate::migration;

const MIGRATE: &str = "Install berth, then hand the node over with `berth takeover`, as docs/migration.md \
                       describes. It needs no drain.";
const SET_ASIDE: &str = "The kubelet will not start again on such a file. Move cpu_manager_state and \
                         memory_manager_state away, or see docs/migration.md if you are handing the node back.";
const START: &str = "Start the kubelet. If its root is not /var/lib/kubelet, give berth the paths with \
                     --kubelet-dir, --kubelet-socket and --device-plugin-dir.";

pub(super) async fn check(host: &Host) -> Finding {
    let policies = match PodResources::new(host.kubelet_socket.clone()).kubelet_manages(TIMEOUT).await {
        Ok(Managed { cpus: false, memory: false }) => return check_state_files(host),
        Ok(Managed { cpus: true, memory: false }) => "CPU policy is",
        Ok(Managed { cpus: false, memory: true }) => "memory policy is",
        Ok(Managed { cpus: true, memory: true }) => "CPU and memory policies are",
        // The check of the sockets says why.
        Err(error @ AskError::Connect { .. }) => {
            return Finding::skip(format!("its policies are unknown: {error}"));
        }
        Err(error) => {
            let fix = "berth needs the kubelet's pod-resources API. See the kubelet's log, and try again.";
            return Finding::fail(format!("{:#}", anyhow::Error::new(error)), fix);
        }
    };
    Finding::warn(format!("the kubelet's {policies} static, so berth would only observe"), MIGRATE)
}

pub(super) async fn check_sockets(host: &Host) -> Finding {
    let registration = host.device_plugin_dir.join("kubelet.sock");
    let (resources, devices) = tokio::join!(
        socket::knock(&host.kubelet_socket, "the pod-resources API is down", START),
        socket::knock(&registration, "device plugins cannot register", START),
    );
    let listening = || Finding::ok("the kubelet's pod-resources and device-plugin sockets listen");
    resources.and(devices).err().unwrap_or_else(listening)
}

fn check_state_files(host: &Host) -> Finding {
    let (off, dir) = ("the kubelet pins neither CPUs nor memory", host.kubelet_dir.display());
    // The folder itself also exists where only its sockets are mounted.
    if !host.kubelet_dir.join("pods").is_dir() {
        return Finding::skip(format!("{off}; its state files were not checked, as {dir} is not all there"));
    }
    match migration::read(&host.kubelet_dir) {
        Ok(None) => Finding::ok(off),
        Ok(Some(_)) => {
            Finding::warn(format!("{off}, but a static policy's state is left in {dir}"), SET_ASIDE)
        }
        Err(error) => Finding::warn(format!("{off}, but {error:#}"), SET_ASIDE),
    }
}

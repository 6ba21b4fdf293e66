//! Starting and reconfiguring the guest's kubelet.

use anyhow::{Context, Result, anyhow};

use super::Node;
use crate::cluster::Kubeconfig;
use crate::wait::{self, Hopeless};

const CASE_SETTINGS: &str = "/etc/kubernetes/kubelet.d/case.conf";

impl Node {
    /// Joins the guest to the cluster.
    pub(crate) fn start_kubelet(&self, kubeconfig: &Kubeconfig, port: u16) -> Result<()> {
        let (name, certificate) = &kubeconfig.certificate;
        self.write(&format!("/etc/kubernetes/{name}"), certificate)?;
        self.write("/etc/kubernetes/kubeconfig", &kubeconfig.config)?;
        // The API server dials the port that the kubelet reports, so it must be the forwarded one.
        self.write("/etc/kubernetes/kubelet.d/port.conf", drop_in(&format!("port: {port}")))?;
        self.write(CASE_SETTINGS, drop_in(""))?;
        self.ssh("systemctl enable --no-reload --now kubelet")?;
        Ok(())
    }

    /// Restarts the kubelet with these YAML fields over its usual ones, unless it has them already.
    pub(crate) fn configure_kubelet(&self, fields: &str) -> Result<()> {
        if self.ssh(&format!("cat {CASE_SETTINGS}"))? == drop_in(fields) {
            return Ok(());
        }
        self.set_kubelet_fields(fields)?;
        self.reset_kubelet()
    }

    /// Sets the YAML fields that the kubelet's next start will read over its usual ones.
    pub(crate) fn set_kubelet_fields(&self, fields: &str) -> Result<()> {
        self.write(CASE_SETTINGS, drop_in(fields))
    }

    /// Restarts the kubelet without its state files. It does not start on those of another policy.
    pub(crate) fn reset_kubelet(&self) -> Result<()> {
        self.ssh(
            "systemctl stop kubelet && rm -f /var/lib/kubelet/*_manager_state && systemctl start kubelet",
        )?;
        self.await_kubelet()
    }

    /// Restarts the kubelet as it is, with its state.
    pub(crate) fn restart_kubelet(&self) -> Result<()> {
        self.ssh("systemctl restart kubelet")?;
        self.await_kubelet()
    }

    /// Stops the kubelet for `work`, and starts it again whatever comes of that.
    pub(crate) fn without_kubelet(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.ssh("systemctl stop kubelet")?;
        let outcome = work();
        let started = self.ssh("systemctl start kubelet").and_then(|_| self.await_kubelet());
        outcome.and(started)
    }

    fn await_kubelet(&self) -> Result<()> {
        wait::until("the kubelet is back", || {
            // systemd counts from the latest start by hand.
            if self.ssh("systemctl show --value --property=NRestarts kubelet")?.trim_end() != "0" {
                let journal = self.ssh("journalctl --unit=kubelet --output=cat | grep '^E' | tail -n 5")?;
                return Err(anyhow!("it has exited; its last errors are:\n{journal}")).context(Hopeless);
            }
            self.ssh("busybox wget -q -O - http://127.0.0.1:10248/healthz")?;
            self.ensure_schedulable()
        })
    }
}

fn drop_in(fields: &str) -> String {
    format!("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{fields}\n")
}

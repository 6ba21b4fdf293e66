//! Starting and reconfiguring the guest's kubelet.

use anyhow::Result;

use super::Node;
use crate::cluster::Kubeconfig;
use crate::wait;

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
        let settings = drop_in(fields);
        if self.ssh(&format!("cat {CASE_SETTINGS}"))? == settings {
            return Ok(());
        }
        self.write(CASE_SETTINGS, settings)?;
        // The kubelet does not start on state files that another policy wrote.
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

    fn await_kubelet(&self) -> Result<()> {
        wait::until("the kubelet is back", || {
            self.ssh("busybox wget -q -O - http://127.0.0.1:10248/healthz")?;
            self.ensure_schedulable()
        })
    }
}

fn drop_in(fields: &str) -> String {
    format!("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{fields}\n")
}

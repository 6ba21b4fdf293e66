//! etcd, the API server, the controllers and the scheduler, as plain processes on the host.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::Ports;
use super::guest::{API_ADDRESS, SERVICE_RANGE};
use crate::assets::Assets;
use crate::files;
use crate::process::{Run, Service, tethered};

pub(crate) const API_SERVER: &str = "kube-apiserver";

/// The API server writes this self-signed certificate when it starts.
const CERTIFICATE: &str = "apiserver.crt";

pub(super) struct ControlPlane<'a> {
    assets: &'a Assets,
    ports: Ports,
    folder: &'a Path,
    token: String,
    /// The argument that sets the feature gates.
    gates: String,
}

/// What a client needs to reach the API server.
pub(crate) struct Kubeconfig {
    pub(crate) config: String,
    /// The file that `config` expects beside it, and its content.
    pub(crate) certificate: (&'static str, Vec<u8>),
}

impl<'a> ControlPlane<'a> {
    /// Writes this run's credentials and the host's kubeconfig.
    pub(super) fn prepare(
        assets: &'a Assets,
        ports: Ports,
        feature_gates: &[&str],
        folder: &'a Path,
    ) -> Result<Self> {
        let openssl = |args: &[&str]| Command::new("openssl").args(args).current_dir(folder).run();
        openssl(&["genrsa", "-out", "service-accounts.key", "2048"])?;
        let token = openssl(&["rand", "-hex", "16"])?.trim_end().to_owned();
        files::write(&folder.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;

        let gates: Vec<String> = feature_gates.iter().map(|gate| format!("{gate}=true")).collect();
        let this =
            Self { assets, ports, folder, token, gates: format!("--feature-gates={}", gates.join(",")) };
        files::write(&folder.join("kubeconfig"), this.kubeconfig(&format!("127.0.0.1:{}", ports.api)))?;
        Ok(this)
    }

    pub(super) fn start_api(&self) -> Result<[Service; 2]> {
        let etcd = format!("http://127.0.0.1:{}", self.ports.etcd);
        let store = [
            &format!("--listen-client-urls={etcd}"),
            &format!("--advertise-client-urls={etcd}"),
            &format!("--listen-peer-urls=http://127.0.0.1:{}", self.ports.etcd_peer),
            "--data-dir=etcd",
            "--unsafe-no-fsync",
        ];
        let api = [
            &format!("--etcd-servers={etcd}"),
            &format!("--secure-port={}", self.ports.api),
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            &self.gates,
            // It has nothing in it unless the gate MutatingAdmissionPolicy is on.
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // An endpoint may not be a loopback address, and nothing here reads it.
            "--endpoint-reconciler-type=none",
            // The node's name is localhost. Its address is the guest's, which the host must not dial.
            "--kubelet-preferred-address-types=Hostname",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=berth-e2e",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
        ];
        Ok([self.start("etcd", &store)?, self.start(API_SERVER, &api)?])
    }

    /// The API server must be up, since these need its certificate.
    pub(super) fn start_controllers(&self) -> Result<[Service; 2]> {
        let client = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", &self.gates];
        let accounts = [
            &format!("--root-ca-file={CERTIFICATE}"),
            "--service-account-private-key-file=service-accounts.key",
            // The default is a system folder, which the controller would create on the host.
            "--flex-volume-plugin-dir=volume-plugins",
        ];
        Ok([
            self.start("kube-controller-manager", &[&client[..], &accounts].concat())?,
            self.start("kube-scheduler", &client)?,
        ])
    }

    pub(super) fn guest_kubeconfig(&self) -> Result<Kubeconfig> {
        let certificate = files::read(&self.folder.join(CERTIFICATE))?;
        Ok(Kubeconfig { config: self.kubeconfig(API_ADDRESS), certificate: (CERTIFICATE, certificate) })
    }

    fn start(&self, program: &'static str, args: &[&str]) -> Result<Service> {
        let mut command = tethered(self.assets.program(program));
        command.args(args);
        Service::start(program, self.folder, command)
    }

    fn kubeconfig(&self, address: &str) -> String {
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority": CERTIFICATE});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "admin"}}],
            "current-context": "e2e",
        });
        format!("{config:#}\n")
    }
}

//! A running node, as a case reaches it: through kubectl and through a root shell.

mod identity;
mod kubelet;
mod logs;
mod restart;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::assets::{self, Assets};
use crate::cgroups::Cgroups;
use crate::files;
use crate::kind::Kind;
use crate::process::{Run, Service, Services, tethered};
use crate::wait::{self, Hopeless};

/// The node's name, which lets the API server find the kubelet's forwarded port.
pub(crate) const NAME: &str = "localhost";

const CONNECTION: &str = "ssh";
const CONNECTION_SOCKET: &str = "ssh.sock";

/// Everything needed to reach a node is in its run's folder, so another process can attach to it.
pub(crate) struct Node {
    kind: Kind,
    kubectl: PathBuf,
    folder: PathBuf,
    /// The guest and the control plane, if this process started them.
    pub(crate) services: Services,
    /// Apart from those, since it ends when another process reboots the guest.
    connection: Services,
}

impl Node {
    pub(crate) fn new(assets: &Assets, folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        Ok(Self {
            kind: assets.kind,
            kubectl: assets.program("kubectl"),
            folder,
            services: Services::default(),
            connection: Services::default(),
        })
    }

    /// The node that another process booted in `folder`.
    pub(crate) fn attach(assets: &Assets, folder: &Path) -> Result<Self> {
        let node = Self::new(assets, folder)?;
        node.ensure_schedulable()?;
        node.share_connection()?;
        Ok(node)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn cgroups(&self) -> Cgroups {
        self.kind.cgroups()
    }

    /// The commands that let a person in.
    pub(crate) fn directions(&self) -> String {
        let (kubectl, folder) = (self.kubectl.display(), self.folder.display());
        format!("  {kubectl} --kubeconfig {folder}/kubeconfig get pods -A\n  ssh -F {folder}/ssh_config node")
    }

    pub(crate) fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.kubectl_command().args(args).run()
    }

    /// Runs Helm on this cluster, with its own files in the run's folder.
    pub(crate) fn helm(&self, args: &[&str]) -> Result<String> {
        let mut command = self.client(&assets::tool("helm")?);
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
        command.envs(homes.map(|home| (home, self.folder.join("helm")))).args(args).run()
    }

    /// `kubectl get`, parsed.
    pub(crate) fn get(&self, args: &[&str]) -> Result<Value> {
        let json = self.kubectl_command().args(["get", "--output=json"]).args(args).run()?;
        serde_json::from_str(&json).with_context(|| format!("cannot parse `kubectl get {}`", args.join(" ")))
    }

    pub(crate) fn apply(&self, object: &Value) -> Result<()> {
        self.kubectl_command().args(["apply", "--filename=-"]).run_with(object.to_string().as_bytes())?;
        Ok(())
    }

    /// The object as the API server would store it.
    pub(crate) fn dry_run(&self, object: &Value, namespace: &str) -> Result<Value> {
        let args = ["create", "--dry-run=server", "--output=json", "--filename=-", "--namespace", namespace];
        let json = self.kubectl_command().args(args).run_with(object.to_string().as_bytes())?;
        serde_json::from_str(&json).context("cannot parse the outcome of a dry run")
    }

    /// Runs a shell script as root in the guest.
    pub(crate) fn ssh(&self, script: &str) -> Result<String> {
        self.ssh_command(&[script]).run()
    }

    /// Writes a file in the guest. It appears whole, since the kubelet watches some folders.
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let script = format!("cat >/var/tmp/upload && mv /var/tmp/upload {path}");
        self.ssh_command(&[&script]).run_with(content.as_ref())?;
        Ok(())
    }

    /// Adds to a file in the guest, which need not exist yet.
    pub(crate) fn append(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.ssh_command(&[&format!("cat >>{path}")]).run_with(content.as_ref())?;
        Ok(())
    }

    /// Gives the runtime an image from a tar file on the host.
    pub(crate) fn import_image(&self, tar: &Path) -> Result<()> {
        let script = match self.kind {
            Kind::CriO => {
                r#"cat >/var/tmp/image && name=$(tar -xOf /var/tmp/image manifest.json | cut -d '"' -f 8) &&
                   skopeo copy docker-archive:/var/tmp/image "containers-storage:$name""#
            }
            _ => "systemctl start containerd && ctr --namespace k8s.io images import -",
        };
        self.ssh_command(&[script]).run_with(&files::read(tar)?)?;
        Ok(())
    }

    /// Opens a connection for later [`Self::ssh`] calls to share, which saves each a handshake.
    pub(crate) fn share_connection(&self) -> Result<()> {
        self.close_connection()?;
        self.connection.add(Service::start(CONNECTION, &self.folder, self.ssh_command(&["-M", "-N"]))?);
        self.until("the SSH connection is open", || self.ssh_command(&["-O", "check"]).run().map(drop))
    }

    /// Makes a Unix socket of the guest appear as `name` in the run's folder, until a reboot.
    pub(crate) fn forward_socket(&self, name: &str, in_guest: &str) -> Result<()> {
        self.ssh_command(&["-O", "forward", "-L", &format!("./{name}:{in_guest}")]).run()?;
        Ok(())
    }

    pub(crate) fn ensure_schedulable(&self) -> Result<()> {
        self.kubectl(&["wait", "--for=condition=Ready", "--timeout=0", "node", NAME])?;
        let taints = &self.get(&["node", NAME])?["spec"]["taints"];
        ensure!(taints.is_null(), "the node is tainted: {taints}");
        // Pods are rejected until a controller has made this account.
        self.kubectl(&["get", "serviceaccount", "default"])?;
        Ok(())
    }

    /// Waits for the node, but not once a process that it needs has died.
    pub(crate) fn until(&self, goal: &str, attempt: impl Fn() -> Result<()>) -> Result<()> {
        wait::until(goal, || {
            self.services.ensure_running().context(Hopeless)?;
            attempt()
        })
    }

    fn close_connection(&self) -> Result<()> {
        drop(self.connection.take(CONNECTION));
        files::remove(&self.folder.join(CONNECTION_SOCKET))
    }

    fn kubectl_command(&self) -> Command {
        self.client(&self.kubectl)
    }

    fn client(&self, program: &Path) -> Command {
        let mut command = tethered(program);
        command.env("KUBECONFIG", self.folder.join("kubeconfig"));
        command.env("KUBECACHEDIR", self.folder.join("kubectl-cache"));
        command
    }

    fn ssh_command(&self, args: &[&str]) -> Command {
        let mut command = tethered("ssh");
        // A socket's path is limited to about 100 bytes, so it is given from inside the folder.
        command
            .current_dir(&self.folder)
            .args(["-F", "ssh_config", "-S", CONNECTION_SOCKET, "node"])
            .args(args);
        command
    }
}

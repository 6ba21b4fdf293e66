//! The real daemon between a mock runtime and a fake kubelet, with no API server, systemd or cgroups.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use berth_device::Managed;
use berth_device::testing::FakeKubelet;
use berth_nri::testing::{Error, Options, Runtime};
use berth_nri::{Adjustment, Container, Pod, Resources, Update};
use tempfile::TempDir;

/// Only a test that has failed waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

const LISTENING: &str = "serving probes on ";

pub(crate) struct Node {
    pub(crate) runtime: Runtime,
    pub(crate) kubelet: FakeKubelet,
    /// How the runtime's cgroups begin.
    pub(crate) prefix: &'static str,
    daemon: Option<Child>,
    dir: TempDir,
}

impl Node {
    pub(crate) fn new(options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("cgroup")).unwrap();
        fs::write(dir.path().join("cgroup/cgroup.controllers"), "cpuset cpu memory\n").unwrap();
        fs::write(dir.path().join("config.yaml"), "cpi: {counters: off}").unwrap();
        let options = Options { request_timeout: TIMEOUT, ..options };
        Self {
            runtime: Runtime::listen(dir.path().join("nri.sock"), options).unwrap(),
            kubelet: FakeKubelet::start(&dir.path().join("kubelet.sock"), Managed::default()).unwrap(),
            prefix: "cri-containerd",
            daemon: None,
            dir,
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The daemon's command, on two sockets of four cores whose threads are numbered in pairs.
    pub(crate) fn command(&self) -> Command {
        self.command_on(["--synthetic", "package:2 numa:1 core:4 pu:2"])
    }

    pub(crate) fn command_on(&self, machine: [&str; 2]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.current_dir(self.dir.path()).arg("run").args(machine);
        command.args([
            "--node-name=test",
            "--listen=127.0.0.1:0",
            "--log-level=debug",
            "--config=config.yaml",
        ]);
        command.args(["--state-dir=state", "--cgroup-root=cgroup", "--kubeconfig=no-kubeconfig"]);
        command.args(["--nri-socket=nri.sock", "--kubelet-socket=kubelet.sock", "--dbus-socket=no-bus"]);
        command.args(["--device-plugin-dir=plugins", "--dev-root=dev", "--kubelet-dir=."]);
        command.args(["--host-root=host", "--own-root=host"]);
        command
    }

    /// Kills any running daemon, starts one, and returns its answer to the runtime's list.
    pub(crate) async fn start_daemon(&mut self) -> Vec<Update> {
        self.start_with(self.command()).await
    }

    /// The same, with a command of the test's own.
    pub(crate) async fn start_with(&mut self, mut command: Command) -> Vec<Update> {
        self.kill_daemon();
        command.stderr(File::create(self.path("log")).unwrap());
        let updates = self.spawn(command).await;
        // Another thread writes the log, and may be behind.
        self.until(|node| node.log().contains(LISTENING)).await;
        updates
    }

    /// Starts the first daemon, with the standard error that `command` has.
    pub(crate) async fn spawn(&mut self, mut command: Command) -> Vec<Update> {
        self.daemon = Some(command.spawn().unwrap());
        self.accept().await
    }

    pub(crate) async fn accept(&mut self) -> Vec<Update> {
        let accepted = tokio::time::timeout(TIMEOUT, self.runtime.accept()).await;
        accepted.unwrap_or_else(|_| panic!("the daemon did not connect:\n{}", self.log())).unwrap()
    }

    pub(crate) fn kill_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill().unwrap();
            daemon.wait().unwrap();
        }
        self.runtime.disconnect();
    }

    /// Stops the daemon as the kubelet does, and waits for its exit.
    pub(crate) async fn terminate_daemon(&mut self) -> ExitStatus {
        let daemon = self.daemon.as_mut().unwrap();
        assert!(
            Command::new("sh").arg("-c").arg(format!("kill {}", daemon.id())).status().unwrap().success()
        );
        let exit = async {
            loop {
                match daemon.try_wait().unwrap() {
                    Some(status) => break status,
                    None => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        };
        tokio::time::timeout(TIMEOUT, exit).await.unwrap()
    }

    /// Starts a static Guaranteed pod of one container, both called `name`, and returns berth's adjustment.
    pub(crate) async fn run(&mut self, name: &str, milli: u64) -> Result<Adjustment, Error> {
        self.run_on(name, milli, "").await
    }

    /// The same, with the cpuset that a kubelet on its static policy would have set.
    pub(crate) async fn run_on(&mut self, name: &str, milli: u64, cpus: &str) -> Result<Adjustment, Error> {
        self.run_pod(name, name, milli, cpus).await
    }

    /// As [`Self::run`], for a pod whose own name could not be part of a cgroup's.
    pub(crate) async fn run_named(
        &mut self,
        name: &str,
        pod_name: &str,
        milli: u64,
    ) -> Result<Adjustment, Error> {
        self.run_pod(name, pod_name, milli, "").await
    }

    async fn run_pod(
        &mut self,
        name: &str,
        pod_name: &str,
        milli: u64,
        cpus: &str,
    ) -> Result<Adjustment, Error> {
        let resources = Resources {
            cpu_shares: Some(milli * 1024 / 1000),
            cpu_quota: Some(i64::try_from(milli * 100).unwrap()),
            cpu_period: Some(100_000),
            memory_limit: Some(64 << 20),
            ..Resources::default()
        };
        let slice = format!("kubepods-pod{name}.slice");
        fs::create_dir_all(self.pod_cgroup(name)).unwrap();
        fs::write(self.pod_cgroup(name).join("cgroup.events"), "populated 1\n").unwrap();
        let container = Container {
            id: name.into(),
            pod_id: name.into(),
            name: name.into(),
            cgroups_path: format!("{slice}:{}:{name}", self.prefix),
            resources: Resources { cpus: cpus.into(), ..resources.clone() },
            ..Container::default()
        };
        let pod = Pod {
            id: name.into(),
            uid: name.into(),
            namespace: "default".into(),
            name: pod_name.into(),
            annotations: [("kubernetes.io/config.source".into(), "file".into())].into(),
            cgroup_parent: slice,
            resources,
        };
        self.runtime.run_pod(&pod).await?;
        let created = self.runtime.create(&container).await?;
        self.runtime.start(name).await?;
        Ok(created.adjust)
    }

    /// Ends a pod as the kubelet does, whose last step is to remove the cgroup.
    pub(crate) async fn delete(&mut self, name: &str) {
        self.runtime.remove(name).await.unwrap();
        self.runtime.remove_pod(name).await.unwrap();
        fs::remove_dir_all(self.pod_cgroup(name)).unwrap();
    }

    /// Runs a command that talks to the daemon, and returns what it printed as its answer or as its error.
    pub(crate) async fn ask(&self, verb: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.arg(verb).arg("--state-dir").arg(self.path("state"));
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub(crate) fn state(&self) -> String {
        fs::read_to_string(self.path("state/state.json")).unwrap()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.get("/readyz").starts_with("HTTP/1.0 200")
    }

    pub(crate) fn get(&self, path: &str) -> String {
        get(&self.address(), path)
    }

    pub(crate) fn address(&self) -> String {
        address(&self.log()).unwrap()
    }

    pub(crate) async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let wait = async {
            while !holds(self) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, wait)
            .await
            .unwrap_or_else(|_| panic!("it never held:\n{}", self.log()));
    }

    fn pod_cgroup(&self, name: &str) -> PathBuf {
        self.path(&format!("cgroup/kubepods.slice/kubepods-pod{name}.slice"))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill_daemon();
    }
}

/// Where the daemon's log says that it serves HTTP.
pub(crate) fn address(log: &str) -> Option<String> {
    Some(log.split_once(LISTENING)?.1.split(['\n', '"']).next()?.to_owned())
}

pub(crate) fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

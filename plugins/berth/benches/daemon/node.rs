//! The real daemon between a mock runtime, a fake kubelet, an API server and a cgroup tree.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_device::Managed;
use berth_device::testing::FakeKubelet;
use berth_nri::testing::{Options, Runtime};
use berth_topology::CpuSet;
use tempfile::{TempDir, tempdir_in};
use tokio::time::{sleep, timeout};

use crate::api::Api;
use crate::cgroups::Cgroups;
use crate::machine::Machine;
use crate::workload::{Class, Workload, environment};

const MACHINE: &str = "package:2 l3:4 [numa(memory=128GiB)] core:16 pu:2";

/// Only a run that has failed waits this long.
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Node {
    runtime: Runtime,
    _kubelet: FakeKubelet,
    api: Api,
    cgroups: Cgroups,
    machine: Option<Machine>,
    daemon: Option<Child>,
    pods_made: usize,
    /// Holds the state folder.
    disk: TempDir,
    /// Holds what is on no disk on a node either: sockets, cgroups and the daemon's output.
    memory: TempDir,
}

#[derive(Default)]
pub(crate) struct Setup {
    /// Lines for the settings file.
    pub(crate) settings: &'static str,
    pub(crate) has_irqs: bool,
}

impl Node {
    /// A node on which berth has placed `residents` containers.
    pub(crate) async fn with(residents: usize) -> Result<Self> {
        Self::set_up(residents, Setup::default()).await
    }

    pub(crate) async fn set_up(residents: usize, Setup { settings, has_irqs }: Setup) -> Result<Self> {
        let (disk, memory) = (tempdir_in(env!("CARGO_TARGET_TMPDIR"))?, tempdir_in("/dev/shm")?);
        let kind = Command::new("stat").args(["-f", "-c", "%T"]).arg(disk.path()).output()?.stdout;
        ensure!(kind != b"tmpfs\n", "{} is in memory; build on a disk", disk.path().display());
        let api = Api::default();
        fs::write(disk.path().join("kubeconfig"), api.serve().await?)?;
        fs::write(disk.path().join("config.yaml"), format!("cpi: {{counters: off}}\n{settings}"))?;
        let env = environment().map(|(name, value)| format!("{name}={value}")).collect();
        let options = Options { env, chunk_size: 1000, ..Options::default() };
        let mut node = Self {
            runtime: Runtime::listen(memory.path().join("nri.sock"), options)?,
            _kubelet: FakeKubelet::start(&memory.path().join("kubelet.sock"), Managed::default())?,
            api,
            cgroups: Cgroups::new(memory.path().join("cgroup"))?,
            machine: has_irqs.then(|| Machine::new(memory.path().join("host"))).transpose()?,
            daemon: None,
            pods_made: 0,
            disk,
            memory,
        };
        node.restart().await?;
        for number in 0..residents {
            let workload = node.schedule(Class::of_resident(number)).await?;
            node.run(&workload).await?;
        }
        Ok(node)
    }

    /// Starts a new daemon, and returns the time from its exec to its answer to the runtime's list.
    pub(crate) async fn restart(&mut self) -> Result<Duration> {
        self.kill();
        let log = File::options().create(true).append(true).open(self.memory.path().join("log"))?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.current_dir(self.disk.path()).stderr(log).args(["run", "--synthetic", MACHINE]);
        command.args(["--node-name=bench", "--listen=127.0.0.1:0", "--log-level=info"]);
        command.args(["--config=config.yaml", "--kubeconfig=kubeconfig", "--state-dir=state"]);
        command.args(["--dbus-socket=no-bus", "--device-plugin-dir=.", "--dev-root=.", "--kubelet-dir=."]);
        command.arg("--cgroup-root").arg(self.cgroups.root());
        command.arg("--nri-socket").arg(self.memory.path().join("nri.sock"));
        command.arg("--kubelet-socket").arg(self.memory.path().join("kubelet.sock"));
        let host = self.machine.as_ref().map_or(self.memory.path(), Machine::root);
        command.arg("--host-root").arg(host).arg("--own-root").arg(host);
        let began = Instant::now();
        self.daemon = Some(command.spawn()?);
        let Ok(accepted) = timeout(TIMEOUT, self.runtime.accept()).await else {
            bail!("the daemon did not connect:\n{}", self.log()?);
        };
        let time = began.elapsed();
        ensure!(accepted?.is_empty(), "a restart changed containers");
        while !self.api.is_watched() {
            ensure!(began.elapsed() < TIMEOUT, "the daemon does not watch its pods:\n{}", self.log()?);
            sleep(Duration::from_millis(1)).await;
        }
        Ok(time)
    }

    /// Takes a new pod as far as its sandbox.
    pub(crate) async fn schedule(&mut self, class: Class) -> Result<Workload> {
        let workload = Workload::new(self.pods_made, class);
        self.pods_made += 1;
        self.api.add(&workload);
        self.cgroups.add_pod(&workload)?;
        self.runtime.run_pod(&workload.pod).await?;
        Ok(workload)
    }

    /// Creates and starts the pod's container, and returns how long the runtime waited for `CreateContainer`.
    pub(crate) async fn run(&mut self, workload: &Workload) -> Result<Duration> {
        self.run_timed(workload).await.map(|(created, _)| created)
    }

    /// The same, with the time for `StartContainer` too.
    pub(crate) async fn run_timed(
        &mut self,
        Workload { class, container, .. }: &Workload,
    ) -> Result<(Duration, Duration)> {
        let began = Instant::now();
        self.runtime.create(container).await?;
        let time = began.elapsed();
        let resources = &self.runtime.container(&container.id).context("the container is gone")?.resources;
        let own: CpuSet = resources.cpus.parse()?;
        ensure!(own.len() == if *class == Class::Exclusive { 2 } else { 0 }, "a container got CPUs {own}");
        self.cgroups.add_container(&container.cgroups_path, resources)?;
        let began = Instant::now();
        self.runtime.start(&container.id).await?;
        let times = (time, began.elapsed());
        if *class == Class::Exclusive {
            let pool: CpuSet = self.cgroups.effective_cpus("/kubepods/burstable")?.trim().parse()?;
            ensure!(!pool.is_empty() && !pool.intersects(&own), "a container started on {own} beside {pool}");
        }
        Ok(times)
    }

    /// Whether a running container has its partition, and no IRQ on its CPUs.
    pub(crate) fn is_quiet(&self, Workload { container, .. }: &Workload) -> Result<bool> {
        let own = self.cgroups.effective_cpus(&container.cgroups_path)?.parse()?;
        let machine = self.machine.as_ref().context("the node has no IRQs")?;
        Ok(machine.is_clear(&own)? && self.cgroups.is_partition(&container.cgroups_path)?)
    }

    pub(crate) async fn delete(&mut self, workload: &Workload) -> Result<()> {
        self.runtime.remove(&workload.container.id).await?;
        self.runtime.stop_pod(&workload.pod.id).await?;
        self.cgroups.remove(&workload.pod.cgroup_parent)?;
        self.api.delete(workload);
        Ok(self.runtime.remove_pod(&workload.pod.id).await?)
    }

    pub(crate) fn state(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.disk.path().join("state/state.json"))?)
    }

    /// Times a write, a sync, a rename and a sync of the folder, on the disk that has the state file.
    pub(crate) fn bare_replace(&self, bytes: &[u8]) -> Result<Duration> {
        let (folder, draft) = (File::open(self.disk.path())?, self.disk.path().join("bare.new"));
        let began = Instant::now();
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, draft.with_extension(""))?;
        folder.sync_all()?;
        Ok(began.elapsed())
    }

    /// Waits until the daemon has sent the events that it had queued.
    pub(crate) async fn come_to_rest(&self) {
        let mut seen = None;
        while seen.replace(self.api.events()) != Some(self.api.events()) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub(crate) fn resident_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()?))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        Ok(kib.context("the daemon has ended")?.trim().parse::<f64>()? / 1024.0)
    }

    /// How long each of the daemon's threads has run, by its id.
    pub(crate) fn cpu_times(&self) -> Result<Vec<(String, Duration)>> {
        let mut times = Vec::new();
        for task in fs::read_dir(format!("/proc/{}/task", self.pid()?))? {
            let task = task?;
            // A thread for blocking work ends when it has had none for a while.
            let Ok(text) = fs::read_to_string(task.path().join("schedstat")) else { continue };
            let nanos = text.split(' ').next().unwrap_or_default().parse()?;
            times.push((task.file_name().to_string_lossy().into(), Duration::from_nanos(nanos)));
        }
        Ok(times)
    }

    /// How long the daemon has run since [`cpu_times`](Self::cpu_times) gave `before`.
    pub(crate) fn cpu_since(&self, before: &[(String, Duration)]) -> Result<Duration> {
        let earlier =
            |thread| before.iter().find(|(id, _)| *id == thread).map_or(Duration::ZERO, |(_, time)| *time);
        Ok(self.cpu_times()?.into_iter().map(|(thread, time)| time - earlier(thread)).sum())
    }

    /// Figures count only from a daemon that had nothing to complain of.
    pub(crate) fn finish(self) -> Result<()> {
        let log = self.log()?;
        let complaints: Vec<_> = log.lines().filter(|line| !line.contains(" INFO ")).take(10).collect();
        ensure!(complaints.is_empty(), "the daemon complained:\n{}", complaints.join("\n"));
        Ok(())
    }

    fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.memory.path().join("log"))?)
    }

    fn pid(&self) -> Result<u32> {
        self.daemon.as_ref().map(Child::id).context("no daemon runs")
    }

    fn kill(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
        self.runtime.disconnect();
        self.api.forget_watch();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

//! `berth doctor` on a node made of a temporary folder, a fake kubelet and a canned API server.
#![cfg(test)]

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use berth_device::Managed;
use berth_device::testing::FakeKubelet;
use berth_managers::{Device, PodName};
use berth_topology::NodeId;
use serde_json::{Value, json};
use tempfile::TempDir;

#[tokio::test]
async fn a_healthy_node_passes_every_check_in_order() {
    let node = Node::new().await;
    let output = node.run("json").await;
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() && report["healthy"] == true, "{report}");
    let checks = report["checks"].as_array().unwrap().iter();
    let results: Vec<_> = checks.map(|check| json!([check["name"], check["result"]])).collect();
    // No kernel counts in a folder that is not a cgroup.
    let expected = json!([
        ["runtime", "ok"],
        ["nri", "ok"],
        ["cgroups", "ok"],
        ["systemd", "ok"],
        ["kubelet", "ok"],
        ["rivals", "ok"],
        ["counters", "warn"],
        ["sockets", "ok"],
        ["settings", "ok"],
        ["reserved", "ok"],
        ["daemon", "skip"],
        ["reboot", "skip"],
        ["devices", "ok"]
    ]);
    assert_eq!(json!(results), expected);
}

#[tokio::test]
async fn a_stale_or_missing_nri_socket_is_off() {
    let node = Node::new().await;
    node.unplug("nri.sock");
    node.expect("nri", "fail", "no socket").await;
    fs::write(node.path("nri.sock"), "").unwrap();
    node.expect("nri", "fail", "stale").await;
}

#[tokio::test]
async fn the_runtime_is_judged_by_its_version_or_only_named() {
    let node = Node::new().await;
    for (runtime, result, detail) in [
        (Some("containerd://1.6.20~ds1"), "fail", "too old"),
        (Some("cri-o://1.34.0"), "ok", "cri-o 1.34.0"),
        (Some("docker://27.0.1"), "warn", "docker"),
        (None, "skip", "containerd, of unknown version: this account may not"),
    ] {
        node.cluster.lock().unwrap().runtime = runtime;
        node.expect("runtime", result, detail).await;
    }
}

#[tokio::test]
async fn only_the_systemd_driver_needs_the_bus() {
    let node = Node::new().await;
    node.unplug("bus");
    node.expect("systemd", "fail", "bus").await;
    fs::rename(node.path("cgroup/kubepods.slice"), node.path("cgroup/kubepods")).unwrap();
    node.expect("systemd", "skip", "cgroupfs").await;
    fs::write(node.path("cgroup/cgroup.controllers"), "cpu memory").unwrap();
    node.expect("cgroups", "fail", "lacks cpuset").await;
}

#[tokio::test]
async fn the_kubelets_policies_files_and_sockets_are_checked() {
    let node = Node::new().await;
    let state = r#"{"policyName":"static","defaultCpuSet":"0-3","checksum":0}"#;
    fs::write(node.path("cpu_manager_state"), state).unwrap();
    node.expect("kubelet", "warn", "static policy's state is left").await;
    node.kubelet.set(Managed { cpus: true, memory: false });
    node.expect("kubelet", "warn", "only observe").await;
    node.unplug("kubelet.sock");
    node.expect("sockets", "fail", "device plugins").await;
    node.unplug("resources.sock");
    node.expect("kubelet", "skip", "unknown").await;
}

#[tokio::test]
async fn rivals_are_found_in_pods_and_in_the_plugin_folder() {
    let node = Node::new().await;
    node.cluster.lock().unwrap().image = "example.org/koordinator/koordlet:v1.6";
    node.expect("rivals", "fail", "Koordinator runs in pod default/agent").await;
    fs::create_dir(node.path("plugins")).unwrap();
    fs::write(node.path("plugins/90-balloons"), "").unwrap();
    fs::remove_file(node.path("kubeconfig")).unwrap();
    node.expect("rivals", "fail", "90-balloons").await;
    fs::remove_file(node.path("plugins/90-balloons")).unwrap();
    node.expect("rivals", "skip", "cannot list the node's pods").await;
}

#[tokio::test]
async fn settings_must_fit_the_machine() {
    let node = Node::new().await;
    fs::write(node.path("config.yaml"), "reservedSystemCPUs: \"99\"").unwrap();
    node.expect("settings", "fail", "99").await;
}

#[tokio::test]
async fn unequal_reservations_are_found_from_the_pods_cgroup() {
    let node = Node::new().await;
    fs::write(node.path("config.yaml"), "reservedSystemCPUs: 0-1").unwrap();
    // The kubelet's figures for 7.8, 6 and 4 allocatable CPUs of 8, and one that it cannot have written.
    for (file, value, result, detail) in [
        (
            "cpu.weight",
            "305",
            "warn",
            "berth reserves 2 and the kubelet 1, rounded up, so pods are sent here",
        ),
        ("cpu.weight", "235", "ok", "both reserve 2 of 8"),
        ("cpu.weight", "10000", "skip", "cannot be told"),
        ("cpu.shares", "4096", "warn", "berth reserves 2 and the kubelet 4"),
    ] {
        fs::write(node.path("cgroup/kubepods.slice").join(file), value).unwrap();
        node.expect("reserved", result, detail).await;
    }
}

#[tokio::test]
async fn a_gate_that_berth_has_left_behind_is_found() {
    let node = Node::new().await;
    for (folder, file) in [("plugins", "90-berth-gate"), ("gate", "rules.json")] {
        node.expect("reboot", "skip", "no berth answers").await;
        fs::create_dir(node.path(folder)).unwrap();
        fs::write(node.path(folder).join(file), "").unwrap();
    }
    node.expect("reboot", "warn", "holds pinned containers").await;
}

#[tokio::test]
async fn a_kubelet_that_would_pick_devices_blindly_is_found() {
    let own = "topologyManagerScope: pod\ndevices: [{name: example.com/own, paths: [/dev/null]}]";
    let (served, foreign, tokens) = ("example.com/own", "example.org/vf", "berth.dev/cpu");
    let aligned = "single-numa-node\ntopologyManagerScope: pod";
    for (resources, berths, kubelets, result, detail) in [
        (&[served][..], "restricted", "none", "ok", "berth advises"),
        (
            &[served],
            "restricted",
            aligned,
            "warn",
            "single-numa-node, and picks example.com/own without knowing",
        ),
        (&[served], "restricted", "[", "warn", "unless that is none"),
        (&[served, tokens], "restricted", "none", "ok", "berth advises"),
        (
            &[served, foreign],
            "restricted",
            aligned,
            "warn",
            "picks example.org/vf without knowing where CPUs are free, so pods can be stranded",
        ),
        (&[foreign], "best-effort", "none", "warn", "can be misaligned"),
        (&[foreign], "none", "none", "skip", "do not follow"),
        (&[foreign, tokens], "restricted", "none", "warn", "steering has no effect"),
        (&[foreign, tokens], "restricted", "restricted", "warn", "kubelet by restricted for each container"),
        (&[foreign, tokens], "restricted", aligned, "warn", "berth aligns by restricted"),
        (&[foreign, tokens], "restricted", "[", "skip", "--kubelet-config"),
        (&[foreign, tokens], "single-numa-node", aligned, "ok", "example.org/vf are steered"),
    ] {
        let node = Node::new().await;
        fs::write(node.path("config.yaml"), format!("topologyManagerPolicy: {berths}\n{own}")).unwrap();
        fs::write(
            node.path("kubelet.yaml"),
            format!("kind: KubeletConfiguration\ntopologyManagerPolicy: {kubelets}"),
        )
        .unwrap();
        let on = |id: u16| Device {
            id: id.to_string().as_str().into(),
            nodes: [NodeId(id)].into_iter().collect(),
        };
        let devices = resources.iter().map(|&resource| (resource.into(), vec![on(0), on(1)])).collect();
        node.kubelet
            .admit(PodName { namespace: "a".into(), name: "b".into() }, [("c".into(), devices)].into());
        node.expect("devices", result, detail).await;
    }
}

#[tokio::test]
async fn the_text_is_narrow_and_escaped_and_gives_fixes() {
    let node = Node::new().await;
    node.unplug("nri.sock");
    node.cluster.lock().unwrap().runtime = Some("odd\u{1b}[2J\nok://1");
    let text = String::from_utf8(node.run("text").await.stdout).unwrap();
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert!(text.starts_with(r"warn  runtime   odd\u{1b}[2J\nok 1"), "{text}");
    let fix = text.lines().skip_while(|line| !line.starts_with("FAIL  nri")).nth(1).unwrap();
    assert!(fix.trim_start().starts_with("fix: For containerd"), "{text}");
}

struct Node {
    kubelet: FakeKubelet,
    cluster: Arc<Mutex<Cluster>>,
    _listeners: [UnixListener; 3],
    dir: TempDir,
}

struct Cluster {
    /// `None` if the Node object may not be read.
    runtime: Option<&'static str>,
    image: &'static str,
}

impl Node {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        fs::create_dir(path("pods")).unwrap();
        fs::create_dir_all(path("cgroup/kubepods.slice")).unwrap();
        fs::write(path("cgroup/cgroup.controllers"), "cpuset cpu memory\n").unwrap();
        fs::write(path("cgroup/kubepods.slice/cpu.weight"), "274\n").unwrap();
        fs::write(path("config.yaml"), "reservedSystemCPUs: \"0\"").unwrap();
        let cluster = Cluster { runtime: Some("containerd://1.7.24"), image: "balloons/web:balloons" };
        let cluster = Arc::new(Mutex::new(cluster));
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": serve(cluster.clone()).await}}],
        });
        fs::write(path("kubeconfig"), kubeconfig.to_string()).unwrap();
        Self {
            kubelet: FakeKubelet::start(&path("resources.sock"), Managed::default()).unwrap(),
            cluster,
            _listeners: ["nri.sock", "bus", "kubelet.sock"]
                .map(|name| UnixListener::bind(path(name)).unwrap()),
            dir,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn unplug(&self, socket: &str) {
        fs::remove_file(self.path(socket)).unwrap();
    }

    async fn run(&self, format: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.current_dir(self.dir.path()).args(["doctor", "-o", format]);
        command.args(["--synthetic", "package:1 numa:1 core:4 pu:2", "--config=config.yaml"]);
        command.args([
            "--node-name=test",
            "--kubeconfig=kubeconfig",
            "--cgroup-root=cgroup",
            "--state-dir=.",
            "--kubelet-config=kubelet.yaml",
        ]);
        command.args(["--nri-socket=nri.sock", "--nri-plugin-dir=plugins", "--dbus-socket=bus"]);
        command.args(["--kubelet-dir=.", "--kubelet-socket=resources.sock", "--device-plugin-dir=."]);
        tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap()
    }

    async fn expect(&self, name: &str, result: &str, detail: &str) {
        let output = self.run("json").await;
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(if report["healthy"] == true { 0 } else { 3 }), "{report}");
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert!(check["result"] == result && check["detail"].as_str().unwrap().contains(detail), "{check}");
        assert_eq!(check["fix"].is_string(), matches!(result, "warn" | "fail"), "{check}");
        assert!(result != "fail" || report["healthy"] == false, "{report}");
    }
}

/// Starts the API server, and returns its address.
async fn serve(cluster: Arc<Mutex<Cluster>>) -> String {
    let shared = cluster.clone();
    let node = move || {
        let (code, body) = match shared.lock().unwrap().runtime {
            Some(runtime) => {
                (StatusCode::OK, json!({"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}))
            }
            None => (StatusCode::FORBIDDEN, json!({"kind": "Status", "status": "Failure", "code": 403})),
        };
        std::future::ready((code, body.to_string()))
    };
    let pods = move || {
        let pod = json!({
            "metadata": {"namespace": "default", "name": "agent"},
            "spec": {"containers": [{"name": "main", "image": cluster.lock().unwrap().image}]},
            "status": {"containerStatuses": [{"name": "main", "containerID": "containerd://1f"}]},
        });
        std::future::ready(json!({"metadata": {}, "items": [pod]}).to_string())
    };
    let routes = Router::new().route("/api/v1/nodes/test", get(node)).route("/api/v1/pods", get(pods));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

//! From the kubelet's static policies to berth and back, and a plain uninstall, all under running pods.

use anyhow::{Context, Result, bail, ensure};

use super::faults::census::Census;
use super::faults::cpuset_poller::CpusetPoller;
use super::{Settings, Suite, case};
use crate::berth::Berth;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::Workload;

/// The uninstalls come last, since they leave no berth for a case that expects one.
pub(super) const SUITE: Suite = Suite {
    name: "migration",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        case!(OBSERVING, takeover_and_handback_move_nothing_on_a_full_node),
        case!(ENFORCING, uninstall_gives_shared_containers_every_cpu),
        case!(release_and_uninstall_need_no_system_bus),
    ],
};

const ALL: &str = "0-7";
const KUBELET_FILES: &str = "/var/lib/kubelet/{cpu,memory}_manager_state";

/// For the kubelet and berth alike. Reserves CPU 0, and leaves each node 600 to 768 MiB for pods.
const STATIC: &str = "cpuManagerPolicy: static
memoryManagerPolicy: Static
kubeReserved: {cpu: 200m}
systemReserved: {memory: 412Mi}
evictionHard: {memory.available: 100Mi}
reservedMemory:
  - {numaNode: 0, limits: {memory: 256Mi}}
  - {numaNode: 1, limits: {memory: 256Mi}}";

const OBSERVING: Settings = Settings { berth: &[STATIC], kubelet: STATIC, idle_pool: ALL };
const ENFORCING: Settings = Settings { berth: &[], kubelet: "", idle_pool: ALL };

/// The containers of Guaranteed pods that run from beginning to end.
const THROUGHOUT: [&str; 5] = ["staged/proxy", "staged/main", "large/main", "mixed/main", "mixed/helper"];

fn takeover_and_handback_move_nothing_on_a_full_node(node: &Node) -> Result<()> {
    // A kubelet that cannot start on the files that it was left would fail the next case too.
    round_trip(node).inspect_err(|_| {
        if node.ssh("busybox wget -q -O - http://127.0.0.1:10248/healthz").is_err() {
            let _ = node.reset_kubelet();
        }
    })
}

fn round_trip(node: &Node) -> Result<()> {
    let kubelets = fill(node).context("under the kubelet's policies")?;
    take_over(node, &kubelets).context("in the takeover")?;
    let berths = replace_a_pod(node, &kubelets).context("under berth")?;
    hand_back(node, &berths).context("in the handback")
}

/// Has the kubelet give out every CPU that it can, and memory on both nodes.
fn fill(node: &Node) -> Result<Census> {
    // On an empty node the app container takes over both of the init container's CPUs.
    let staged = Pod::guaranteed("staged", "2").init("setup", "2").sidecar("proxy", "1").memory_each("128Mi");
    let staged = Workload::create(node, &staged)?;
    staged.started("setup")?.expect_cpus("2-3")?;

    let pods = [
        // Node 0 no longer has this much memory.
        Pod::guaranteed("large", "2").memory_each("520Mi"),
        Pod::guaranteed("mixed", "1").and("helper", "500m"),
        Pod::guaranteed("leaver", "1"),
        Pod::burstable("shared", "900m").requesting_each("100m"),
    ];
    let pods = pods.iter().map(|pod| Workload::create(node, pod)).collect::<Result<Vec<_>>>()?;
    for pod in pods.iter().chain([&staged]) {
        pod.started("main")?;
    }

    let census = await_full(node, &["leaver/main", "shared/main"], false)?;
    for (name, mems) in [("staged/main", "0"), ("large/main", "1")] {
        ensure!(census.seat(name)?.mems == mems.parse()?, "{name} is not on memory node {mems}:\n{census}");
    }
    census.expect_parents_on(ALL).context("berth should only have observed")?;
    Ok(census)
}

fn take_over(node: &Node, before: &Census) -> Result<()> {
    let others = ["leaver/main", "shared/main"];
    CpusetPoller::over_pinned(before).during(node, || {
        expect_refused_while_the_kubelet_runs(node, "takeover")?;
        node.without_kubelet(|| {
            Berth(node).exec_without_kubelet("takeover")?;
            let policies_off = STATIC.replace(": static", ": none").replace(": Static", ": None");
            node.set_kubelet_fields(&policies_off)
        })?;
        await_full(node, &others, true)?.expect_unchanged(before, &[&THROUGHOUT[..], &others].concat())
    })
}

/// Frees a CPU and has berth give it to a pod that the kubelet's managers have never seen.
fn replace_a_pod(node: &Node, before: &Census) -> Result<Census> {
    let freed = &before.seat("leaver/main")?.cpus;
    node.kubectl(&["delete", "pod", "leaver", "--timeout=2m"])?;
    before.seat("shared/main")?.container(node)?.await_on(&format!("0,{freed}"))?;

    let latecomer = Workload::create(node, &Pod::guaranteed("latecomer", "1").init("setup", "1"))?;
    for container in ["setup", "main"] {
        latecomer.started(container)?.memory_on("0")?.pinned_to(&freed.to_string())?;
    }
    let after = await_full(node, &["latecomer/main", "shared/main"], true)?;
    after.expect_unchanged(before, &[&THROUGHOUT[..], &["shared/main"]].concat())?;
    Ok(after)
}

fn hand_back(node: &Node, before: &Census) -> Result<()> {
    let others = ["latecomer/main", "shared/main"];
    let latecomer = node.kubectl(&["get", "pod", "latecomer", "--output=jsonpath={.metadata.uid}"])?;
    CpusetPoller::over_pinned(before).during(node, || {
        expect_refused_while_the_kubelet_runs(node, "handback")?;
        node.without_kubelet(|| {
            Berth(node).exec_without_kubelet("handback")?;
            node.set_kubelet_fields(STATIC)?;
            let files = node.ssh(&format!("grep --no-filename . {KUBELET_FILES}"))?;
            let count = files.lines().filter(|file| file.contains(&latecomer)).count();
            ensure!(count == 2, "both files should list the pod {latecomer}, which berth placed:\n{files}");
            Ok(())
        })?;
        await_full(node, &others, false)?.expect_unchanged(before, &others)?;

        // The kubelet gets to a deletion only after it has admitted or rejected every pod anew.
        node.kubectl(&["delete", "pod", "shared", "--timeout=2m"])?;
        let after = await_full(node, &["latecomer/main"], false)?;
        after.expect_unchanged(before, &[&THROUGHOUT[..], &["latecomer/main"]].concat())?;
        after.expect_parents_on(ALL)
    })
}

fn uninstall_gives_shared_containers_every_cpu(node: &Node) -> Result<()> {
    let pods =
        [Pod::guaranteed("pinned", "2"), Pod::guaranteed("fraction", "900m"), Pod::best_effort("idle")];
    pods.iter().try_for_each(|pod| Workload::create(node, pod).map(drop))?;
    let names = ["pinned/main", "fraction/main", "idle/main"];
    let before = Census::await_sound(node, |census| census.expect_running(&names))?;

    Berth(node).uninstall()?;
    let after = wait::until("berth's parent cpusets are gone", || {
        let census = Census::take(node)?;
        census.expect_parents_on(ALL)?;
        Ok(census)
    })?;
    for name in ["fraction/main", "idle/main"] {
        before.seat(name)?.container(node)?.expect_on(ALL)?;
    }
    after.expect_unchanged(&before, &names)
}

/// Waits until these containers run beside the lasting ones, and only the reserved CPU is shared.
fn await_full(node: &Node, others: &[&str], is_enforcing: bool) -> Result<Census> {
    Census::await_sound(node, |census| {
        census.expect_running(&[&THROUGHOUT[..], others].concat())?;
        census.expect_enforcing(is_enforcing)?;
        ensure!(census.seat("mixed/helper")?.cpus == "0".parse()?, "the shared pool should be CPU 0 alone");
        Ok(())
    })
}

fn expect_refused_while_the_kubelet_runs(node: &Node, command: &str) -> Result<()> {
    let policies =
        || node.ssh(&format!("grep --only-matching '\"policyName\":\"[A-Za-z]*\"' {KUBELET_FILES}"));
    let before = policies()?;
    let Err(error) = Berth(node).exec_without_kubelet(command) else {
        bail!("`berth {command}` went ahead while the kubelet was running");
    };
    let message = format!("{error:#}").to_lowercase();
    ensure!(
        message.contains("stop") && message.contains("kubelet"),
        "it failed for another reason: {error:#}"
    );
    let after = policies()?;
    ensure!(after == before, "a refused `berth {command}` changed the kubelet's files to:\n{after}");
    Ok(())
}

fn release_and_uninstall_need_no_system_bus(node: &Node) -> Result<()> {
    Workload::delete_all(node)?;
    node.ssh("systemctl stop dbus.socket dbus.service")?;
    let outcome = leave_twice(node);
    let is_still_stopped = node.ssh("! systemctl is-active dbus.service");
    node.ssh("systemctl start dbus.socket")?;
    outcome.and(is_still_stopped.map(drop))
}

/// After each step systemd is reloaded, which would bring back whatever it has not been told.
fn leave_twice(node: &Node) -> Result<()> {
    let berth = Berth(node);
    berth.configure(&[])?;
    berth.start()?;
    let shared = Workload::create(node, &Pod::best_effort("idle"))?.started("main")?.container;
    let pinned =
        Workload::create(node, &Pod::guaranteed("pinned", "2"))?.started("main")?.pinned_to("2-3")?;
    let expect_pool = |pool| {
        node.ssh("systemctl daemon-reload")?;
        shared.expect_on(pool).and_then(|()| pinned.expect_on("2-3"))
    };
    berth.frozen(|| expect_pool("0-1,4-7").and_then(|()| pinned.expect_no_quota()))?;
    berth.exec(&["release"])?;
    berth.frozen(|| expect_pool(ALL))?;

    berth.crash(|| Ok(()))?;
    shared.await_on("0-1,4-7")?;
    berth.uninstall()?;
    expect_pool(ALL)
}

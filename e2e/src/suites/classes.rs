//! Classes. Socket 0 has the cores 0-1, 2-3 and 4-5, and socket 1 has 6-7, 8-9 and the isolated 10-11.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Settings, Suite, case};
use crate::berth::Berth;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::probe_output::Quota;
use crate::wait;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "classes",
    hardware: Hardware { cores_per_socket: 3, isolated_cpus: Some("10-11"), ..Hardware::TWO_SOCKETS },
    feature_gates: &[],
    cases: &[
        case!(OFFERED, three_classes_run_side_by_side),
        case!(OFFERED, pod_and_single_container_opt_out),
        case!(OFFERED, idle_siblings_are_nobodys_even_while_berth_is_away),
        case!(OFFERED, shared_cpus_and_the_file_follow_the_pool),
        case!(OFFERED, isolated_cpus_are_for_their_class_alone),
        case!(OFFERED, container_learns_its_place_and_its_resize),
        case!(OFFERED, static_pod_is_selected_by_label),
        case!(OFFERED, forbidden_namespace_is_refused_by_name),
        case!(OFFERED, restart_and_changed_settings_move_nothing),
    ],
};

const NODE: &str = "reservedSystemCPUs: '0'
memoryManagerPolicy: Static
topologyManagerPolicy: best-effort
keepIsolatedCPUs: true";

const CLASSES: &str = "classes:
- {name: cores, cpuManagerPolicyOptions: {full-pcpus-only: true}, topologyManagerPolicy: single-numa-node}
- {name: spread, placement: best-fit, cpuManagerPolicyOptions: {distribute-cpus-across-cores: true}}
- {name: idle, siblingThreads: idle, selector: {matchLabels: {app: db}}}
- {name: out, cpuManagerPolicy: none, memoryManagerPolicy: None}
- {name: wide, sharedCPUs: true}
- {name: quiet, isolatedCPUs: true, placement: best-fit}
- {name: telco, namespaces: [telco]}";

const OFFERED: Settings = Settings { berth: &[NODE, CLASSES], kubelet: "", idle_pool: "0-9" };

const CLASS: &str = "berth.dev/class";
const FILE: &str = "/.berth/placement";

fn three_classes_run_side_by_side(node: &Node) -> Result<()> {
    let cores = start(node, "cores", "2", "2-3")?;
    let db = Pod::guaranteed("db", "2").labelled("app", "db");
    let idle = Workload::create(node, &db)?.started("main")?.pinned_to("4")?;
    let spread =
        Workload::create(node, &classed("spread", "2"))?.started("main")?.memory_on("1")?.pinned_to("6,8")?;
    let plain = Workload::create(node, &Pod::guaranteed("plain", "1"))?.started("main")?;
    for (neighbour, cpus) in
        [(&cores, "2-3"), (&idle, "4"), (&spread, "6,8"), (&Berth(node).container()?, "0,7,9")]
    {
        plain.expect_neighbour(neighbour, cpus)?;
    }
    plain.pinned_to("1")?;
    // The node's own policy would admit it.
    let odd = Workload::create(node, &Pod::guaranteed("odd", "1").annotated(CLASS, "cores"))?;
    odd.expect_refusal("main", &["SMTAlignmentError", "class cores"])?;

    let status = Berth(node).json("status")?;
    let db = status["pods"].as_array().into_iter().flatten().find(|pod| pod["name"] == "db");
    let expected = json!({"name": "main", "cpus": "4", "mems": "0", "class": "idle", "idleCpus": "5"});
    ensure!(db.is_some_and(|db| db["containers"][0] == expected), "the status has {}", status["pods"]);
    Ok(())
}

fn pod_and_single_container_opt_out(node: &Node) -> Result<()> {
    let out = Workload::create(node, &classed("out", "2"))?
        .started("main")?
        .memory_on("0-1")?
        .sharing("0-9", 200_000)?;
    let mixed = Pod::guaranteed("mixed", "2").and("log", "1").annotated("berth.dev/class.log", "out");
    let mixed = Workload::create(node, &mixed)?;
    mixed.started("main")?.pinned_to("2-3")?;
    mixed.started("log")?.sharing("0-1,4-9", 100_000)?;
    out.expect_on("0-1,4-9")
}

fn idle_siblings_are_nobodys_even_while_berth_is_away(node: &Node) -> Result<()> {
    let (berth, pod) = (Berth(node), Workload::create(node, &classed("idle", "4"))?);
    let started = pod.started("main")?;
    started.expect_neighbour(&berth.container()?, "0-1,6-9")?;
    started.pinned_to("2,4")?;
    berth.stop()?;
    let restarted = pod.restart("main");
    berth.start()?;
    restarted?.expect_cpus("2,4")
}

fn shared_cpus_and_the_file_follow_the_pool(node: &Node) -> Result<()> {
    let started = Workload::create(node, &classed("wide", "2"))?.started("main")?;
    started.expect_cpus("0-9")?;
    started.expect_neighbour(&Berth(node).container()?, "0-1,4-9")?;
    started.expect_quotas(Quota::Unlimited, Quota::Unlimited)?;
    let wide = started.container;
    await_in_file(&wide, &["BERTH_EXCLUSIVE_CPUS=2-3", "BERTH_SHARED_CPUS=0-1,4-9"])?;
    // As a poll-mode thread does.
    let thread = wide.exec("taskset -c 2 sleep 600 >/dev/null 2>&1 & echo $!")?;

    let plain = Workload::create(node, &Pod::guaranteed("plain", "2"))?;
    let started = plain.started("main")?;
    started.expect_neighbour(&wide, "0-3,6-9")?;
    started.pinned_to("4-5")?;
    await_in_file(&wide, &["BERTH_SHARED_CPUS=0-1,6-9"])?;
    plain.delete()?;
    wide.await_on("0-9")?;
    await_in_file(&wide, &["BERTH_EXCLUSIVE_CPUS=2-3", "BERTH_SHARED_CPUS=0-1,4-9"])?;
    let allowed = wide.exec(&format!("grep Cpus_allowed_list /proc/{}/status", thread.trim()))?;
    ensure!(allowed.split_whitespace().last() == Some("2"), "its pinned thread now has {allowed}");
    Ok(())
}

fn isolated_cpus_are_for_their_class_alone(node: &Node) -> Result<()> {
    Workload::create(node, &Pod::burstable("web", "100m"))?.started("main")?.sharing("0-9", 10_000)?;
    let greedy = Workload::create(node, &Pod::guaranteed("greedy", "10"))?;
    greedy.expect_refusal("main", &["requested=10, available=9"])?;
    greedy.delete()?;
    Workload::create(node, &classed("quiet", "2"))?.started("main")?.memory_on("1")?.pinned_to("10-11")?;
    let late = Workload::create(node, &Pod::guaranteed("late", "1").annotated(CLASS, "quiet"))?;
    late.expect_refusal("main", &["class quiet", "isolated"])
}

fn container_learns_its_place_and_its_resize(node: &Node) -> Result<()> {
    let prologue = "(env | grep ^BERTH_ | sort; cat /.berth/placement) >/first";
    let pod = Workload::create(node, &classed("cores", "2").prologue_each(prologue))?;
    let container = pod.started("main")?.pinned_to("2-3")?;
    let first = container.exec("cat /first")?;
    let expected = "BERTH_CLASS=cores BERTH_EXCLUSIVE_CPUS=2-3 BERTH_MEMORY_NODES=0 BERTH_NUMA_NODES=0 \
        BERTH_PLACEMENT_FILE=/.berth/placement \
        BERTH_CLASS=cores BERTH_EXCLUSIVE_CPUS=2-3 BERTH_NUMA_NODES=0 BERTH_MEMORY_NODES=0 BERTH_SHARED_CPUS=";
    ensure!(first.lines().eq(expected.split(' ')), "its first command saw:\n{first}");
    let write = container.exec(&format!("(echo >>{FILE}) 2>&1 || true"))?;
    ensure!(write.contains("Read-only"), "a write to the file gave {write:?}");

    pod.ask_for("4")?;
    container.await_on("2-5")?;
    await_in_file(&container, &["BERTH_EXCLUSIVE_CPUS=2-5"])?;
    let plain = Workload::create(node, &Pod::guaranteed("plain", "1"))?.started("main")?.container;
    let told = plain.exec("env | grep ^BERTH_; ls /.berth 2>/dev/null || true")?;
    ensure!(told.is_empty(), "a container without a class has {told}");

    Workload::delete_all(node)?;
    wait::until("the files have gone", || node.ssh("! ls /var/lib/berth/placements | grep .")).map(drop)
}

fn static_pod_is_selected_by_label(node: &Node) -> Result<()> {
    let pod = Pod::guaranteed("etcd", "2").labelled("app", "db");
    Workload::create_static(node, &pod)?.started("main")?.pinned_to("2").map(drop)
}

fn forbidden_namespace_is_refused_by_name(node: &Node) -> Result<()> {
    let (telco, typo) =
        (Workload::create(node, &classed("telco", "2"))?, Workload::create(node, &classed("typo", "2"))?);
    let phrases = [r#"namespace "default""#, r#"class "telco", which is not allowed"#];
    telco.expect_refusal("main", &phrases)?;
    typo.expect_refusal("main", &[r#"class "typo", which is not defined"#])?;
    wait::until("the refusal is an event", || {
        let events = telco.events("PlacementRefused")?;
        let is_told =
            events.iter().any(|event| event["message"].as_str().is_some_and(|it| it.contains(phrases[1])));
        ensure!(is_told, "the pod has {events:?}");
        Ok(())
    })?;
    // They keep no room from others.
    start(node, "cores", "4", "2-5")?;

    Berth(node).reconfigure_live(&[NODE, "classes: [{name: telco}]"])?;
    telco.started_on_retry("main")?.pinned_to("6-7")?;
    Berth(node).reconfigure_live(OFFERED.berth)
}

fn restart_and_changed_settings_move_nothing(node: &Node) -> Result<()> {
    let berth = Berth(node);
    let idle = start(node, "idle", "2", "2")?;
    let quiet = start(node, "quiet", "2", "10-11")?;
    let wide = Workload::create(node, &classed("wide", "2"))?.started("main")?.container;
    let out = Workload::create(node, &classed("out", "1"))?.started("main")?.container;
    let expect_places = || {
        [(&idle, "2"), (&quiet, "10-11"), (&wide, "0-1,4-9"), (&out, "0-1,6-9")]
            .iter()
            .try_for_each(|(container, cpus)| container.expect_on(cpus))
    };
    berth.crash(expect_places)?;
    expect_places()?;
    berth.reconfigure(&[NODE])?;
    expect_places()?;

    // Their classes are no longer on offer, and they keep them.
    Workload::find(node, "idle").restart("main")?.pinned_to("2")?;
    Workload::find(node, "out").restart("main")?.sharing("0-1,6-9", 100_000)?;
    Workload::create(node, &Pod::guaranteed("plain", "2"))?.started("main")?.pinned_to("6-7")?;
    await_in_file(&wide, &["BERTH_EXCLUSIVE_CPUS=4-5", "BERTH_SHARED_CPUS=0-1,8-9"])?;
    berth.reconfigure_live(OFFERED.berth)
}

/// A pod that is named after its class.
fn classed(class: &'static str, cpus: &'static str) -> Pod {
    Pod::guaranteed(class, cpus).annotated(CLASS, class)
}

fn start<'a>(node: &'a Node, class: &'static str, count: &'static str, cpus: &str) -> Result<Container<'a>> {
    Workload::create(node, &classed(class, count))?.started("main")?.pinned_to(cpus)
}

fn await_in_file(container: &Container, lines: &[&str]) -> Result<()> {
    wait::until(&format!("the file of {container} has {lines:?}"), || {
        let file = container.exec(&format!("cat {FILE}"))?;
        ensure!(lines.iter().all(|line| file.lines().any(|found| found == *line)), "it has:\n{file}");
        Ok(())
    })
}

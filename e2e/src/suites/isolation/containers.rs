//! Isolation through a container's life, judged by what its first command sees.

use anyhow::{Result, ensure};
use serde_json::json;

use super::machine::{Cleared, Machine};
use super::{Scene, await_status, recorded, values};
use crate::berth::Berth;
use crate::cgroups::Version;
use crate::node::Node;
use crate::wait;
use crate::workload::Workload;

const CLASS: &str = "berth.dev/class";

pub(super) fn each_part_works_alone_from_the_first_command(node: &Node) -> Result<()> {
    let classes = json!([
        {"name": "host", "isolation": {"hostProcesses": true}, "cpiSampling": false},
        {"name": "irqs", "isolation": {"interrupts": true, "required": ["interrupts"]}},
        {"name": "root", "isolation": {"partition": "root"}},
        {"name": "wake", "isolation": {"maxWakeLatency": 0}},
    ]);
    let cpi = json!({"counters": "software", "window": "1s", "interval": "2s"});
    let mut chart = values(node);
    chart["settings"] = json!({"reservedSystemCPUs": "0-1", "classes": classes, "cpi": cpi});
    chart["log"] = json!({"level": "debug"});
    let (scene, mut expected, mut ids) = (Scene::set(node, &chart)?, Cleared::default(), Vec::new());
    for class in ["host", "irqs", "root", "wake"] {
        let started =
            Workload::create(node, &recorded(class, "1").annotated(CLASS, class))?.started("main")?;
        match class {
            "host" => expected.host = started.cpus().clone(),
            "irqs" => expected.interrupts = started.cpus().clone(),
            "root" if node.cgroups().version == Version::V1 => {}
            "root" => expected.partition = started.cpus().clone(),
            _ => expected.latency = started.cpus().clone(),
        }
        for machine in Machine::at_starts(node)?.into_iter().chain([Machine::read(node)?]) {
            machine.expect_cleared(&expected, &scene.unmovable)?;
        }
        ids.push(started.container.id);
    }
    let log = wait::until("the last container is sampled", || {
        let log = Berth(node).log()?;
        ensure!(log.contains(&format!("counting {}", ids[3])));
        Ok(log)
    })?;
    ensure!(!log.contains(&format!("counting {}", ids[0])), "a class without cpiSampling was sampled");
    scene.end()
}

pub(super) fn successor_restart_and_resize_are_quiet(node: &Node) -> Result<()> {
    let scene = Scene::set(node, &values(node))?;
    let earlier = Berth(node).log()?;
    let pod = Workload::create(node, &recorded("staged", "2").init("setup", "2"))?;
    pod.started("setup")?.expect_cpus("2-3")?;
    pod.started("main")?.pinned_to("2-3")?;
    let restarted = pod.restart("main")?.pinned_to("2-3")?;
    scene.expect_starts(&["2-3"; 3])?;
    for (count, cpus) in [("4", "2-5"), ("1", "2")] {
        pod.ask_for(count)?;
        restarted.await_on(cpus)?;
        scene.await_cleared(cpus)?;
    }
    pod.delete()?;

    // A sibling's cpuset must never come to overlap the partition.
    let pod = Workload::create(node, &recorded("mixed", "2").and("log", "500m"))?;
    let (main, log) = (pod.started("main")?.pinned_to("2-3")?, pod.started("log")?.container);
    for (count, cpus, pool) in [("3", "2-4", "0-1,5-7"), ("2", "2-3", "0-1,4-7")] {
        pod.ask_for(count)?;
        main.await_on(cpus)?;
        log.await_on(pool)?;
        scene.await_cleared(cpus)?;
    }
    let log = Berth(node).log()?.replacen(&earlier, "", 1);
    ensure!(
        !log.contains("someone else") && !log.contains("cannot set"),
        "berth misread a partition:\n{log}"
    );
    scene.end()
}

/// On cgroup v2 berth is robbed of its capability, which also leaves the chart's release unfit for an upgrade.
pub(super) fn missing_part_is_named_and_stops_only_who_requires_it(node: &Node) -> Result<()> {
    let mut chart = values(node);
    chart["settings"]["classes"] = json!([{"name": "strict", "isolation": {"required": ["partition"]}}]);
    let (scene, berth) = (Scene::set(node, &chart)?, Berth(node));
    let cause = if node.cgroups().version == Version::V1 {
        "cgroup v1"
    } else {
        let (old, path) =
            (berth.container()?, "/spec/template/spec/containers/0/securityContext/capabilities/add");
        let patch = json!([{"op": "replace", "path": path, "value": ["PERFMON"]}]).to_string();
        berth.kubectl(&["patch", "daemonset/berth", "--type=json", "--patch", &patch])?;
        berth.await_successor(&old)?;
        "CAP_SYS_ADMIN"
    };
    let lenient = Workload::create(node, &recorded("lenient", "2"))?;
    lenient.started("main")?.pinned_to("2-3")?;
    let rest = Cleared { partition: "".parse()?, ..Cleared::fully(node, "2-3")? };
    Machine::read(node)?.expect_cleared(&rest, &scene.unmovable)?;
    await_status(node, "the cause is named", |status| {
        status["exclusiveContainers"].to_string().contains(cause)
    })?;
    wait::until("the pod is told", || {
        ensure!(json!(lenient.events("IsolationIncomplete")?).to_string().contains(cause));
        Ok(())
    })?;
    let strict = Workload::create(node, &recorded("strict", "2").annotated(CLASS, "strict"))?;
    strict.expect_refusal("main", &["class strict requires isolation.partition", cause])?;
    scene.end()
}

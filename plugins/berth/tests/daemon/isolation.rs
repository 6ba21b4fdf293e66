//! Isolation from the settings file to the machine's files, the replies, the status and the metrics.

use std::fs;

use berth_nri::testing::Options;

use crate::node::Node;

const SERVICES: &str = "cgroup/system/cpuset.cpus";
const IRQ: &str = "host/proc/irq/30/smp_affinity_list";
const WORKQUEUES: &str = "host/sys/devices/virtual/workqueue/cpumask";

const ON: &str = "isolation: {hostProcesses: true, interrupts: true}";

async fn started(settings: &str) -> Node {
    let mut node = Node::new(Options::default());
    for (file, text) in [
        (SERVICES, "0-15"),
        ("cgroup/system/cgroup.events", "populated 1"),
        (IRQ, "0-15"),
        ("host/proc/irq/default_smp_affinity", "ffff"),
        (WORKQUEUES, "ffff"),
    ] {
        fs::create_dir_all(node.path(file).parent().unwrap()).unwrap();
        fs::write(node.path(file), text).unwrap();
    }
    configure(&node, settings);
    node.start_daemon().await;
    node
}

fn configure(node: &Node, settings: &str) {
    fs::write(node.path("next.yaml"), format!("cpi: {{counters: off}}\n{settings}")).unwrap();
    fs::rename(node.path("next.yaml"), node.path("config.yaml")).unwrap();
}

fn has(node: &Node, file: &str, cpus: &str) -> bool {
    fs::read_to_string(node.path(file)).unwrap().trim() == cpus
}

#[tokio::test]
async fn the_host_is_off_before_the_start_and_back_when_the_pod_has_gone_even_after_a_crash() {
    let mut node = started(ON).await;
    node.run("db", 2000).await.unwrap();
    assert!(has(&node, SERVICES, "0-1,4-15") && has(&node, WORKQUEUES, "0000fff3"));
    node.until(|node| has(node, IRQ, "0-1,4-15")).await;
    let series =
        r#"berth_container_isolation{namespace="default",pod="db",container="db",part="interrupts"} 1"#;
    node.until(|node| node.get("/metrics").contains(series)).await;
    let status = node.ask("status").await.unwrap();
    assert!(status.contains("isolation: hostProcesses, interrupts"), "{status}");

    node.start_daemon().await;
    node.delete("db").await;
    node.until(|node| has(node, SERVICES, "0-15") && has(node, IRQ, "0-15")).await;
}

#[tokio::test]
async fn it_follows_the_setting_under_a_running_pod_and_ends_before_a_release_is_answered() {
    let mut node = started("").await;
    node.run("db", 2000).await.unwrap();
    assert!(has(&node, IRQ, "0-15"));
    configure(&node, ON);
    node.until(|node| has(node, IRQ, "0-1,4-15") && has(node, SERVICES, "0-1,4-15")).await;
    configure(&node, "isolation: {interrupts: true}");
    node.until(|node| has(node, SERVICES, "0-15")).await;

    // With no cgroups here it reports a failure, and is released all the same.
    node.ask("release").await.ok();
    assert!(has(&node, IRQ, "0-15"));
}

#[tokio::test]
async fn a_pod_starts_without_a_part_unless_its_class_requires_it() {
    let class =
        |more| format!("classes: [{{name: rt, selector: {{}}, isolation: {{partition: isolated, {more}}}}}]");
    let mut node = started(&class("")).await;
    node.run("db", 2000).await.unwrap();
    node.until(|node| node.log().contains("container db runs without isolation.partition: this kernel"))
        .await;
    assert!(node.ask("status").await.unwrap().contains("WITHOUT partition: this kernel"));

    configure(&node, &class("interrupts: true, required: [interrupts, partition]"));
    node.start_daemon().await;
    let refusal = node.run("dpdk", 2000).await.unwrap_err().to_string();
    assert!(refusal.contains("class rt requires isolation.partition: this kernel"), "{refusal}");

    configure(&node, &class("interrupts: true, required: [interrupts]"));
    node.start_daemon().await;
    node.run("vpp", 2000).await.unwrap();
    assert!(!has(&node, IRQ, "0-15"));
}

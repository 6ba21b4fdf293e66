//! The pod watch and the other requests against a scripted API server.
#![cfg(test)]

mod claims;
mod client;
mod limits;
mod overload;
mod server;

use berth_model::PodEvent::{self, Broken, Changed, Deleted, ListAsked, Listed, Resumed};
use berth_model::{Owner, PodTraits, Qos};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use crate::server::Server;

#[tokio::test]
async fn a_list_is_announced_first_and_is_a_consistent_read() {
    let (server, mut events) = started().await;
    let request = server.expect_list().await;
    assert_eq!(events.try_recv(), Ok(ListAsked));
    assert!(!request.target.contains("resourceVersion"));
    request.list("7", &[pod("a", "5")]).await;
    let Some(Listed(pods)) = events.recv().await else { panic!("no list") };
    assert_eq!(pods[0].spec.name.to_string(), "default/name-a");
    assert_eq!((pods[0].spec.qos, pods[0].finished), (Qos::Guaranteed, false));
}

#[tokio::test]
async fn changes_follow_the_list() {
    let (server, mut events) = listed().await;
    let mut watch = server.expect_watch("7").await.open().await;
    for (kind, phase, finished) in
        [("ADDED", "Pending", false), ("MODIFIED", "Succeeded", true), ("MODIFIED", "Failed", true)]
    {
        let mut pod = pod("a", "8");
        pod["status"]["phase"] = phase.into();
        watch.event(kind, pod).await;
        assert!(matches!(events.recv().await, Some(Changed(pod)) if pod.finished == finished), "{phase}");
    }
    watch.event("DELETED", pod("a", "9")).await;
    expect(&mut events, [Deleted("a".into())]).await;
}

#[tokio::test]
async fn labels_and_class_annotations_are_kept_within_limits() {
    let (server, mut events) = listed().await;
    let mut watch = server.expect_watch("7").await.open().await;
    let long = "x".repeat(20_000);
    for (label, class, expected) in [
        ("db", "dpdk", (Some("db"), "dpdk")),
        (&long, "dpdk", (None, "dpdk")),
        ("db", &long, (Some("db"), "...")),
    ] {
        let mut pod = pod("a", "8");
        pod["metadata"]["labels"] = json!({"app": label});
        pod["metadata"]["annotations"] =
            json!({"berth.dev/class": class, "berth.dev/class.log": "shared", "note": long});
        watch.event("MODIFIED", pod).await;
        let Some(Changed(pod)) = events.recv().await else { panic!("no change") };
        let found = pod.metadata;
        assert_eq!((found.labels.get("app").map(String::as_str), found.class.as_deref().unwrap()), expected);
        assert_eq!(found.container_classes, [("log".into(), "shared".into())].into());
    }
}

#[tokio::test]
async fn traits_come_from_the_controller_the_priority_and_the_annotation() {
    let (server, mut events) = listed().await;
    let mut watch = server.expect_watch("7").await.open().await;
    let plain = PodTraits::default;
    let critical = || PodTraits { is_critical: true, ..plain() };
    let owners =
        json!([{"kind": "ConfigMap", "name": "a"}, {"kind": "Job", "name": "b", "controller": true}]);
    let owned = PodTraits { owner: Some(Owner { kind: "Job".into(), name: "b".into() }), ..plain() };
    let declining = PodTraits { declines_counters: true, ..plain() };
    for (part, field, value, traits) in [
        ("metadata", "ownerReferences", owners, owned),
        ("metadata", "annotations", json!({"berth.dev/cpi": "false"}), declining),
        ("metadata", "annotations", json!({"berth.dev/cpi": "true"}), plain()),
        ("spec", "priority", json!(1_999_999_999), plain()),
        ("spec", "priority", json!(2_000_000_000), critical()),
        ("spec", "priority", json!("unreadable"), critical()),
        ("spec", "priorityClassName", json!("system-cluster-critical"), critical()),
        ("spec", "priorityClassName", json!("system-node-critical"), critical()),
    ] {
        let mut pod = pod("a", "8");
        pod[part][field] = value;
        watch.event("MODIFIED", pod).await;
        let Some(Changed(pod)) = events.recv().await else { panic!("no change") };
        assert_eq!(pod.traits, traits, "{field}");
    }
}

#[tokio::test]
async fn a_pod_comes_with_what_orders_it_in_the_queue() {
    let (server, mut events) = listed().await;
    let mut watch = server.expect_watch("7").await.open().await;
    let waiting =
        |reason| json!([{"name": "CreateContainerError", "state": {"waiting": {"reason": reason}}}]);
    for (part, field, value, expected) in [
        ("spec", "priority", json!(-5), (-5, None, false, false)),
        ("metadata", "creationTimestamp", json!("1970-01-01T00:01:00Z"), (0, Some(60), false, false)),
        ("metadata", "creationTimestamp", json!("yesterday"), (0, None, false, false)),
        ("metadata", "deletionTimestamp", json!("1970-01-01T00:01:00Z"), (0, None, true, false)),
        ("status", "containerStatuses", waiting("CreateContainerError"), (0, None, false, true)),
        ("status", "initContainerStatuses", waiting("CreateContainerError"), (0, None, false, true)),
        ("status", "containerStatuses", waiting("ImagePullBackOff"), (0, None, false, false)),
    ] {
        let mut pod = pod("a", "8");
        pod[part][field] = value;
        watch.event("MODIFIED", pod).await;
        let Some(Changed(pod)) = events.recv().await else { panic!("no change") };
        assert_eq!((pod.priority, pod.created, pod.is_terminating, pod.is_refused), expected, "{field}");
    }
}

#[tokio::test]
async fn mirror_pods_are_left_out() {
    let (server, mut events) = started().await;
    let mut mirror = pod("mirror", "8");
    mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "hash".into();
    server.expect_list().await.list("7", &[mirror.clone()]).await;
    let mut watch = server.expect_watch("7").await.open().await;
    watch.event("MODIFIED", mirror).await;
    watch.event("DELETED", pod("a", "9")).await;
    expect(&mut events, [ListAsked, Listed(vec![]), Deleted("a".into())]).await;
}

#[tokio::test]
async fn a_node_critical_mirror_pod_names_its_static_pod() {
    let (server, mut events) = started().await;
    let mut mirror = pod("mirror", "8");
    mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "hash".into();
    mirror["spec"]["priorityClassName"] = "system-node-critical".into();
    server.expect_list().await.list("7", &[mirror.clone()]).await;
    server.expect_watch("7").await.open().await.event("MODIFIED", mirror).await;
    let named = || PodEvent::CriticalMirror("hash".into());
    expect(&mut events, [ListAsked, Listed(vec![]), named(), named()]).await;
}

#[tokio::test]
async fn a_pod_that_cannot_be_read_stays_in_the_list() {
    let (server, mut events) = started().await;
    let mut odd = pod("odd", "5");
    odd["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "plenty".into();
    server.expect_list().await.list("7", &[odd, pod("a", "6")]).await;
    expect(&mut events, [ListAsked]).await;
    let Some(Listed(pods)) = events.recv().await else { panic!("no list") };
    let found: Vec<_> = pods.iter().map(|pod| (pod.spec.uid.as_str(), pod.spec.containers.len())).collect();
    assert_eq!(found, [("odd", 0), ("a", 1)]);
}

#[tokio::test]
async fn a_closed_watch_goes_on_from_its_bookmark_without_a_word() {
    let (server, mut events) = listed().await;
    let mut watch = server.expect_watch("7").await.open().await;
    watch
        .event("BOOKMARK", json!({"metadata": {"resourceVersion": "20"}, "spec": {"containers": null}}))
        .await;
    watch.close().await;
    server.expect_watch("20").await.open().await.event("DELETED", pod("a", "21")).await;
    expect(&mut events, [Deleted("a".into())]).await;
}

#[tokio::test]
async fn an_outage_is_reported_once_and_ends_without_a_list() {
    let (server, mut events) = listed().await;
    drop(server.expect_watch("7").await.open().await);
    server.expect_watch("7").await.fail(503).await;
    let _watch = server.expect_watch("7").await.open().await;
    expect(&mut events, [Broken, Resumed]).await;
}

#[tokio::test]
async fn expired_history_brings_a_new_list_and_is_no_outage() {
    let (server, mut events) = listed().await;
    server.expect_watch("7").await.open().await.event("ERROR", json!({"code": 410})).await;
    server.expect_list().await.list("30", &[]).await;
    server.expect_watch("30").await.fail(410).await;
    server.expect_list().await.list("40", &[]).await;
    expect(&mut events, [ListAsked, Listed(vec![]), ListAsked, Listed(vec![])]).await;
}

#[tokio::test]
async fn a_line_that_makes_no_sense_brings_a_new_list() {
    let (server, mut events) = listed().await;
    server.expect_watch("7").await.open().await.event("SURPRISE", json!(1)).await;
    server.expect_list().await.list("30", &[]).await;
    expect(&mut events, [Broken, ListAsked, Listed(vec![])]).await;
}

#[tokio::test]
async fn it_keeps_trying_until_credentials_and_server_are_there() {
    let server = Server::new().await;
    let (mut events, _) = server.start_watch();
    expect(&mut events, [Broken]).await;
    server.write_kubeconfig();
    server.expect_list().await.fail(401).await;
    server.expect_list().await.list("7", &[]).await;
    server.expect_watch("7").await.open().await.event("DELETED", pod("a", "8")).await;
    expect(&mut events, [ListAsked, ListAsked, Listed(vec![]), Deleted("a".into())]).await;
}

#[tokio::test]
async fn it_ends_when_the_receiver_is_dropped() {
    let server = Server::new().await;
    server.write_kubeconfig();
    let (events, watch) = server.start_watch();
    let _unanswered = server.expect_list().await;
    drop(events);
    watch.await.unwrap();
}

async fn started() -> (Server, Receiver<PodEvent>) {
    let server = Server::new().await;
    server.write_kubeconfig();
    let (events, _) = server.start_watch();
    (server, events)
}

/// A watch that has had an empty list at version 7.
async fn listed() -> (Server, Receiver<PodEvent>) {
    let (server, mut events) = started().await;
    server.expect_list().await.list("7", &[]).await;
    expect(&mut events, [ListAsked, Listed(vec![])]).await;
    (server, events)
}

async fn expect(events: &mut Receiver<PodEvent>, expected: impl IntoIterator<Item = PodEvent>) {
    for event in expected {
        assert_eq!(events.recv().await, Some(event));
    }
}

fn pod(uid: &str, version: &str) -> Value {
    json!({
        "metadata": {"uid": uid, "namespace": "default", "name": format!("name-{uid}"), "resourceVersion": version},
        "spec": {"containers": [{"name": "app", "image": "app", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}]},
        "status": {"phase": "Running"},
    })
}

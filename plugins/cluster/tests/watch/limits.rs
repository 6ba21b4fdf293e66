//! Lists in pages, and answers that are huge or never end.

use berth_model::PodEvent::{Broken, Changed, Deleted, ListAsked, Listed};
use berth_model::{Manifest, PodEvent};
use berth_model::{Qos, Role};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use crate::{expect, listed, pod, started};

#[tokio::test]
async fn pages_make_one_list_that_is_announced_once() {
    let (server, mut events) = started().await;
    let first = server.expect_list().await;
    assert!(first.target.contains("limit=500"));
    first.page("7", "second", &[pod("a", "5")]).await;
    server.expect_list().await.page("7", "third", &[]).await;
    let last = server.expect_list().await;
    assert!(last.target.contains("continue=third"));
    last.page("7", "", &[pod("b", "6")]).await;
    assert_eq!(uids(&next_list(&mut events).await), ["a", "b"]);
    server.expect_watch("7").await;
}

#[tokio::test]
async fn an_expired_token_starts_the_list_again_in_one_piece() {
    let (server, mut events) = started().await;
    server.expect_list().await.page("7", "second", &[pod("a", "5")]).await;
    server.expect_list().await.fail(410).await;
    let again = server.expect_list().await;
    assert!(!again.target.contains("continue") && !again.target.contains("limit"), "{}", again.target);
    again.list("9", &[pod("b", "8")]).await;
    expect(&mut events, [ListAsked]).await;
    assert_eq!(uids(&next_list(&mut events).await), ["b"]);
}

#[tokio::test]
async fn endless_pages_are_an_outage() {
    for tokens in [vec![0, 0], (0..1000).collect()] {
        let (server, mut events) = started().await;
        for token in tokens {
            server.expect_list().await.page("7", &token.to_string(), &[]).await;
        }
        expect(&mut events, [ListAsked, Broken]).await;
    }
}

#[tokio::test]
async fn an_endless_list_is_an_outage() {
    let many_containers = json!({"metadata": {}, "spec": {"containers": vec![json!({"name": ""}); 10_000]}});
    let long_names = json!({"metadata": {}, "spec": {"containers": [{"name": "x".repeat(200_000)}]}});
    for item in [pod("a", "1"), many_containers, long_names] {
        let (server, mut events) = started().await;
        let sent = server.expect_list().await.flood(200, r#"{"items":["#, &format!("{item},")).await;
        assert!(sent < 64 << 20, "{sent}");
        expect(&mut events, [ListAsked, Broken]).await;
    }
}

#[tokio::test]
async fn pods_added_one_by_one_meet_the_limits_of_a_list() {
    let (server, mut events) = listed().await;
    let mut watch = server.expect_watch("7").await.open().await;
    let wide = |uid: &str| json!({"metadata": {"uid": uid}, "spec": {"containers": vec![json!({"name": ""}); 9_500]}});
    // A pod that changes or has gone is not counted twice.
    for uid in ["a", "a", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j"] {
        watch.event("MODIFIED", wide(uid)).await;
        assert!(matches!(events.recv().await, Some(Changed(_))));
    }
    watch.event("DELETED", pod("a", "9")).await;
    expect(&mut events, [Deleted("a".into())]).await;
    watch.event("ADDED", wide("k")).await;
    assert!(matches!(events.recv().await, Some(Changed(_))));
    watch.event("ADDED", wide("l")).await;
    expect(&mut events, [Broken, ListAsked]).await;
}

#[tokio::test]
async fn a_list_that_is_cut_short_or_has_no_array_does_not_pass_for_an_empty_one() {
    for text in [r#"{"metadata":{},"items":["#, r#"{"metadata":{},"items":{"a":1}}"#, "{}", " ", "<html>"] {
        let (server, mut events) = started().await;
        let mut answer = server.expect_list().await.open().await;
        answer.chunk(text).await;
        answer.close().await;
        expect(&mut events, [ListAsked, Broken]).await;
    }
}

#[tokio::test]
async fn a_huge_pod_is_read_in_full_where_its_size_lies_in_other_fields() {
    let mut huge = pod("huge", "5");
    let padding = || Value::from("x".repeat(2 << 20));
    huge["metadata"]["annotations"] = json!({"note": padding(), "berth.dev/cpi": padding()});
    huge["metadata"]["ownerReferences"] = json!([{"kind": "Job", "name": padding()}]);
    huge["spec"]["containers"][0]["env"] = json!([{"name": "BIG", "value": padding()}]);
    huge["spec"]["initContainers"] =
        json!([{"name": "proxy", "restartPolicy": "Always", "args": [padding()]}]);
    huge["spec"]["resources"] = json!({"limits": {"cpu": "1", "memory": "1Gi"}});
    for read in through_list_and_watch(huge).await {
        assert_eq!((read.spec.qos, read.spec.pod_level_resources), (Qos::Guaranteed, true));
        assert_eq!(
            Vec::from_iter(read.spec.containers.iter().map(|one| one.role)),
            [Role::Sidecar, Role::App]
        );
    }
}

#[tokio::test]
async fn a_pod_of_too_many_containers_keeps_its_identity_and_phase() {
    let mut huge = pod("huge", "5");
    huge["spec"]["containers"] = vec![huge["spec"]["containers"][0].clone(); 5000].into();
    huge["status"]["phase"] = "Failed".into();
    for read in through_list_and_watch(huge).await {
        assert!(read.spec.containers.is_empty() && read.finished && read.traits.is_critical);
    }
}

#[tokio::test]
async fn an_endless_or_broken_line_brings_a_new_list() {
    let more = "x".repeat(1 << 20);
    for start in [r#"{"type":"ADDED","object":{"padding":""#, r#"{""#, "{\"object\":\n"] {
        let (server, mut events) = listed().await;
        let sent = server.expect_watch("7").await.flood(200, start, &more).await;
        assert!(sent < 128 << 20, "{sent}");
        expect(&mut events, [Broken, ListAsked]).await;
    }
}

#[tokio::test]
async fn the_survey_reads_huge_objects_and_pages() {
    let server = crate::Server::new().await;
    server.write_kubeconfig();
    let (survey, padding) = (server.survey(), "x".repeat(2 << 20));
    let node =
        json!({"status": {"images": [padding], "nodeInfo": {"containerRuntimeVersion": "cri-o://1.34"}}});
    let serve = async { server.accept().await.answer(200, node).await };
    assert_eq!(tokio::join!(survey.runtime(), serve).0.unwrap(), "cri-o://1.34");

    let mut huge = pod("huge", "5");
    huge["status"] = json!({"message": padding, "containerStatuses": [{}, {"containerID": "cri-o://1"}]});
    let serve = async {
        server.expect_list().await.page("7", "second", &[huge]).await;
        server.expect_list().await.list("7", &[pod("a", "6")]).await;
    };
    let residents = tokio::join!(survey.residents(), serve).0.unwrap();
    let found =
        residents.iter().map(|pod| (pod.name.name.as_str(), pod.images[0].as_str(), pod.runtime.as_deref()));
    assert_eq!(Vec::from_iter(found), [("name-huge", "app", Some("cri-o")), ("name-a", "app", None)]);
}

/// What berth makes of a pod in a list and on the watch, having checked that the pod after it is seen too.
async fn through_list_and_watch(huge: Value) -> [Manifest; 2] {
    let (server, mut events) = started().await;
    server.expect_list().await.list("7", &[huge.clone(), pod("a", "6")]).await;
    let mut pods = next_list(&mut events).await;
    assert_eq!(uids(&pods), ["huge", "a"]);
    let mut watch = server.expect_watch("7").await.open().await;
    watch.event("MODIFIED", huge).await;
    watch.event("DELETED", pod("a", "9")).await;
    let Some(Changed(changed)) = events.recv().await else { panic!("no change") };
    expect(&mut events, [Deleted("a".into())]).await;
    [pods.remove(0), changed]
}

async fn next_list(events: &mut Receiver<PodEvent>) -> Vec<Manifest> {
    expect(events, [ListAsked]).await;
    let Some(Listed(pods)) = events.recv().await else { panic!("no list") };
    pods
}

fn uids(pods: &[Manifest]) -> Vec<&str> {
    pods.iter().map(|pod| pod.spec.uid.as_str()).collect()
}

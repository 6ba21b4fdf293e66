//! A server that sheds load, or fails inside a watch.

use std::time::Duration;

use berth_model::PodEvent::{Broken, Deleted, ListAsked, Listed, Resumed};
use serde_json::json;
use tokio::time::Instant;

use crate::{expect, listed, pod, started};

#[tokio::test]
async fn a_throttled_list_waits_as_long_as_the_header_says() {
    let (server, _events) = started().await;
    server.expect_list().await.throttle(10).await;
    let throttled = Instant::now();
    server.accept_skipping_time().await;
    assert!(throttled.elapsed() >= Duration::from_secs(10));
}

#[tokio::test]
async fn a_watch_that_is_throttled_from_within_resumes_after_the_pause_in_one_outage() {
    let (server, mut events) = listed().await;
    let mut request = server.expect_watch("7").await;
    for _ in 0..4 {
        let mut watch = request.open().await;
        watch
            .event("ERROR", json!({"status": "Failure", "code": 429, "details": {"retryAfterSeconds": 5}}))
            .await;
        let throttled = Instant::now();
        request = server.accept_skipping_time().await;
        assert!(throttled.elapsed() >= Duration::from_secs(5));
        assert!(request.target.ends_with("resourceVersion=7"), "{}", request.target);
    }
    request.open().await.event("DELETED", pod("a", "8")).await;
    expect(&mut events, [Broken, Resumed, Deleted("a".into())]).await;
}

#[tokio::test]
async fn a_quiet_watch_ends_the_outage_after_an_error_from_within() {
    let (server, mut events) = listed().await;
    server.expect_watch("7").await.open().await.event("ERROR", json!({"code": 500})).await;
    let _watch = server.expect_watch("7").await.open().await;
    expect(&mut events, [Broken, Resumed]).await;
}

#[tokio::test]
async fn a_version_that_keeps_failing_is_given_up_for_a_list() {
    let (server, mut events) = listed().await;
    for _ in 0..3 {
        server.expect_watch("7").await.open().await.event("ERROR", json!({"code": 500})).await;
    }
    server.expect_list().await.list("30", &[]).await;
    expect(&mut events, [Broken, ListAsked, Listed(vec![])]).await;
}

#[tokio::test]
async fn a_connection_that_is_cut_inside_a_line_needs_no_list() {
    let (server, mut events) = listed().await;
    server.expect_watch("7").await.open().await.chunk(r#"{"type":"ADD"#).await;
    let _watch = server.expect_watch("7").await.open().await;
    expect(&mut events, [Broken, Resumed]).await;
}

//! Events and evictions.

use std::time::{Duration, Instant};

use berth_cluster::{ActError, ApiClient, Eviction, Recorder};
use berth_model::PodName;
use serde_json::{Value, json};

use crate::server::Server;

#[tokio::test]
async fn a_warning_is_an_event_that_refers_to_the_pod_by_uid() {
    let (server, client) = started().await;
    let serve = async {
        let (request, event) = server.expect_post("/api/v1/namespaces/shop/events").await;
        request.answer(201, json!({})).await;
        event
    };
    let pod = Some((pod(), "uid-1".into()));
    let warning =
        berth_cluster::Event { pod, is_warning: true, reason: "NoisyNeighbor", message: "slowed".into() };
    let (outcome, event) = tokio::join!(client.record(&warning), serve);
    outcome.unwrap();
    assert_eq!(
        event["involvedObject"],
        json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "web", "uid": "uid-1"})
    );
    assert_eq!([&event["type"], &event["reason"], &event["message"]], ["Warning", "NoisyNeighbor", "slowed"]);
    assert_eq!(event["source"]["host"], "node-1");
}

#[tokio::test]
async fn a_budget_blocks_an_eviction_without_a_retry() {
    let (server, client) = started().await;
    let causes = json!([{"reason": "DisruptionBudget", "message": "needs 2 healthy pods"}]);
    let answer = json!({"code": 429, "details": {"causes": causes, "retryAfterSeconds": 1}});
    assert_eq!(
        evict(&server, &client, answer).await.unwrap(),
        Eviction::Blocked("needs 2 healthy pods".into())
    );
}

#[tokio::test]
async fn a_pod_that_is_missing_or_replaced_is_gone() {
    let (server, client) = started().await;
    for answer in [
        json!({"code": 404, "reason": "NotFound"}),
        json!({"code": 409, "message": "Precondition failed: UID in precondition: uid-1"}),
    ] {
        assert_eq!(evict(&server, &client, answer).await.unwrap(), Eviction::Gone);
    }
}

#[tokio::test]
async fn a_missing_right_is_named() {
    let (server, client) = started().await;
    let answer = json!({"code": 403, "message": "User \"berth\" cannot create resource \"pods/eviction\""});
    assert_eq!(
        evict(&server, &client, answer).await.unwrap_err().to_string(),
        "cannot evict pod shop/web: berth lacks the right to create pods/eviction"
    );
}

#[tokio::test]
async fn other_refusals_are_errors_and_do_not_affect_the_next_call() {
    let (server, client) = started().await;
    for code in [401, 403, 404, 409, 429, 500] {
        let outcome = evict(&server, &client, json!({"code": code})).await;
        assert!(matches!(outcome, Err(ActError::Failed { .. })), "{code}: {outcome:?}");
    }
    assert_eq!(evict(&server, &client, json!({"code": 201})).await.unwrap(), Eviction::Accepted);
}

#[tokio::test]
async fn a_late_token_and_a_rotated_one_are_picked_up() {
    let server = Server::new().await;
    let token = server.write_kubeconfig_with_token_file();
    let (client, pod, uid) = (server.client(), pod(), "uid-1".into());
    client.evict(&pod, &uid).await.unwrap_err();
    for secret in ["first", "second"] {
        std::fs::write(&token, secret).unwrap();
        let serve = async {
            let (request, _) = server.expect_post(EVICTION).await;
            assert_eq!(request.header("authorization"), Some(format!("Bearer {secret}").as_str()));
            request.answer(201, json!({})).await;
        };
        tokio::join!(client.evict(&pod, &uid), serve).0.unwrap();
    }
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() {
    let (server, client) = started().await;
    let serve = async {
        let unanswered = server.expect_post(EVICTION).await;
        tokio::time::pause();
        unanswered
    };
    let (pod, uid) = (pod(), "uid-1".into());
    let (outcome, _unanswered) = tokio::join!(client.evict(&pod, &uid), serve);
    assert!(
        matches!(outcome, Err(ActError::Unreachable { source, .. }) if source.to_string() == "no answer in 30s")
    );
}

#[tokio::test]
async fn a_daemon_set_is_gone_only_if_the_server_says_so() {
    use berth_cluster::Presence::{Gone, Hidden, Present};
    let (server, client) = started().await;
    let failure = |code: u16| (code, json!({"kind": "Status", "status": "Failure", "code": code}));
    for ((code, body), expected) in [
        ((200, json!({"metadata": {}})), Some(Present)),
        ((200, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})), Some(Gone)),
        (failure(404), Some(Gone)),
        (failure(401), Some(Hidden)),
        (failure(403), Some(Hidden)),
        (failure(503), None),
    ] {
        let serve = async { server.accept().await.answer(code, body).await };
        let (presence, ()) = tokio::join!(client.daemon_set("berth-system", "berth"), serve);
        assert_eq!(presence.ok(), expected, "{code}");
    }
}

#[tokio::test]
async fn an_event_is_posted_again_after_the_pause_that_the_server_asks_for() {
    let (server, client) = started().await;
    let serve = async {
        server.expect_post(NODE_EVENTS).await.0.throttle(20).await;
        let throttled = tokio::time::Instant::now();
        let request = server.accept_skipping_time().await;
        assert!(throttled.elapsed() >= Duration::from_secs(20));
        request.answer(201, json!({})).await;
    };
    let (mut recorder, event) = (Recorder::new(client), node_event());
    tokio::join!(recorder.record_until(&event, Instant::now() + Duration::from_secs(600)), serve).0.unwrap();
}

#[tokio::test]
async fn an_event_that_the_server_rejects_is_not_posted_again() {
    let (server, client) = started().await;
    let (event, serve) = (node_event(), async { server.expect_post(NODE_EVENTS).await.0.fail(422).await });
    let mut recorder = Recorder::new(client);
    let (outcome, ()) =
        tokio::join!(recorder.record_until(&event, Instant::now() + Duration::from_secs(600)), serve);
    assert!(matches!(outcome, Err(ActError::Failed { .. })));
}

#[tokio::test]
async fn a_burst_of_events_reads_the_credentials_once_and_again_after_a_failure() {
    let server = Server::new().await;
    let token = server.write_kubeconfig_with_token_file();
    let (mut recorder, event) = (Recorder::new(server.client()), node_event());
    for (written, sent, code) in
        [("first", "first", 201), ("second", "first", 401), ("second", "second", 201)]
    {
        std::fs::write(&token, written).unwrap();
        let serve = async {
            let (request, _) = server.expect_post(NODE_EVENTS).await;
            assert_eq!(request.header("authorization"), Some(format!("Bearer {sent}").as_str()));
            request.answer(code, json!({})).await;
        };
        let (outcome, ()) = tokio::join!(recorder.record_until(&event, Instant::now()), serve);
        assert_eq!(outcome.is_ok(), code == 201);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_is_given_up_at_its_deadline() {
    let mut without_credentials = Recorder::new(Server::new().await.client());
    let outcome =
        without_credentials.record_until(&node_event(), Instant::now() + Duration::from_secs(120)).await;
    assert!(matches!(outcome, Err(ActError::Unreachable { .. })));
}

#[tokio::test]
async fn an_endless_answer_is_cut_off_and_its_status_still_counts() {
    let (server, client) = started().await;
    for code in [201, 500] {
        let serve = async { server.expect_post(EVICTION).await.0.flood(code, "", &"x".repeat(4096)).await };
        let (pod, uid) = (pod(), "uid-1".into());
        match tokio::join!(client.evict(&pod, &uid), serve).0 {
            Err(ActError::Failed { source, .. }) => assert!(code == 500 && source.to_string().len() < 1100),
            other => assert_eq!((code, other.unwrap()), (201, Eviction::Accepted)),
        }
    }
}

fn node_event() -> berth_cluster::Event {
    berth_cluster::Event { pod: None, is_warning: true, reason: "PlacementConflict", message: "no".into() }
}

const NODE_EVENTS: &str = "/api/v1/namespaces/default/events";
const EVICTION: &str = "/api/v1/namespaces/shop/pods/web/eviction";

async fn started() -> (Server, ApiClient) {
    let server = Server::new().await;
    server.write_kubeconfig();
    let client = server.client();
    (server, client)
}

/// Answers one eviction with this status, having checked its precondition.
async fn evict(server: &Server, client: &ApiClient, status: Value) -> Result<Eviction, ActError> {
    let serve = async {
        let (request, eviction) = server.expect_post(EVICTION).await;
        assert_eq!(eviction["deleteOptions"]["preconditions"]["uid"], "uid-1");
        request.answer(status["code"].as_u64().unwrap().try_into().unwrap(), status).await;
    };
    let (pod, uid) = (pod(), "uid-1".into());
    tokio::join!(client.evict(&pod, &uid), serve).0
}

fn pod() -> PodName {
    PodName { namespace: "shop".into(), name: "web".into() }
}

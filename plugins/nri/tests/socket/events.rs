//! Events and their replies on an established connection.

use berth_nri::testing::{Error, EventForm, Options};
use berth_nri::{Adjustment, Container, Created, Event, Pod, Reply, Resources};
use tokio::join;

use crate::{Node, container, cpus, next_event, options, pod, update};

/// Creates container `new`, and takes the Stop and Remove that follow a failure.
async fn create(node: &mut Node, answer: impl FnOnce(Reply<Created>)) -> Result<Created, Error> {
    let new = container("new");
    let plugin = async {
        next_event!(node.events, Event::Create { reply, .. } => answer(reply));
        next_event!(node.events, Event::Stop { .. } => ());
        std::future::pending().await
    };
    let result = tokio::select! {
        result = node.runtime.create(&new) => result,
        never = plugin => never,
    };
    if result.is_err() {
        next_event!(node.events, Event::Remove { .. } => ());
    }
    result
}

#[tokio::test]
async fn a_pods_life_arrives_in_order_in_both_forms() {
    for form in [EventForm::StateChange, EventForm::Dedicated] {
        let Node { mut runtime, mut events, _dir, .. } = Node::connected(Options { form, ..options() }).await;
        let resize = Resources { cpu_shares: Some(2048), ..Resources::default() };
        let (web, app) = (pod("web"), Container { pod_id: "web".into(), ..container("app") });
        let drive = async {
            runtime.run_pod(&web).await?;
            runtime.create(&app).await?;
            runtime.start("app").await?;
            assert_eq!(runtime.update("app", &resize).await?, [update("app", "2-3")]);
            assert_eq!(runtime.stop("app").await?, [update("old", "0-3")]);
            runtime.remove("app").await?;
            runtime.stop_pod("web").await?;
            runtime.remove_pod("web").await
        };
        let ours = |pod: &Pod, container: &Container| *pod == web && container.id == "app";
        let (driven, ()) = join!(drive, async {
            next_event!(events, Event::PodStarted(pod) if pod == web => ());
            next_event!(events, Event::Create { pod, container, .. } if pod == web && container == app => ());
            next_event!(events, Event::Start { pod, container, reply } if ours(&pod, &container) => {
                reply.send(());
            });
            next_event!(events, Event::Started { pod, container } if ours(&pod, &container) => ());
            next_event!(events, Event::Update { requested, reply, .. } if requested == resize => {
                reply.send(vec![update("app", "2-3")]);
            });
            next_event!(events, Event::Updated { pod, container } if ours(&pod, &container) => {
                assert_eq!((container.resources.cpu_shares, &*container.resources.cpus), (Some(2048), "2-3"));
            });
            next_event!(events, Event::Stop { reply, .. } => reply.send(vec![update("old", "0-3")]));
            next_event!(events, Event::Remove { pod, container } if ours(&pod, &container) => ());
            next_event!(events, Event::PodStopped(pod) if pod == web => ());
            next_event!(events, Event::PodRemoved(pod) if pod == web => ());
        });
        driven.unwrap();
    }
}

#[tokio::test]
async fn a_reply_pins_the_new_container_and_moves_its_neighbour() {
    let mut node = Node::connected(options()).await;
    let adjust = Adjustment { cpus: Some("2-3".into()), mems: Some("0".into()), cpu_quota: Some(-1) };
    create(&mut node, |reply| reply.send(Created { adjust, updates: vec![update("old", "0-1")] }))
        .await
        .unwrap();
    let new = &node.runtime.container("new").unwrap().resources;
    assert_eq!((&*new.cpus, &*new.mems, new.cpu_quota), ("2-3", "0", Some(-1)));
    assert_eq!(node.runtime.container("old").unwrap().resources.cpus, "0-1");
}

#[tokio::test]
async fn requests_and_replies_over_4_kib_get_through() {
    let mut node = Node::connected(Options { env: vec!["A=b".repeat(100); 1000], ..options() }).await;
    let updates = (0..5000).map(|n| update(&format!("{n:064}"), "0-1")).collect();
    let sent = Created { adjust: cpus("2"), updates };
    assert!(create(&mut node, |reply| reply.send(sent.clone())).await.unwrap() == sent);
}

#[tokio::test]
async fn a_reply_over_4_mib_fails_the_call_but_not_the_connection() {
    let mut node = Node::connected(options()).await;
    let huge = Created { adjust: cpus(&"1".repeat(4 << 20)), updates: Vec::new() };
    assert!(matches!(create(&mut node, |reply| reply.send(huge)).await, Err(Error::Refused { code: 8, .. })));
    create(&mut node, drop).await.unwrap();
}

#[tokio::test]
async fn a_refusal_fails_the_creation_with_its_message() {
    let mut node = Node::connected(options()).await;
    let result = create(&mut node, |reply| reply.refuse("2 CPUs short".into())).await;
    assert!(matches!(result, Err(Error::Refused { message, .. }) if message == "2 CPUs short"));
    assert_eq!(node.runtime.container("new"), None);
}

#[tokio::test]
async fn a_dropped_reply_lets_the_container_through_unchanged() {
    let mut node = Node::connected(options()).await;
    assert_eq!(create(&mut node, drop).await.unwrap(), Created::default());
}

#[tokio::test]
async fn the_mock_rejects_a_field_claimed_twice_and_an_update_of_the_new_container() {
    let mut node = Node::connected(options()).await;
    for updates in [vec![update("old", "1"), update("old", "1")], vec![update("new", "1")]] {
        let result = create(&mut node, |reply| reply.send(Created { updates, ..Created::default() })).await;
        assert!(matches!(result, Err(Error::Invalid(_))));
    }
}

#[tokio::test]
async fn an_event_without_a_reply_is_acknowledged_before_it_is_read() {
    let mut node = Node::connected(options()).await;
    node.runtime.stop_pod("p").await.unwrap();
    next_event!(node.events, Event::PodStopped(_) => ());
}

#[tokio::test]
async fn a_missing_pod_and_container_become_default_values() {
    let mut node = Node::connected(options()).await;
    node.runtime.call("RemoveContainer", Vec::new()).await.unwrap();
    next_event!(node.events, Event::Remove { pod, container } => {
        assert_eq!((pod, container), (Pod::default(), Container::default()));
    });
}

#[tokio::test]
async fn an_unknown_method_is_unimplemented() {
    let mut node = Node::connected(options()).await;
    let result = node.runtime.call("ValidateContainerAdjustment", Vec::new()).await;
    assert!(matches!(result, Err(Error::Refused { code: 12, .. })));
    create(&mut node, drop).await.unwrap();
}

#[tokio::test]
async fn an_unknown_or_unreadable_event_passes_unchanged() {
    let mut node = Node::connected(options()).await;
    for (method, payload) in [("StateChange", vec![1 << 3, 99]), ("CreateContainer", vec![0xFF])] {
        assert!(node.runtime.call(method, payload).await.unwrap().is_empty());
    }
    assert!(node.events.is_empty());
}

//! The handshake, and losing and regaining the runtime.

use berth_nri::testing::{Error, Options};
use berth_nri::{ContainerState, Created, Event};
use tokio::join;

use crate::{Node, container, cpus, next_event, options, pod, update};

#[tokio::test]
async fn synchronize_shows_what_runs_and_its_reply_is_applied() {
    let mut node = Node::new(options(), 7).await;
    let (accepted, ()) = join!(node.runtime.accept(), async {
        next_event!(node.events, Event::Synchronize { runtime, pods, containers, reply } => {
            assert_eq!(runtime.name, "containerd");
            assert_eq!(pods, [pod("p")]);
            assert_eq!((&*containers[0].id, containers[0].state), ("old", ContainerState::Running));
            reply.send(vec![update("old", "0-1")]);
        });
    });
    accepted.unwrap();
    assert_eq!(node.runtime.container("old").unwrap().resources.cpus, "0-1");
}

#[tokio::test]
async fn a_split_synchronize_arrives_as_one_event() {
    let mut node = Node::new(Options { chunk_size: 7, ..options() }, 7).await;
    for n in 0..50 {
        node.runtime.run_pod(&pod(&format!("p{n}"))).await.unwrap();
        node.runtime.create(&container(&format!("c{n}"))).await.unwrap();
    }
    let (pods, containers) = node.accept().await;
    assert_eq!(pods.len(), 51);
    assert!(containers.iter().eq(node.runtime.containers()));
}

#[tokio::test]
async fn the_plugin_synchronizes_again_after_each_restart() {
    let mut node = Node::connected(options()).await;
    for round in 1..=3 {
        node.runtime.restart().unwrap();
        node.runtime.create(&container(&format!("unseen{round}"))).await.unwrap();
        next_event!(node.events, Event::Disconnected => ());
        assert_eq!(node.accept().await.1.len(), 1 + round);
    }
}

#[tokio::test]
async fn a_closed_connection_is_noticed_while_a_reply_is_held() {
    let mut node = Node::connected(options()).await;
    let new = container("new");
    let held = tokio::select! {
        _ = node.runtime.create(&new) => panic!("nothing was answered"),
        reply = async { next_event!(node.events, Event::Create { reply, .. } => reply) } => reply,
    };
    node.runtime.restart().unwrap();
    next_event!(node.events, Event::Disconnected => ());
    node.accept().await;

    // This call has the same stream id as the held one, and must not get its answer.
    let (created, ()) = join!(node.runtime.create(&new), async {
        next_event!(node.events, Event::Create { reply, .. } => {
            held.refuse("stale".into());
            reply.send(Created { adjust: cpus("3"), updates: Vec::new() });
        });
    });
    assert_eq!(created.unwrap().adjust, cpus("3"));
}

#[tokio::test]
async fn a_refused_synchronize_is_tried_again_on_a_new_connection() {
    let mut node = Node::new(options(), 7).await;
    let (accepted, ()) = join!(node.runtime.accept(), async {
        next_event!(node.events, Event::Synchronize { reply, .. } => reply.refuse("not yet".into()));
    });
    assert!(matches!(accepted, Err(Error::Dropped(_))));
    next_event!(node.events, Event::Disconnected => ());
    node.accept().await;
}

#[tokio::test]
async fn a_failed_handshake_is_retried_and_yields_no_event() {
    for (options, index, reason) in
        [(options(), 100, "index"), (Options { known_events: 0xF, ..options() }, 7, "0x7ef")]
    {
        let mut node = Node::new(options, index).await;
        for _ in 0..2 {
            assert!(matches!(node.runtime.accept().await, Err(Error::Dropped(why)) if why.contains(reason)));
        }
        assert!(node.events.is_empty());
    }
}

#[tokio::test]
async fn a_broken_stream_leads_to_a_new_connection() {
    let oversized_frame: &[u8] = &[0, 0, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF];
    let unreadable_request: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 11, 0, 0, 0, 1, 0, 0, 0, 9, 1, 0, 0xFF];
    let mut node = Node::connected(options()).await;
    for bytes in [oversized_frame, unreadable_request] {
        node.runtime.write(bytes).await.unwrap();
        next_event!(node.events, Event::Disconnected => ());
        node.accept().await;
    }
}

#[tokio::test]
async fn dropping_the_receiver_ends_serving_after_the_last_reply() {
    let Node { mut runtime, mut events, serving, _dir } = Node::connected(options()).await;
    let (stopped, ()) = join!(runtime.stop("old"), async move {
        next_event!(events, Event::Stop { reply, .. } => reply.send(vec![update("other", "1")]));
        drop(events);
    });
    assert_eq!(stopped.unwrap(), [update("other", "1")]);
    serving.await.unwrap();
    assert!(matches!(runtime.stop_pod("p").await, Err(Error::Dropped(_))));
}

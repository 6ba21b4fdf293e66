//! ttrpc's envelopes and the NRI requests in them. The input is one connection's envelopes, with `0xFE` between.

use berth_nri::testing::wire::{self, Service};
use berth_nri::{Container, Event, Pod};

const SEPARATOR: u8 = 0xFE;

const OK: i32 = 0;
const UNIMPLEMENTED: i32 = 12;

/// Each call is answered once, on its own stream, and never with an error that would fail a container.
pub(crate) fn check(input: &[u8]) -> bool {
    let mut service = Service::default();
    for (stream, envelope) in (1..).step_by(2).zip(input.split(|&byte| byte == SEPARATOR)) {
        let Ok(event) = service.call(stream, envelope) else { return false };
        let codes: &[i32] = if event.is_some() { &[OK] } else { &[OK, UNIMPLEMENTED] };
        event.into_iter().flat_map(subjects).for_each(|(pod, container)| survives_the_wire(&pod, &container));
        let answers = service.answers();
        assert!(
            matches!(answers[..], [(on, code)] if on == stream && codes.contains(&code)),
            "stream {stream} was answered with {answers:?}"
        );
    }
    true
}

fn survives_the_wire(pod: &Pod, container: &Container) {
    let envelope = wire::request("CreateContainer", wire::about(pod, container));
    let event = Service::default().call(1, &envelope).expect("a sound request").expect("an event");
    assert_eq!(subjects(event), [(pod.clone(), container.clone())]);
}

/// Drops the event's reply, which answers its call.
fn subjects(event: Event) -> Vec<(Pod, Container)> {
    match event {
        Event::Synchronize { pods, containers, .. } => {
            let pods = pods.into_iter().map(|pod| (pod, Container::default()));
            pods.chain(containers.into_iter().map(|container| (Pod::default(), container))).collect()
        }
        Event::Create { pod, container, .. }
        | Event::Start { pod, container, .. }
        | Event::Started { pod, container }
        | Event::Update { pod, container, .. }
        | Event::Updated { pod, container }
        | Event::Stop { pod, container, .. }
        | Event::Remove { pod, container } => vec![(pod, container)],
        Event::PodStarted(pod) | Event::PodStopped(pod) | Event::PodRemoved(pod) => {
            vec![(pod, Container::default())]
        }
        Event::Disconnected => panic!("a request was taken for the end of the connection"),
    }
}

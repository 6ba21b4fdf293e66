//! The Plugin service: turns each request into an answer or an event, without I/O.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::convert::{encode_created, encode_synchronized, encode_updates};
use crate::error::{Error, decode};
use crate::proto::{self, EVENTS, PLUGIN_SERVICE};
use crate::reply::{Answer, Call};
use crate::snapshot::{Chunk, Snapshot};
use crate::ttrpc::{Code, Request, failure};
use crate::{Container, Event, Pod, RuntimeInfo, fragile};

/// NRI's default, for runtimes that state no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// An event on its way to the plugin.
pub(crate) struct Delivery {
    pub(crate) event: Event,
    /// The call of an event that has no reply, to be finished once the event is queued.
    pub(crate) acknowledge: Option<Call>,
}

/// What one connection has been told so far.
pub(crate) struct Service {
    answers: mpsc::UnboundedSender<Answer>,
    runtime: RuntimeInfo,
    timeout: Duration,
    snapshot: Snapshot,
}

impl Service {
    pub(crate) fn new(answers: mpsc::UnboundedSender<Answer>) -> Self {
        Self {
            answers,
            runtime: RuntimeInfo::default(),
            timeout: DEFAULT_TIMEOUT,
            snapshot: Snapshot::default(),
        }
    }

    /// After an error the connection must be closed, with no further answer sent.
    pub(crate) fn handle(&mut self, stream: u32, request: Request) -> Result<Option<Delivery>, Error> {
        let timeout = positive(request.timeout_nano).map_or(self.timeout, Duration::from_nanos);
        let call = Call::new(stream, timeout, self.answers.clone());
        let Request { service, method, payload, .. } = request;
        let decoded = match (service.as_str(), method.as_str()) {
            (PLUGIN_SERVICE, "Configure") => return self.configure(payload, call).map(|()| None),
            (PLUGIN_SERVICE, "Synchronize") => return self.synchronize(payload, call),
            (PLUGIN_SERVICE, "Shutdown") => return Ok(None),
            (PLUGIN_SERVICE, "StateChange") => {
                proto::StateChangeEvent::decode(payload.clone()).map(|change| {
                    let kind = change.event();
                    (
                        kind,
                        proto::EventRequest {
                            pod: change.pod,
                            container: change.container,
                            linux_resources: None,
                        },
                    )
                })
            }
            (PLUGIN_SERVICE, method)
                if let Some(&(kind, _)) = EVENTS.iter().find(|(_, name)| *name == method) =>
            {
                proto::EventRequest::decode(payload.clone()).map(|request| (kind, request))
            }
            _ => {
                call.finish(Err(failure(Code::Unimplemented, format!("{service}/{method} is not served"))));
                return Ok(None);
            }
        };
        match decoded {
            Ok((kind, request)) => Ok(delivery(kind, request, call, || fragile::in_event(&method, payload))),
            Err(error) => {
                // An error reply would keep the container from ever starting.
                warn!(method, %error, "cannot decode an NRI event; letting it pass unchanged");
                Ok(None)
            }
        }
    }

    fn configure(&mut self, payload: Bytes, call: Call) -> Result<(), Error> {
        let request: proto::ConfigureRequest = decode("Configure", payload)?;
        self.timeout = positive(request.request_timeout).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        self.runtime = RuntimeInfo { name: request.runtime_name, version: request.runtime_version };
        info!(runtime = self.runtime.name, version = self.runtime.version, "registered with the runtime");
        let events = EVENTS.iter().fold(0, |mask, (event, _)| mask | event.bit());
        call.finish(Ok(proto::ConfigureResponse { events }.encode_to_vec()));
        Ok(())
    }

    fn synchronize(&mut self, payload: Bytes, call: Call) -> Result<Option<Delivery>, Error> {
        if self.snapshot.add(payload)? == Chunk::More {
            call.finish(Ok(proto::SynchronizeResponse { update: Vec::new(), more: true }.encode_to_vec()));
            return Ok(None);
        }
        let Snapshot { pods, containers, fragile, labels, .. } = std::mem::take(&mut self.snapshot);
        let reply = call.reply(encode_synchronized).with_fragile(fragile).with_labels(labels);
        let event = Event::Synchronize { runtime: self.runtime.clone(), pods, containers, reply };
        Ok(Some(Delivery { event, acknowledge: None }))
    }
}

fn delivery(
    kind: proto::Event,
    request: proto::EventRequest,
    call: Call,
    fragile: impl FnOnce() -> Option<String>,
) -> Option<Delivery> {
    let mut pod = request.pod.unwrap_or_default();
    pod.trim();
    let (labels, pod) = (vec![std::mem::take(&mut pod.labels)], Pod::from(pod));
    let container = Container::from(request.container.unwrap_or_default());
    let (event, acknowledge) = match kind {
        proto::Event::CreateContainer => {
            (Event::Create { pod, container, reply: call.reply(encode_created).with_labels(labels) }, None)
        }
        proto::Event::StartContainer => {
            let reply =
                call.reply(|()| Vec::new()).with_fragile(Vec::from_iter(fragile())).with_labels(labels);
            (Event::Start { pod, container, reply }, None)
        }
        proto::Event::UpdateContainer => {
            let requested = request.linux_resources.unwrap_or_default().into();
            (Event::Update { pod, container, requested, reply: call.reply(encode_updates) }, None)
        }
        proto::Event::StopContainer => {
            (Event::Stop { pod, container, reply: call.reply(encode_updates) }, None)
        }
        proto::Event::PostStartContainer => (Event::Started { pod, container }, Some(call)),
        proto::Event::PostUpdateContainer => (Event::Updated { pod, container }, Some(call)),
        proto::Event::RemoveContainer => (Event::Remove { pod, container }, Some(call)),
        proto::Event::RunPodSandbox => (Event::PodStarted(pod), Some(call)),
        proto::Event::StopPodSandbox => (Event::PodStopped(pod), Some(call)),
        proto::Event::RemovePodSandbox => (Event::PodRemoved(pod), Some(call)),
        proto::Event::Unknown => return None,
    };
    Some(Delivery { event, acknowledge })
}

fn positive(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|&number| number > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn request(method: &str, payload: &impl Message) -> Request {
        let payload = payload.encode_to_vec().into();
        Request { service: PLUGIN_SERVICE.into(), method: method.into(), payload, timeout_nano: 0 }
    }

    fn time_left(service: &mut Service, timeout_nano: i64) -> Duration {
        match service.handle(1, Request { timeout_nano, ..request("StartContainer", &()) }) {
            Ok(Some(Delivery { event: Event::Start { reply, .. }, .. })) => reply.time_left(),
            _ => panic!("expected a Start event"),
        }
    }

    #[test]
    fn time_left_comes_from_the_call_then_the_configuration_then_the_default() {
        let mut service = Service::new(mpsc::unbounded_channel().0);
        assert!(time_left(&mut service, 0) <= DEFAULT_TIMEOUT);
        let configure = proto::ConfigureRequest { request_timeout: 2 * 3_600_000, ..Default::default() };
        service.handle(1, request("Configure", &configure)).unwrap();
        assert!((HOUR..=2 * HOUR).contains(&time_left(&mut service, 0)));
        assert!((HOUR..=2 * HOUR).contains(&time_left(&mut service, -1)));
        assert!(time_left(&mut service, i64::MAX) > 2 * HOUR);
    }
}

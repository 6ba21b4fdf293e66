//! One connection, from registration to its end.

use std::convert::Infallible;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::mpsc;

use crate::error::{Error, decode};
use crate::link::Link;
use crate::mux::Channel;
use crate::proto::{RUNTIME_SERVICE, RegisterPluginRequest};
use crate::reply::Answer;
use crate::service::{Delivery, Service};
use crate::ttrpc::{self, Message, Request, Response};
use crate::{Event, Plugin};

/// How far a connection got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The plugin has heard nothing of it.
    Silent,
    /// The plugin was asked to synchronize.
    Synchronizing,
    /// Other events followed, so the runtime has accepted the plugin.
    Serving,
}

/// Connects and serves until something goes wrong.
///
/// Nothing here times out. containerd holds Synchronize back while any container is in its
/// grace period, and dialling again would only queue up behind the first attempt.
pub(crate) async fn run(
    plugin: &Plugin,
    events: &mpsc::Sender<Event>,
    progress: &mut Progress,
) -> Result<Infallible, Error> {
    let mut link = Link::connect(&plugin.socket).await?;
    link.send(Channel::Runtime, &registration(&plugin.name, plugin.index)).await?;

    let (answers, mut answered) = mpsc::unbounded_channel();
    let mut service = Service::new(answers);
    // While an event waits for room in the queue, nothing more is read, which keeps the order.
    let mut waiting: Option<Delivery> = None;
    let mut synchronize_stream = None;
    loop {
        tokio::select! {
            biased;
            Some(Answer { stream, outcome }) = answered.recv() => {
                // Older runtimes would stay connected after this refusal and never send an event.
                if let Err(status) = &outcome && synchronize_stream == Some(stream) {
                    return Err(Error::SynchronizeRefused(status.message.clone()));
                }
                link.send(Channel::Plugin, &Message::response(stream, outcome)).await?;
            }
            room = events.reserve(), if waiting.is_some() => {
                let room = room.map_err(|_| Error::Abandoned)?;
                if let Some(Delivery { event, acknowledge }) = waiting.take() {
                    *progress = match event {
                        Event::Synchronize { .. } => Progress::Synchronizing,
                        _ => Progress::Serving,
                    };
                    room.send(event);
                    drop(acknowledge);
                }
            }
            received = link.receive(), if waiting.is_none() => match received? {
                (Channel::Plugin, Message { kind: ttrpc::REQUEST, stream, body }) => {
                    waiting = service.handle(stream, decode("a request", body)?)?;
                    if let Some(Delivery { event: Event::Synchronize { .. }, .. }) = waiting {
                        synchronize_stream = Some(stream);
                    }
                }
                // Registration is the only call made, and Configure can overtake its response.
                (Channel::Runtime, Message { kind: ttrpc::RESPONSE, body, .. }) => {
                    check_registered(body)?;
                }
                // NRI has no streaming calls, and no other kind of message needs an answer.
                _ => {}
            },
        }
    }
}

pub(crate) fn registration(name: &str, index: u8) -> Message {
    let payload = RegisterPluginRequest { plugin_name: name.into(), plugin_idx: format!("{index:02}") };
    let request = Request {
        service: RUNTIME_SERVICE.to_owned(),
        method: "RegisterPlugin".to_owned(),
        payload: payload.encode_to_vec().into(),
        timeout_nano: 0,
    };
    Message::request(1, &request)
}

pub(crate) fn check_registered(response: Bytes) -> Result<(), Error> {
    let response: Response = decode("the response to RegisterPlugin", response)?;
    response.into_result().map(drop).map_err(|status| Error::RegistrationRefused(status.message))
}

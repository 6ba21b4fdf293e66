//! The plugin's parsers without a socket, for fuzzing.

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::mpsc;

use super::Error;
use crate::error::decode;
use crate::mux::{self, Channel};
use crate::proto::{EventRequest, PLUGIN_SERVICE};
use crate::reply::Answer;
use crate::{Container, Event, Pod, service, ttrpc};

/// A ttrpc message, with the channel that carries it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// 1 for the Plugin service and 2 for the Runtime service.
    pub channel: u32,
    /// Pairs a response with its request.
    pub stream: u32,
    /// 1 for a request and 2 for a response.
    pub kind: u8,
    /// The envelope.
    pub body: Vec<u8>,
}

impl Message {
    /// The frames in which the plugin would send it.
    pub fn encode(&self) -> Vec<u8> {
        let channel = if self.channel == Channel::Plugin as u32 { Channel::Plugin } else { Channel::Runtime };
        let message = ttrpc::Message { stream: self.stream, kind: self.kind, body: self.body.clone().into() };
        mux::frames(channel, &message)
    }
}

/// The messages that the plugin takes from these reads of its socket, and its reason to hang up after them.
pub fn receive<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Message>, Result<(), Error>) {
    let (mut decoder, mut messages) = (mux::Decoder::default(), Vec::new());
    let end = reads.into_iter().try_for_each(|read| {
        decoder.input.extend_from_slice(read);
        while let Some((channel, ttrpc::Message { stream, kind, body })) = decoder.decode()? {
            messages.push(Message { channel: channel as u32, stream, kind, body: body.into() });
        }
        Ok::<(), crate::error::Error>(())
    });
    (messages, end.map_err(Error::dropped))
}

/// The envelope of a call to the Plugin service.
pub fn request(method: &str, payload: Vec<u8>) -> Vec<u8> {
    let (service, method) = (PLUGIN_SERVICE.to_owned(), method.to_owned());
    ttrpc::Request { service, method, payload: payload.into(), timeout_nano: 0 }.encode_to_vec()
}

/// The payload of an event about a container.
pub fn about(pod: &Pod, container: &Container) -> Vec<u8> {
    EventRequest { pod: Some(pod.into()), container: Some(container.into()), linux_resources: None }
        .encode_to_vec()
}

/// The Plugin service of one connection.
pub struct Service {
    service: service::Service,
    answers: mpsc::UnboundedReceiver<Answer>,
}

impl Default for Service {
    fn default() -> Self {
        let (sender, answers) = mpsc::unbounded_channel();
        Self { service: service::Service::new(sender), answers }
    }
}

impl Service {
    /// Handles an envelope and returns its event, if it has one. An error ends a real connection.
    pub fn call(&mut self, stream: u32, envelope: &[u8]) -> Result<Option<Event>, Error> {
        let request = decode("a request", Bytes::copy_from_slice(envelope)).map_err(Error::dropped)?;
        let delivery = self.service.handle(stream, request).map_err(Error::dropped)?;
        Ok(delivery.map(|delivery| delivery.event))
    }

    /// The stream and the gRPC status code of each answer since the last look.
    pub fn answers(&mut self) -> Vec<(u32, i32)> {
        let answers = std::iter::from_fn(|| self.answers.try_recv().ok());
        answers
            .map(|Answer { stream, outcome }| (stream, outcome.err().map_or(0, |status| status.code)))
            .collect()
    }
}

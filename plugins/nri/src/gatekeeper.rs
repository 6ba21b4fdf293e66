//! A plugin that only lets creations pass or refuses them. It blocks, and needs no async runtime.

use std::io::{self, Read, Write};

use bytes::Bytes;
use prost::Message as _;

use crate::error::{Error, decode};
use crate::mux::{self, Channel, Decoder};
use crate::proto::{self, PLUGIN_SERVICE};
use crate::session::{check_registered, registration};
use crate::ttrpc::{self, Code, Message, Outcome, Request, failure};
use crate::{Container, Pod};

/// The annotation by which an earlier plugin says that it has answered for a container. Its value is the
/// container's id, which the runtime draws at random, so a pod's author cannot write it.
pub(crate) const MARK: &str = "berth.dev/answered";

/// Room for a usual request in one read.
const READ_SIZE: usize = 16 << 10;

/// One connection to the runtime. Only creations are subscribed to.
pub struct Gatekeeper<S> {
    socket: S,
    decoder: Decoder,
    is_synchronized: bool,
}

impl<S: Read + Write> Gatekeeper<S> {
    /// Registers with the runtime at the other end of `socket`. The index must be above that of the plugin whose
    /// [marks](crate::Additions::mark) count.
    pub fn register(mut socket: S, name: &str, index: u8) -> io::Result<Self> {
        socket.write_all(&mux::frames(Channel::Runtime, &registration(name, index)))?;
        Ok(Self { socket, decoder: Decoder::default(), is_synchronized: false })
    }

    /// Whether the handshake has ended. Older runtimes leave out its last step with a plugin that they launched.
    pub fn is_synchronized(&self) -> bool {
        self.is_synchronized
    }

    /// Waits for a message and answers it. `objection` is asked about a creation that has no mark, and what it
    /// returns becomes the pod's status. After an error the connection is of no more use.
    pub fn answer_next(
        &mut self,
        objection: impl FnOnce(&Pod, &Container) -> Option<String>,
    ) -> io::Result<()> {
        match self.receive()? {
            (Channel::Plugin, Message { kind: ttrpc::REQUEST, stream, body }) => {
                let outcome = self.outcome(decode("a request", body).map_err(io::Error::other)?, objection);
                self.socket.write_all(&mux::frames(Channel::Plugin, &Message::response(stream, outcome)))?;
                self.decoder.shrink();
                Ok(())
            }
            (Channel::Runtime, Message { kind: ttrpc::RESPONSE, body, .. }) => {
                check_registered(body).map_err(io::Error::other)
            }
            _ => Ok(()),
        }
    }

    fn outcome(
        &mut self,
        request: Request,
        objection: impl FnOnce(&Pod, &Container) -> Option<String>,
    ) -> Outcome {
        let Request { service, method, payload, .. } = request;
        match (service.as_str(), method.as_str()) {
            (PLUGIN_SERVICE, "Configure") => {
                Ok(proto::ConfigureResponse { events: proto::Event::CreateContainer.bit() }.encode_to_vec())
            }
            (PLUGIN_SERVICE, "Synchronize") => {
                let more = proto::SynchronizeOutline::decode(payload).is_ok_and(|chunk| chunk.more);
                self.is_synchronized = !more;
                Ok(proto::SynchronizeResponse { update: Vec::new(), more }.encode_to_vec())
            }
            (PLUGIN_SERVICE, "CreateContainer") => unmarked(payload)
                .and_then(|(pod, container)| objection(&pod, &container))
                .map_or(Ok(Vec::new()), |message| Err(failure(Code::Unknown, message))),
            (PLUGIN_SERVICE, "Shutdown" | "StateChange") => Ok(Vec::new()),
            _ => Err(failure(Code::Unimplemented, format!("{service}/{method} is not served"))),
        }
    }

    fn receive(&mut self) -> io::Result<(Channel, Message)> {
        let mut buffer = [0; READ_SIZE];
        loop {
            if let Some(message) = self.decoder.decode().map_err(io::Error::other)? {
                return Ok(message);
            }
            match self.socket.read(&mut buffer) {
                Ok(0) => return Err(io::Error::other(Error::Closed)),
                Ok(count) => self.decoder.input.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// A creation that cannot be decoded passes, since the earlier plugin could not mark it either.
fn unmarked(payload: Bytes) -> Option<(Pod, Container)> {
    let annotated = proto::AnnotatedRequest::decode(payload.clone()).ok()?.container?;
    if annotated.annotations.get(MARK) == Some(&annotated.id) {
        return None;
    }
    let request = proto::EventRequest::decode(payload).ok()?;
    Some((request.pod?.into(), request.container?.into()))
}

//! The runtime's end of one connection.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message as _;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Error, Options};
use crate::mux::{self, Channel, MAX_FIRST_FRAME};
use crate::proto::{self, PLUGIN_SERVICE, RUNTIME_SERVICE};
use crate::ttrpc::{self, Code, Message, Request, Response, failure};

#[derive(Debug)]
pub(super) struct Connection {
    socket: BufReader<UnixStream>,
    timeout: Duration,
    next_stream: u32,
    /// The events that the plugin subscribed to.
    pub(super) mask: i32,
}

impl Connection {
    /// Takes the plugin's registration and configures it.
    pub(super) async fn open(socket: UnixStream, options: &Options) -> Result<Self, Error> {
        let mut this = Self {
            socket: BufReader::new(socket),
            timeout: options.request_timeout,
            next_stream: 1,
            mask: 0,
        };
        let Message { stream, body, .. } = this.receive(Channel::Runtime, ttrpc::REQUEST).await?;
        if let Err(error) = check_registration(decode(body)?) {
            let refusal = failure(Code::Unknown, error.to_string());
            this.send(Channel::Runtime, &Message::response(stream, Err(refusal))).await?;
            return Err(error);
        }
        let configure = proto::ConfigureRequest {
            runtime_name: "containerd".to_owned(),
            runtime_version: "mock".to_owned(),
            request_timeout: this.timeout.as_millis().try_into().unwrap_or(i64::MAX),
        };
        // The less obvious of the two orders that occur: Configure overtakes the response.
        let configured = this.call("Configure", configure.encode_to_vec()).await?;
        this.send(Channel::Runtime, &Message::response(stream, Ok(Vec::new()))).await?;
        this.mask = decode::<proto::ConfigureResponse>(configured)?.events;
        // An empty mask means every event, and makes the plugin a validator on newer runtimes.
        if this.mask == 0 || this.mask & !options.known_events != 0 {
            return Err(Error::Dropped(format!("invalid event mask {:#x}", this.mask)));
        }
        Ok(this)
    }

    pub(super) async fn call(&mut self, method: &str, payload: Vec<u8>) -> Result<Bytes, Error> {
        let (stream, timeout) = (self.next_stream, self.timeout);
        self.next_stream += 2;
        let request = Request {
            service: PLUGIN_SERVICE.to_owned(),
            method: method.to_owned(),
            payload: payload.into(),
            timeout_nano: timeout.as_nanos().try_into().unwrap_or(i64::MAX),
        };
        let exchange = async {
            self.send(Channel::Plugin, &Message::request(stream, &request)).await?;
            loop {
                // Answers to calls that were given up are skipped.
                let message = self.receive(Channel::Plugin, ttrpc::RESPONSE).await?;
                if message.stream == stream {
                    return decode::<Response>(message.body);
                }
            }
        };
        let response = tokio::time::timeout(timeout, exchange).await.map_err(Error::dropped)??;
        response.into_result().map_err(|status| Error::Refused { code: status.code, message: status.message })
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.socket.write_all(bytes).await.map_err(Error::dropped)
    }

    async fn send(&mut self, channel: Channel, message: &Message) -> Result<(), Error> {
        self.write(&mux::frames(channel, message)).await
    }

    /// Reads a message, accepting only frames that Go's reader would. Anything but the expected
    /// kind is a violation, which rules out an unsolicited `UpdateContainers`.
    async fn receive(&mut self, channel: Channel, kind: u8) -> Result<Message, Error> {
        let mut bytes = BytesMut::new();
        for limit in [MAX_FIRST_FRAME, ttrpc::MAX_BODY] {
            let id = self.socket.read_u32().await.map_err(Error::dropped)?;
            let size = self.socket.read_u32().await.map_err(Error::dropped)? as usize;
            if id != channel as u32 {
                return Err(Error::Dropped(format!("unexpected frame on channel {id}")));
            }
            if size > limit {
                return Err(Error::Dropped(format!("a frame of {size} bytes where {limit} fit")));
            }
            let start = bytes.len();
            bytes.resize(start + size, 0);
            self.socket.read_exact(&mut bytes[start..]).await.map_err(Error::dropped)?;
            match Message::take(&mut bytes).map_err(Error::dropped)? {
                Some(_) if !bytes.is_empty() => return Err(Error::dropped("two messages in one frame")),
                Some(message) if message.kind == kind => return Ok(message),
                Some(_) => return Err(Error::dropped("unexpected kind of message")),
                None => {}
            }
        }
        Err(Error::dropped("a message in more than two frames"))
    }
}

pub(super) fn decode<M: prost::Message + Default>(bytes: Bytes) -> Result<M, Error> {
    M::decode(bytes).map_err(Error::dropped)
}

fn check_registration(request: Request) -> Result<(), Error> {
    if request.service != RUNTIME_SERVICE || request.method != "RegisterPlugin" {
        return Err(Error::Dropped(format!("{} was called before RegisterPlugin", request.method)));
    }
    let proto::RegisterPluginRequest { plugin_name: name, plugin_idx: index } = decode(request.payload)?;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c)) {
        return Err(Error::Dropped(format!("invalid plugin name {name:?}")));
    }
    if index.len() != 2 || !index.chars().all(|c| c.is_ascii_digit()) {
        return Err(Error::Dropped(format!("invalid plugin index {index:?}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;

    #[tokio::test]
    async fn a_first_frame_over_4096_bytes_drops_the_plugin() {
        for (size, accepted) in [(4096, true), (4097, false)] {
            let (ours, mut plugin) = UnixStream::pair().unwrap();
            let message =
                Message { stream: 1, kind: ttrpc::RESPONSE, body: vec![0; size - ttrpc::HEADER].into() };
            let mut frame = vec![0, 0, 0, 1];
            frame.put_u32(size.try_into().unwrap());
            frame.extend(message.encode());
            plugin.write_all(&frame).await.unwrap();
            let mut connection =
                Connection { socket: BufReader::new(ours), timeout: Duration::MAX, next_stream: 1, mask: 0 };
            assert_eq!(connection.receive(Channel::Plugin, ttrpc::RESPONSE).await.is_ok(), accepted);
        }
    }
}

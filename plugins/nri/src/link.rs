//! A connected socket that carries whole messages.

use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::error::Error;
use crate::mux::{self, Channel, Decoder};
use crate::ttrpc::Message;

/// Room for a usual request in one read.
const READ_SIZE: usize = 32 << 10;

pub(crate) struct Link {
    socket: UnixStream,
    decoder: Decoder,
}

impl Link {
    pub(crate) async fn connect(path: &Path) -> Result<Self, Error> {
        let socket = UnixStream::connect(path).await.map_err(Error::Connect)?;
        Ok(Self { socket, decoder: Decoder::default() })
    }

    /// Loses nothing when cancelled.
    pub(crate) async fn receive(&mut self) -> Result<(Channel, Message), Error> {
        loop {
            if let Some(message) = self.decoder.decode()? {
                return Ok(message);
            }
            self.decoder.input.reserve(READ_SIZE);
            if self.socket.read_buf(&mut self.decoder.input).await.map_err(Error::Read)? == 0 {
                return Err(Error::Closed);
            }
        }
    }

    pub(crate) async fn send(&mut self, channel: Channel, message: &Message) -> Result<(), Error> {
        self.socket.write_all(&mux::frames(channel, message)).await.map_err(Error::Write)
    }
}

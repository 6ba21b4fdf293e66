//! Why a connection ended.

use std::io;

use bytes::Bytes;

/// These end up in one log line and nowhere else, so each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("cannot read from the socket: {0}")]
    Read(io::Error),
    #[error("cannot write to the socket: {0}")]
    Write(io::Error),
    #[error("the runtime closed the connection")]
    Closed,
    #[error("a {what} of {size} bytes is over the limit of {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    #[error("cannot decode {what}: {cause}")]
    Decode { what: &'static str, cause: prost::DecodeError },
    #[error("the runtime refused the registration: {0}")]
    RegistrationRefused(String),
    #[error("the plugin refused to synchronize: {0}")]
    SynchronizeRefused(String),
    #[error("the plugin no longer takes events")]
    Abandoned,
}

impl Error {
    pub(crate) fn check_size(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size > limit { Err(Self::TooLarge { what, size, limit }) } else { Ok(()) }
    }
}

pub(crate) fn decode<M: prost::Message + Default>(what: &'static str, bytes: Bytes) -> Result<M, Error> {
    M::decode(bytes).map_err(|cause| Error::Decode { what, cause })
}

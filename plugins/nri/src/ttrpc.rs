//! Unary ttrpc: a ten-byte header around a protobuf envelope.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message as _;

pub(crate) use self::generated::{Request, Response, Status};
use crate::error::Error;

#[allow(unreachable_pub, reason = "prost makes every item public")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/ttrpc.rs"));
}

pub(crate) const HEADER: usize = 10;
pub(crate) const MAX_BODY: usize = 4 << 20;

pub(crate) const REQUEST: u8 = 1;
pub(crate) const RESPONSE: u8 = 2;

/// The gRPC status codes in use.
pub(crate) enum Code {
    Unknown = 2,
    ResourceExhausted = 8,
    Unimplemented = 12,
}

/// How a call ended: with an encoded message, or with an error.
pub(crate) type Outcome = Result<Vec<u8>, Status>;

pub(crate) fn failure(code: Code, message: String) -> Status {
    Status { code: code as i32, message }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// Pairs a response with its request.
    pub(crate) stream: u32,
    pub(crate) kind: u8,
    pub(crate) body: Bytes,
}

impl Message {
    pub(crate) fn request(stream: u32, request: &Request) -> Self {
        Self { stream, kind: REQUEST, body: request.encode_to_vec().into() }
    }

    /// An outcome that the other side could not receive becomes an error that it can.
    pub(crate) fn response(stream: u32, outcome: Outcome) -> Self {
        let response = match outcome {
            Ok(payload) => Response { status: None, payload: payload.into() },
            Err(status) => Response { status: Some(status), payload: Bytes::new() },
        };
        match Error::check_size("reply", response.encoded_len(), MAX_BODY) {
            Ok(()) => Self { stream, kind: RESPONSE, body: response.encode_to_vec().into() },
            Err(error) => Self::response(stream, Err(failure(Code::ResourceExhausted, error.to_string()))),
        }
    }

    /// Takes a message off the front of a channel, once all of it is there.
    pub(crate) fn take(bytes: &mut BytesMut) -> Result<Option<Self>, Error> {
        let Some(mut header) = bytes.get(..HEADER) else { return Ok(None) };
        let (size, stream, kind) = (header.get_u32() as usize, header.get_u32(), header.get_u8());
        Error::check_size("message", size, MAX_BODY)?;
        if bytes.len() < HEADER + size {
            return Ok(None);
        }
        bytes.advance(HEADER);
        Ok(Some(Self { stream, kind, body: bytes.split_to(size).freeze() }))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER + self.body.len());
        out.put_uint(self.body.len() as u64, 4);
        out.put_u32(self.stream);
        out.put_u8(self.kind);
        out.put_u8(0); // Flags, which only streaming calls set.
        out.put_slice(&self.body);
        out
    }
}

impl Response {
    pub(crate) fn into_result(self) -> Result<Bytes, Status> {
        self.status.filter(|status| status.code != 0).map_or(Ok(self.payload), Err)
    }
}

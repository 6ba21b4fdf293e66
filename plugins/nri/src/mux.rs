//! NRI's multiplexer: two byte streams on one socket.
//!
//! A frame is a channel id and a length, both big-endian `u32`, then that many bytes.

use bytes::{Buf, BufMut, BytesMut};

use crate::error::Error;
use crate::ttrpc;

const HEADER: usize = 8;

/// The Go runtime starts each message with a read into a buffer of this size, and drops the
/// connection if the frame does not fit.
pub(crate) const MAX_FIRST_FRAME: usize = 4096;

const MAX_FRAME: usize = ttrpc::HEADER + ttrpc::MAX_BODY;

/// One of the two streams, named after the service that is called on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    Plugin = 1,
    Runtime = 2,
}

/// Frames one ttrpc message. The runtime queues only 256 frames, so two is also the most.
fn encode(channel: Channel, message: &[u8], out: &mut Vec<u8>) {
    let (first, rest) = message.split_at(message.len().min(MAX_FIRST_FRAME));
    for frame in [first, rest].into_iter().filter(|frame| !frame.is_empty()) {
        out.put_u32(channel as u32);
        out.put_uint(frame.len() as u64, 4);
        out.put_slice(frame);
    }
}

/// The bytes that carry a message.
pub(crate) fn frames(channel: Channel, message: &ttrpc::Message) -> Vec<u8> {
    let message = message.encode();
    let mut frames = Vec::with_capacity(message.len() + 2 * HEADER);
    encode(channel, &message, &mut frames);
    frames
}

/// Turns the socket's bytes into ttrpc messages, however they were cut into frames and reads.
///
/// Buffers grow only with bytes that have arrived, never with a length that was announced.
#[derive(Default)]
pub(crate) struct Decoder {
    /// Bytes from the socket that are not yet sorted into a channel.
    pub(crate) input: BytesMut,
    plugin: BytesMut,
    runtime: BytesMut,
}

impl Decoder {
    /// The next whole message, or `None` until there is more input.
    pub(crate) fn decode(&mut self) -> Result<Option<(Channel, ttrpc::Message)>, Error> {
        loop {
            for (channel, bytes) in
                [(Channel::Plugin, &mut self.plugin), (Channel::Runtime, &mut self.runtime)]
            {
                if let Some(message) = ttrpc::Message::take(bytes)? {
                    return Ok(Some((channel, message)));
                }
            }
            let Some((id, frame)) = self.take_frame()? else { return Ok(None) };
            // `unsplit` copies nothing when the channel is empty. Other ids are discarded, as in Go.
            if id == Channel::Plugin as u32 {
                self.plugin.unsplit(frame);
            } else if id == Channel::Runtime as u32 {
                self.runtime.unsplit(frame);
            }
        }
    }

    /// Frees the buffers, which stay as large as the largest message so far, unless they hold part of the next.
    pub(crate) fn shrink(&mut self) {
        if [&self.input, &self.plugin, &self.runtime].iter().all(|bytes| bytes.is_empty()) {
            *self = Self::default();
        }
    }

    fn take_frame(&mut self) -> Result<Option<(u32, BytesMut)>, Error> {
        let Some(mut header) = self.input.get(..HEADER) else { return Ok(None) };
        let (id, size) = (header.get_u32(), header.get_u32() as usize);
        Error::check_size("frame", size, MAX_FRAME)?;
        if self.input.len() < HEADER + size {
            return Ok(None);
        }
        self.input.advance(HEADER);
        Ok(Some((id, self.input.split_to(size))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::ttrpc::Message;

    fn message() -> impl Strategy<Value = Message> {
        let size = prop_oneof![0..40_usize, 4080..4100_usize, 0..10_000_usize];
        (any::<u32>(), any::<u8>(), size).prop_map(|(stream, kind, size)| Message {
            stream,
            kind,
            body: (0..251).cycle().take(size).collect(),
        })
    }

    fn frame(id: u32, payload: &[u8]) -> Vec<u8> {
        [&id.to_be_bytes(), &u32::try_from(payload.len()).unwrap().to_be_bytes(), payload].concat()
    }

    fn decode_all(wire: &[u8], read_size: usize) -> Result<Vec<(Channel, Message)>, Error> {
        let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
        for read in wire.chunks(read_size) {
            decoder.input.put_slice(read);
            while let Some(message) = decoder.decode()? {
                messages.push(message);
            }
        }
        Ok(messages)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_message_takes_two_frames_at_most_and_the_first_fits_go(message in message()) {
            let (bytes, mut wire) = (message.encode(), Vec::new());
            encode(Channel::Plugin, &bytes, &mut wire);
            let expected = match bytes.len() {
                ..=4096 => frame(1, &bytes),
                _ => [frame(1, &bytes[..4096]), frame(1, &bytes[4096..])].concat(),
            };
            prop_assert_eq!(wire, expected);
        }

        #[test]
        fn messages_survive_any_framing_interleaving_and_read_size(
            sent in [vec(message(), 0..4), vec(message(), 0..4)],
            cuts in vec((0..4_u32, 0..6000_usize), 0..20),
            read_size in 1..5000_usize,
        ) {
            let streams: [Vec<_>; 2] =
                sent.each_ref().map(|messages| messages.iter().flat_map(Message::encode).collect());
            let mut unsent = [&[0xFF; 100][..], &streams[0], &streams[1], &[0xFF; 100]];
            let mut wire = Vec::new();
            for (id, size) in cuts.into_iter().chain([(1, usize::MAX), (2, usize::MAX)]) {
                let rest = &mut unsent[id as usize];
                wire.extend(frame(id, rest.split_off(..size.min(rest.len())).unwrap()));
            }
            let received = decode_all(&wire, read_size).unwrap();
            for (channel, sent) in [Channel::Plugin, Channel::Runtime].into_iter().zip(&sent) {
                let on_channel = received.iter().filter(|(on, _)| *on == channel).map(|(_, message)| message);
                prop_assert!(on_channel.eq(sent));
            }
        }
    }

    #[test]
    fn the_largest_message_fits_one_frame() {
        let message = Message { stream: 1, kind: 1, body: vec![7; 4 << 20].into() };
        assert!(decode_all(&frame(1, &message.encode()), 1 << 20).unwrap() == [(Channel::Plugin, message)]);
    }

    #[test]
    fn one_byte_too_many_is_refused_from_the_header_alone() {
        let oversized_frame = [0, 0, 0, 1, 0, 0x40, 0, 11];
        assert!(matches!(decode_all(&oversized_frame, 8), Err(Error::TooLarge { what: "frame", .. })));
        let oversized_message = frame(1, &[0, 0x40, 0, 1, 0, 0, 0, 1, 1, 0]);
        assert!(matches!(decode_all(&oversized_message, 8), Err(Error::TooLarge { what: "message", .. })));
    }
}

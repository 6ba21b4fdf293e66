//! The multiplexer and ttrpc's framing. The input is what arrives on the socket.

use berth_nri::testing::wire::{self, Message};

const MAX_BODY: usize = 4 << 20;

/// Reads of any size give the messages that the model finds, and sending those again gives them back.
pub(crate) fn check(input: &[u8]) -> bool {
    let mut expected = Vec::new();
    let accepted = model(input, &mut expected);
    for size in [1, 7, 4096, usize::MAX] {
        let (messages, end) = wire::receive(input.chunks(size));
        assert_eq!((&messages, end.is_ok()), (&expected, accepted), "in reads of {size} bytes");
    }
    let sent: Vec<u8> = expected.iter().flat_map(Message::encode).collect();
    let (echoed, end) = wire::receive([&sent[..]]);
    assert_eq!((echoed, end.is_ok()), (expected, true));
    accepted
}

/// Collects the messages of a whole input. Returns false at the first length that is over its limit.
fn model(mut input: &[u8], messages: &mut Vec<Message>) -> bool {
    let mut channels = [Vec::new(), Vec::new()];
    while input.len() >= 8 {
        let (channel, size) = (word(input), word(&input[4..]) as usize);
        let Some(frame) = input[8..].get(..size) else { return size <= 10 + MAX_BODY };
        input = &input[8 + size..];
        let pending = match channel {
            1 | 2 => &mut channels[channel as usize - 1],
            _ => continue,
        };
        pending.extend(frame);
        while pending.len() >= 10 {
            let size = word(pending) as usize;
            if size > MAX_BODY {
                return false;
            }
            let Some(body) = pending[10..].get(..size) else { break };
            messages.push(Message {
                channel,
                stream: word(&pending[4..]),
                kind: pending[8],
                body: body.into(),
            });
            pending.drain(..10 + size);
        }
    }
    true
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

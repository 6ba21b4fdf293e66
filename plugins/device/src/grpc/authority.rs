//! Lets in clients that send the socket's path as `:authority`, as Go's do unless they dial a `unix:` address. The
//! kubelet accepts that. h2 resets the stream, and has no option to do otherwise.
//!
//! The value is overwritten with as many plain letters as it has bytes. So no frame changes its length, and no entry of
//! HPACK's table grows, which keeps the client's indexes valid.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy};

const PREFACE_BYTES: u64 = 24;

/// h2 refuses a larger frame.
pub(super) const MAX_FRAME_BYTES: usize = 16 << 10;

const HEADERS: u8 = 0x1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// In HPACK's static table.
const AUTHORITY_INDEX: usize = 1;

/// Passes on all that an HTTP/2 client sends, until either side closes.
pub(super) async fn relay(
    client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut client = BufReader::new(client);
    copy(&mut (&mut client).take(PREFACE_BYTES), &mut server).await?;
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head).await?;
        server.write_all(&head).await?;
        let [high, middle, low, kind, flags, ..] = head;
        let length = usize::from(high) << 16 | usize::from(middle) << 8 | usize::from(low);
        if kind == HEADERS && length <= MAX_FRAME_BYTES {
            let mut payload = vec![0; length];
            client.read_exact(&mut payload).await?;
            let start = usize::from(flags & PADDED != 0) + if flags & PRIORITY == 0 { 0 } else { 5 };
            payload.get_mut(start..).and_then(overwrite);
            server.write_all(&payload).await?;
        } else {
            copy(&mut (&mut client).take(length as u64), &mut server).await?;
        }
    }
}

/// Gives up at the end of `fields`, or at anything malformed, which h2 then finds too.
fn overwrite(fields: &mut [u8]) -> Option<()> {
    let mut at = 0;
    loop {
        let (prefix_bits, is_literal) = match fields.get(at)? {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => (5, false),
            _ => (4, true),
        };
        let index = integer(fields, &mut at, prefix_bits)?;
        if !is_literal {
            continue;
        }
        let is_authority = match index {
            0 => string(fields, &mut at)? == b":authority",
            _ => index == AUTHORITY_INDEX,
        };
        let start = at;
        let value = string(fields, &mut at)?;
        if is_authority {
            value.fill(b'x');
            // The top bit says that the value is Huffman-coded.
            *fields.get_mut(start)? &= 0x7f;
            return Some(());
        }
    }
}

fn string<'a>(fields: &'a mut [u8], at: &mut usize) -> Option<&'a mut [u8]> {
    let length = integer(fields, at, 7)?;
    *at += length;
    fields.get_mut(*at - length..*at)
}

/// Two further bytes cover any frame.
fn integer(fields: &[u8], at: &mut usize, prefix_bits: u32) -> Option<usize> {
    let mut bytes = fields.get(*at..)?.iter().map(|&byte| usize::from(byte)).inspect(|_| *at += 1);
    let full = (1 << prefix_bits) - 1;
    let mut value = bytes.next()? & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7] {
        let byte = bytes.next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let [.., high, middle, low] = payload.len().to_be_bytes();
        [&[high, middle, low, kind, flags, 0, 0, 0, 1], payload].concat()
    }

    async fn relayed(frames: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        relay(&[&[b'P'; 24], frames].concat()[..], &mut output).await.unwrap_err();
        output.split_off(24)
    }

    #[tokio::test]
    async fn only_the_authority_changes_however_it_is_coded() {
        // A new table size, an indexed method, and a path of 200 bytes.
        let before = [&[0x3f, 0xe1, 0x1f, 0x83, 0x44, 0x7f, 73][..], &[b'/'; 200]].concat();
        let forms: [(&[u8], &[u8]); 3] = [
            (b"\x41\x83\x54\x58\x7f", b"\x41\x03xxx"),
            (b"\x01\x04%2Fa", b"\x01\x04xxxx"),
            (b"\x40\x0a:authority\x02/a", b"\x40\x0a:authority\x02xx"),
        ];
        for (sent, passed) in forms {
            for (flags, lead) in [(0, &[][..]), (PADDED | PRIORITY, &[0, 0x41, 1, 0, 0, 0])] {
                let frames = |field| {
                    [frame(0, 0, sent), frame(HEADERS, flags, &[lead, &before, field, b"\x41"].concat())]
                };
                assert_eq!(relayed(&frames(sent).concat()).await, frames(passed).concat());
            }
        }
    }

    #[tokio::test]
    async fn malformed_fields_pass_unchanged() {
        for fields in [&b""[..], b"\x41", b"\x41\x05a", b"\x41\x7f\xff\xff\xff\xff\x01", b"\x00\x7f"] {
            let frames = [frame(HEADERS, 0, fields), frame(HEADERS, PRIORITY, b"\x41")].concat();
            assert_eq!(relayed(&frames).await, frames);
        }
    }
}

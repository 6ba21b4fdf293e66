//! One call on systemd's own socket.
//!
//! systemd answers there under its well-known name, on which zbus 5.19 panics. So zbus only encodes the call.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use zbus::Message;

/// As user 0. A call that arrives together with `BEGIN` can lie unread, so it waits for the answer to this.
const GREETING: &[u8] = b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n";

const METHOD_RETURN: u8 = 2;
const ERROR: u8 = 3;

/// An error's name and text are within this many bytes.
const KEPT: u64 = 4096;

/// Returns the bytes of the error, with its name among them, if that is the answer.
pub(super) async fn call(stream: UnixStream, message: &Message) -> io::Result<Option<Vec<u8>>> {
    let (mut stream, mut verdict) = (BufReader::new(stream), String::new());
    stream.write_all(GREETING).await?;
    (&mut stream).take(KEPT).read_line(&mut verdict).await?;
    if !verdict.starts_with("OK ") {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    stream.write_all(message.data()).await?;
    // systemd also sends every signal that it has.
    loop {
        let (mut header, mut rest) = ([0; 16], Vec::new());
        stream.read_exact(&mut header).await?;
        // A local peer has this machine's byte order.
        let length = |at: usize| u64::from(u32::from_ne_bytes([0, 1, 2, 3].map(|byte| header[at + byte])));
        let mut message = (&mut stream).take(length(12).next_multiple_of(8) + length(4));
        match header[1] {
            METHOD_RETURN => return Ok(None),
            ERROR => return message.take(KEPT).read_to_end(&mut rest).await.map(|_| Some(rest)),
            _ => drop(tokio::io::copy(&mut message, &mut tokio::io::sink()).await?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answered_by(answer: impl FnOnce(&Message) -> Message) -> Option<Vec<u8>> {
        let ask = Message::method_call("/a", "Set").unwrap().build(&("unit", true)).unwrap();
        let signal = Message::signal("/a", "b.c", "Changed").unwrap().build(&"odd").unwrap();
        let (ours, mut systemd) = UnixStream::pair().unwrap();
        systemd
            .write_all(&[b"OK 1234\r\n", &signal.data()[..], &answer(&ask).data()[..]].concat())
            .await
            .unwrap();
        let (outcome, mut sent) = (call(ours, &ask).await.unwrap(), Vec::new());
        systemd.read_to_end(&mut sent).await.unwrap();
        assert_eq!(sent, [GREETING, &ask.data()[..]].concat());
        outcome
    }

    #[tokio::test]
    async fn the_answer_is_found_behind_signals() {
        assert_eq!(
            answered_by(|ask| Message::method_return(&ask.header()).unwrap().build(&()).unwrap()).await,
            None
        );
        let error =
            answered_by(|ask| Message::error(&ask.header(), "a.NoSuchUnit").unwrap().build(&"no").unwrap());
        assert!(String::from_utf8_lossy(&error.await.unwrap()).contains("a.NoSuchUnit"));
    }
}

//! Makes exactly one line of bounded length from a formatted event, whatever text the event quotes.

use serde::{Deserialize, Serialize};

use crate::args::Format;
use crate::escape;

/// With the line's end. Container runtimes split a line at 16 KiB.
const MAX_BYTES: usize = 8 << 10;

const CUT_MARK: &str = " [cut]";

/// Enough for all of a [`Record`] but its message.
const RECORD_BYTES: usize = 128;

/// What a JSON line keeps when it is too long.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Record {
    timestamp: String,
    level: String,
    message: String,
}

pub(super) fn from_event(event: &str, format: Format) -> String {
    let event = event.strip_suffix('\n').unwrap_or(event);
    // Whatever lies beyond the limit would be cut anyway, and need not be escaped first.
    let head = &event[..event.ceil_char_boundary(MAX_BYTES)];
    let mut line = match format {
        Format::Text => escape::text(head),
        Format::Json => escape::json(head),
    };
    if line.len() >= MAX_BYTES {
        line = match format {
            Format::Text => cut(&line, MAX_BYTES - 1, char::len_utf8),
            Format::Json => cut_json(event),
        };
    }
    line + "\n"
}

/// Cuts the message and not the line, which would no longer parse.
fn cut_json(event: &str) -> String {
    let mut record: Record = serde_json::from_str(event).unwrap_or_default();
    let encoded_bytes = |c: char| match c {
        '"' | '\\' => 2,
        _ if escape::is_unsafe(c) => r"\u0000".len(),
        _ => c.len_utf8(),
    };
    record.message = cut(&record.message, MAX_BYTES - RECORD_BYTES, encoded_bytes);
    escape::json(&serde_json::to_string(&record).unwrap_or_default())
}

/// The start of `text` and the mark, in at most `room` bytes if each character takes `bytes`.
fn cut(text: &str, room: usize, bytes: impl Fn(char) -> usize) -> String {
    let mut used = CUT_MARK.len();
    let start = text.chars().take_while(|&c| {
        used += bytes(c);
        used <= room
    });
    start.chain(CUT_MARK.chars()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_line_of_any_length_and_content_is_one_bounded_line_in_its_format() {
        for piece in ["x", "網", "\n", "\"", "\\", "\u{1}", "\u{9b}", "\u{2028}"] {
            for count in [1, MAX_BYTES / 6, MAX_BYTES / 3, MAX_BYTES - 1, MAX_BYTES, 10 * MAX_BYTES] {
                let message = piece.repeat(count);
                let event =
                    json!({"timestamp": "2026-01-01T00:00:00.000000Z", "level": "ERROR", "message": message});
                let text = from_event(&format!("{message}\n"), Format::Text);
                let json = from_event(&format!("{event}\n"), Format::Json);
                for line in [&text, &json] {
                    assert!(line.len() <= MAX_BYTES, "{count} of {piece:?}");
                    assert_eq!(line.find(escape::is_unsafe), Some(line.len() - 1));
                }
                assert!(text == escape::text(&message) + "\n" || text.ends_with(" [cut]\n"));

                let parsed: Value = serde_json::from_str(&json).unwrap();
                let kept = parsed["message"].as_str().unwrap();
                assert!(kept == message || kept.starts_with(piece) && kept.ends_with(CUT_MARK));
                assert_eq!((&parsed["timestamp"], &parsed["level"]), (&event["timestamp"], &event["level"]));
            }
        }
    }
}

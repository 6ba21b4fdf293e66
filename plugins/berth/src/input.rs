//! Reads the YAML and JSON files that users write, in any encoding that their editors save.

use std::io::{self, Read};

use berth_topology::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

const MAX_DEPTH: usize = 64;

/// Why a file gave no documents. The caller names the file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is larger than {0}")]
    TooLarge(Bytes),
    #[error("it is not text; save it as UTF-8")]
    Encoding,
    #[error("it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it holds too many values, or aliases that expand to too many")]
    TooComplex,
    #[error("it is not valid YAML or JSON: {0}")]
    Syntax(String),
    #[error("{0}; keep one, or put a line of --- between files that were joined")]
    RepeatedKey(String),
}

/// A file of manifests.
pub(crate) struct Manifests {
    pub(crate) documents: Vec<Value>,
    /// Where its YAML first repeats a key.
    pub(crate) repeated_key: Option<String>,
}

/// The documents in a file of at most `limit` bytes, without the empty ones. A repeated key is an error.
pub(crate) fn documents(reader: impl Read, limit: Bytes) -> Result<Vec<Value>, InputError> {
    let text = text(reader, limit)?;
    let (json, rest) = leading_json(&text)?;
    // Only the YAML parser can tell of a repeated key.
    yaml(&(json.join("\n---\n") + rest), limit, DuplicateKeyPolicy::Error, false)
}

/// The same as kubectl reads them: the last of a repeated key counts, and `010` is octal.
pub(crate) fn manifests(reader: impl Read, limit: Bytes) -> Result<Manifests, InputError> {
    let text = text(reader, limit)?;
    let (json, rest) = leading_json(&text)?;
    check_size(&json, limit)?;
    let documents: Result<Vec<Value>, _> = json.into_iter().map(serde_json::from_str).collect();
    let mut documents = documents.map_err(|error| InputError::Syntax(error.to_string()))?;
    // Errors are to count lines from the top of the file.
    let rest = "\n".repeat(text[..text.len() - rest.len()].matches('\n').count()) + rest;
    let (more, repeated_key) = match yaml(&rest, limit, DuplicateKeyPolicy::Error, true) {
        Err(InputError::RepeatedKey(place)) => {
            (yaml(&rest, limit, DuplicateKeyPolicy::LastWins, true)?, Some(place))
        }
        parsed => (parsed?, None),
    };
    documents.extend(more);
    Ok(Manifests { documents, repeated_key })
}

/// Decodes UTF-8, or UTF-16 with a byte order mark.
fn text(reader: impl Read, limit: Bytes) -> Result<String, InputError> {
    let mut bytes = Vec::new();
    if reader.take(limit.0 + 1).read_to_end(&mut bytes)? as u64 > limit.0 {
        return Err(InputError::TooLarge(limit));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(InputError::Encoding),
    }
}

/// The JSON documents at the start, which need no separator, as `jq` and `cat` leave them, and the YAML after them.
fn leading_json(text: &str) -> Result<(Vec<&str>, &str), InputError> {
    let opens = |text: &str| text.trim_start().starts_with(['{', '[']);
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let Some(Ok(first)) = opens(text).then(|| stream.next()).flatten() else { return Ok((Vec::new(), text)) };
    let mut documents = vec![first.get()];
    while opens(&text[stream.byte_offset()..]) {
        let document = stream.next().transpose().map_err(|error| InputError::Syntax(error.to_string()))?;
        documents.extend(document.map(RawValue::get));
    }
    Ok((documents, &text[stream.byte_offset()..]))
}

/// Holds valid JSON to the limits of YAML before anything is built from it. Its parser has none on size.
fn check_size(documents: &[&str], limit: Bytes) -> Result<(), InputError> {
    let (mut values, mut depth, mut is_quoted) = (0, 0, false);
    let mut bytes = documents.iter().flat_map(|document| document.bytes());
    while let Some(byte) = bytes.next() {
        match (byte, is_quoted) {
            (b'\\', true) => drop(bytes.next()),
            (b'"', _) => is_quoted = !is_quoted,
            (b'{' | b'[', false) if depth == MAX_DEPTH => return Err(InputError::TooDeep),
            (b'{' | b'[', false) => (values, depth) = (values + 1, depth + 1),
            (b'}' | b']', false) => depth -= 1,
            (b',' | b':', false) => values += 1,
            _ => {}
        }
    }
    if values > limit.0 / 16 { Err(InputError::TooComplex) } else { Ok(()) }
}

fn yaml(
    text: &str,
    limit: Bytes,
    repeats: DuplicateKeyPolicy,
    has_octal: bool,
) -> Result<Vec<Value>, InputError> {
    // Aliases may not make a document much larger than a file could be without them.
    let bytes = usize::try_from(limit.0).unwrap_or(usize::MAX);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: bytes / 16,
            max_events: bytes / 4,
            max_documents: bytes / 16,
            enforce_alias_anchor_ratio: false,
            max_total_scalar_bytes: bytes,
        },
        duplicate_keys: repeats,
        legacy_octal_numbers: has_octal,
        strict_booleans: true,
        with_snippet: false,
    };
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(explain)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn explain(error: serde_saphyr::Error) -> InputError {
    match error {
        serde_saphyr::Error::AliasError { error, .. } => explain(*error),
        serde_saphyr::Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => InputError::TooDeep,
        serde_saphyr::Error::Budget { .. } => InputError::TooComplex,
        error @ serde_saphyr::Error::DuplicateMappingKey { .. } => {
            InputError::RepeatedKey(error.render_with_formatter(&UserMessageFormatter))
        }
        error => InputError::Syntax(error.render_with_formatter(&UserMessageFormatter)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, InputError> {
        let (strict, lenient) = (documents(bytes.as_ref(), LIMIT), manifests(bytes.as_ref(), LIMIT));
        assert_eq!(strict.as_ref().ok(), lenient.ok().map(|file| file.documents).as_ref());
        strict
    }

    const LIMIT: Bytes = Bytes(1 << 18);

    #[test]
    fn manifests_have_kubectls_numbers_and_repeated_keys() {
        let file = manifests(
            "{\"a\": 1,\n\"a\": 2}\n---\na: {x: 1}\nb: [010, 0x10, '010']\na: {y: 1}".as_bytes(),
            LIMIT,
        )
        .unwrap();
        assert_eq!(file.documents, [json!({"a": 2}), json!({"a": {"y": 1}, "b": [8, 16, "010"]})]);
        assert!(file.repeated_key.unwrap().contains("line 6"));
    }

    #[test]
    fn json_manifests_may_hold_what_yaml_cannot() {
        let document = json!({"k".repeat(2000): "\u{7f}\u{85}\"[", "b": "\\"});
        assert_eq!(manifests(document.to_string().as_bytes(), LIMIT).unwrap().documents, [document]);
    }

    #[test]
    fn json_manifests_have_the_limits_of_yaml() {
        let refusal = |text: String| manifests(text.as_bytes(), LIMIT).err();
        assert!(matches!(refusal("[".repeat(65) + &"]".repeat(65)), Some(InputError::TooDeep)));
        assert!(matches!(refusal(format!("[{}0]", "0,".repeat(20_000))), Some(InputError::TooComplex)));
    }

    #[test]
    fn encodings_line_ends_and_syntaxes_give_the_same_document() {
        let windows = "\u{feff}# café\r\n---\r\na:\r\n  b: 1 # one\r\n...\r\n---\r\n";
        let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
        let json = "{\n\t\"a\": {\n\t\t\"b\":1\n\t}\n}";
        for bytes in [windows.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), Vec::from(json)] {
            assert_eq!(read(bytes).unwrap(), [json!({"a": {"b": 1}})]);
        }
    }

    #[test]
    fn json_documents_need_no_separator() {
        let text = "{\"a\": 1}{\"a\": \"\\ud83d\\ude00\"}\n[3]\n---\n{a: 4}";
        assert_eq!(read(text).unwrap(), [json!({"a": 1}), json!({"a": "😀"}), json!([3]), json!({"a": 4})]);
        let message = read("{}\n{\n\"a\" 1}").unwrap_err().to_string();
        assert!(message.contains("line 3"), "{message}");
    }

    #[test]
    fn thousands_of_documents_may_share_a_file() {
        assert_eq!(read("a: 1\n---\n".repeat(2000)).unwrap().len(), 2000);
    }

    #[test]
    fn other_encodings_are_refused_not_guessed() {
        for bytes in [&b"a: caf\xe9"[..], b"a\0:\0 \x001\0"] {
            assert!(matches!(read(bytes), Err(InputError::Encoding)));
        }
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        assert_eq!(text(io::repeat(b' '), Bytes(1024)).unwrap_err().to_string(), "it is larger than 1Ki");
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(matches!(read("- ".repeat(50_000)), Err(InputError::TooDeep)));
        assert!(read("[".repeat(50_000)).is_err());
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        let bomb = format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>());
        assert!(matches!(read(bomb), Err(InputError::TooComplex)));
    }

    #[test]
    fn a_repeated_key_is_refused_with_its_line() {
        let message = documents("a: 1\na: 2\n".as_bytes(), LIMIT).unwrap_err().to_string();
        assert!(message.contains("duplicate") && message.contains("line 2"), "{message}");
    }
}

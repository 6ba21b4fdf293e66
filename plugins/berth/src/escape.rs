//! Keeps text from outside on its line, and from steering a terminal.
//!
//! Backslashes stay as they are, so text that is escaped already comes through unchanged.

/// Whether a character can end a line, start an escape sequence, or reorder what is shown around it.
pub(crate) fn is_unsafe(c: char) -> bool {
    let is_separator = matches!(c, '\u{2028}' | '\u{2029}');
    let is_bidi =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_separator || is_bidi
}

/// Spells unsafe characters as Rust does: `\n`, `\u{1b}`.
pub(crate) fn text(text: &str) -> String {
    replace(text, is_unsafe, |c| c.escape_default().to_string())
}

/// Spells the unsafe characters that JSON allows in a string as `\uXXXX`. The document's value stays the same.
pub(crate) fn json(document: &str) -> String {
    replace(document, |c| c >= ' ' && is_unsafe(c), |c| format!("\\u{:04x}", u32::from(c)))
}

fn replace(text: &str, is_replaced: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if is_replaced(c) { escaped += &spell(c) } else { escaped.push(c) }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\n\r\t\0\u{1b}[2J\u{7f}\u{85}\u{9b}\u{2028}\u{2029}\u{202e} \"網\" \\n";

    #[test]
    fn text_is_escaped_once() {
        let escaped = r#"a\n\r\t\u{0}\u{1b}[2J\u{7f}\u{85}\u{9b}\u{2028}\u{2029}\u{202e} "網" \n"#;
        assert_eq!([text(HOSTILE), text(escaped)], [escaped; 2]);
    }

    #[test]
    fn json_keeps_its_value_and_its_layout() {
        let escaped = json(&serde_json::to_string_pretty(&[HOSTILE]).unwrap());
        assert_eq!(escaped.matches(is_unsafe).collect::<String>(), "\n\n");
        assert_eq!(serde_json::from_str::<[String; 1]>(&escaped).unwrap(), [HOSTILE]);
    }
}

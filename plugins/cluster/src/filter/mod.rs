//! Reduces JSON, as it arrives, to the fields that berth reads.
//!
//! serde cannot pause inside a value, so a pod would have to be held whole and parsed in one go. The filter
//! resumes at any byte and stores nothing of what it skips. It only follows strings and brackets: serde checks
//! the syntax of what is kept.

#[cfg(test)]
mod tests;

use std::mem;

/// What to keep of a value.
pub(crate) enum Keep {
    /// The whole value.
    All,
    /// These fields of an object, or of each object in an array. A `*` at the end of a name stands for any rest.
    Fields(&'static [(&'static str, Keep)]),
    /// `null` takes the field's place once more than this many bytes are held for it. Caps do not nest.
    UpTo(usize, &'static Keep),
    /// Each element of an array becomes a [`Piece::Item`], and the array is left empty.
    Items(&'static Keep),
}

impl Keep {
    /// A name, a UID, a version or the like.
    pub(crate) const SHORT: Self = Self::UpTo(1 << 10, &Self::All);
}

/// What to keep of a list and of a line of a watch, given the fields to keep of each object. In an error, a `Status`
/// takes the object's place.
macro_rules! watched_fields {
    ($($field:expr),+) => {{
        const OBJECT: Keep = Keep::Fields(&[
            $($field,)+
            ("code", Keep::SHORT),
            ("message", Keep::SHORT),
            ("details", Keep::Fields(&[("retryAfterSeconds", Keep::SHORT)])),
        ]);
        const LIST: Keep = Keep::Fields(&$crate::api::list_keeping(Keep::Items(&OBJECT)));
        const LINE: Keep = Keep::Fields(&[("type", Keep::SHORT), ("object", OBJECT)]);
        (LIST, LINE)
    }};
}
pub(crate) use watched_fields;

/// Filtered JSON that is ready to be parsed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    /// An element of the array that is marked [`Keep::Items`].
    Item(Vec<u8>),
    /// A top-level object.
    Object(Vec<u8>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FilterError {
    #[error("the answer is not a JSON object")]
    NotAnObject,
    #[error("a line ends inside its JSON object")]
    UnfinishedLine,
    #[error("an object has over {} MiB in the fields that berth reads", MAX_PIECE_BYTES >> 20)]
    TooLarge,
}

/// More than the caps of any object add up to, so only repeated or mistyped fields reach it.
const MAX_PIECE_BYTES: usize = 1 << 20;

/// Filters a sequence of JSON objects.
pub(crate) struct Filter {
    root: &'static Keep,
    one_per_line: bool,
    kept: Vec<u8>,
    lexeme: Lexeme,
    /// The number of open brackets.
    depth: usize,
    /// The open brackets whose members are filtered. These are always the outermost.
    levels: Vec<Level>,
    /// The current member of the innermost level is being skipped.
    is_skipping: bool,
    cap: Option<Cap>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lexeme {
    Other,
    String,
    Escape,
}

struct Level {
    kind: Kind,
    /// Where the current member starts in `kept`.
    start: usize,
    /// What to keep of the current member's value.
    value: &'static Keep,
}

#[derive(Clone, Copy)]
enum Kind {
    Object(&'static [(&'static str, Keep)]),
    Array,
    Items,
}

/// The [`Keep::UpTo`] that is in force.
#[derive(Clone, Copy)]
struct Cap {
    depth: usize,
    start: usize,
    bytes: usize,
}

impl Filter {
    pub(crate) fn new(root: &'static Keep) -> Self {
        Self {
            root,
            one_per_line: false,
            kept: Vec::new(),
            lexeme: Lexeme::Other,
            depth: 0,
            levels: Vec::new(),
            is_skipping: false,
            cap: None,
        }
    }

    /// Refuses an object that spans lines, so that a broken line cannot swallow those after it.
    pub(crate) fn one_per_line(self) -> Self {
        Self { one_per_line: true, ..self }
    }

    pub(crate) fn is_between_objects(&self) -> bool {
        self.depth == 0
    }

    /// Consumes `input` up to the end of the next piece, or all of it.
    pub(crate) fn feed(&mut self, input: &mut &[u8]) -> Result<Option<Piece>, FilterError> {
        loop {
            if self.lexeme == Lexeme::String {
                let plain = memchr::memchr3(b'"', b'\\', b'\n', input).unwrap_or(input.len());
                let (text, rest) = input.split_at(plain);
                *input = rest;
                self.keep(text)?;
            }
            let Some(&byte) = input.split_off_first() else { return Ok(None) };
            if let Some(piece) = self.step(byte)? {
                return Ok(Some(piece));
            }
        }
    }

    fn step(&mut self, byte: u8) -> Result<Option<Piece>, FilterError> {
        let at_level = self.depth == self.levels.len();
        match (self.lexeme, byte) {
            (_, b'\n') if self.one_per_line && self.depth > 0 => return Err(FilterError::UnfinishedLine),
            (Lexeme::Escape, _) => self.lexeme = Lexeme::String,
            (Lexeme::String, b'\\') => self.lexeme = Lexeme::Escape,
            (Lexeme::String, b'"') => self.lexeme = Lexeme::Other,
            (Lexeme::String, _) => {}
            (_, b' ' | b'\t' | b'\r' | b'\n') => return Ok(None),
            _ if self.depth == 0 && byte != b'{' => return Err(FilterError::NotAnObject),
            (_, b'"') => self.lexeme = Lexeme::String,
            (_, b'{' | b'[') => {
                if at_level && !self.is_skipping {
                    self.enter(byte);
                }
                self.depth += 1;
            }
            (_, b':') if at_level && !self.is_skipping => self.choose_field(),
            (_, b',' | b'}' | b']') if at_level => return self.end_member(byte),
            (_, b'}' | b']') => self.depth -= 1,
            _ => {}
        }
        self.keep(&[byte]).map(|()| None)
    }

    /// Adds a level for an opening bracket, unless its content is kept whole.
    fn enter(&mut self, bracket: u8) {
        let outer = self.levels.last();
        let in_array = outer.is_some_and(|outer| !matches!(outer.kind, Kind::Object(_)));
        let (kind, value) = match (outer.map_or(self.root, |outer| outer.value), bracket) {
            (Keep::Fields(fields), b'{') => (Kind::Object(fields), &Keep::All),
            (each @ Keep::Fields(_), _) if !in_array => (Kind::Array, each),
            (Keep::Items(each), b'[') => (Kind::Items, *each),
            _ => return,
        };
        self.levels.push(Level { kind, start: self.kept.len() + 1, value });
    }

    /// Looks up the key that has just ended.
    fn choose_field(&mut self) {
        let Some(level) = self.levels.last_mut() else { return };
        let Kind::Object(fields) = level.kind else { return };
        let key = serde_json::from_slice::<String>(&self.kept[level.start..]).unwrap_or_default();
        let is_it = |name: &str| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start));
        match fields.iter().find(|(name, _)| is_it(name)) {
            Some((_, Keep::UpTo(bytes, value))) => {
                level.value = value;
                self.cap = Some(Cap { depth: self.depth, start: self.kept.len() + 1, bytes: *bytes });
            }
            Some((_, value)) => level.value = value,
            None => {
                self.kept.truncate(level.start);
                self.is_skipping = true;
            }
        }
    }

    /// Handles a comma or the closing bracket of the innermost level.
    fn end_member(&mut self, byte: u8) -> Result<Option<Piece>, FilterError> {
        self.is_skipping = false;
        self.cap.take_if(|cap| cap.depth == self.depth);
        let Some(level) = self.levels.last_mut() else { return Ok(None) };
        let is_item = matches!(level.kind, Kind::Items) && self.kept.len() > level.start;
        let item = is_item.then(|| Piece::Item(self.kept.split_off(level.start)));
        if byte != b',' {
            self.kept.pop_if(|last| *last == b',');
            self.levels.pop();
            self.depth -= 1;
            self.keep(&[byte])?;
        } else if self.kept.len() > level.start {
            level.start = self.kept.len() + 1;
            self.keep(b",")?;
        }
        Ok(if self.depth == 0 { Some(Piece::Object(mem::take(&mut self.kept))) } else { item })
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), FilterError> {
        if self.is_skipping {
            return Ok(());
        }
        let length = self.kept.len() + bytes.len();
        if let Some(cap) = self.cap.take_if(|cap| length > cap.start + cap.bytes) {
            self.kept.truncate(cap.start);
            self.kept.extend(b"null");
            self.levels.truncate(cap.depth);
            self.is_skipping = true;
        } else if length > MAX_PIECE_BYTES {
            return Err(FilterError::TooLarge);
        } else {
            self.kept.extend(bytes);
        }
        Ok(())
    }
}

//! Lines of text that wrap under a margin.

pub(super) const WIDTH: usize = 100;

/// A cell that is wider than this does not widen its whole column.
const MAX_COLUMN: usize = 32;

#[derive(Default)]
pub(crate) struct Page {
    text: String,
}

impl Page {
    /// Adds `lead` and then `items`, each after `gap`. Continuation lines start with `margin`, padded to the
    /// width of `lead`. An item is broken only if it is longer than a line.
    pub(crate) fn flow(
        &mut self,
        lead: &str,
        margin: &str,
        gap: &str,
        items: impl IntoIterator<Item = String>,
    ) {
        let room = WIDTH.saturating_sub(width(lead) + width(gap)).max(1);
        let mut line = lead.to_owned();
        for item in items {
            for piece in pieces(&item, room) {
                if width(&line) + width(gap) + width(piece) > WIDTH {
                    self.line(&line);
                    line = format!("{margin:0$}", width(lead));
                }
                line += gap;
                line += piece;
            }
        }
        self.line(&line);
    }

    /// Adds `lead` and then `text`, broken between words.
    pub(crate) fn prose(&mut self, lead: &str, text: &str) {
        self.flow(lead, "", " ", text.split(' ').map(str::to_owned));
    }

    pub(crate) fn line(&mut self, line: &str) {
        self.text += line.trim_end();
        self.text.push('\n');
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}

pub(crate) fn column_widths(rows: impl IntoIterator<Item: AsRef<[String]>>) -> Vec<usize> {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.as_ref().len()), 0);
        for (width, cell) in widths.iter_mut().zip(row.as_ref()).filter(|(_, cell)| cell.len() <= MAX_COLUMN)
        {
            *width = cell.len().max(*width);
        }
    }
    widths
}

pub(crate) fn padded(row: &[String], widths: &[usize]) -> impl Iterator<Item = String> {
    row.iter().zip(widths).map(|(cell, &width)| format!("{cell:width$}"))
}

/// Every character that is drawn takes one column.
pub(super) fn width(text: &str) -> usize {
    text.chars().count()
}

/// Cuts `text` to lengths of at most `room`, after a comma where there is one.
fn pieces(mut text: &str, room: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    while let Some((limit, _)) = text.char_indices().nth(room) {
        let (piece, rest) = text.split_at(text[..limit].rfind(',').map_or(limit, |comma| comma + 1));
        pieces.push(piece);
        text = rest;
    }
    pieces.push(text);
    pieces
}

//! The lines that wait for the log's thread.

use std::collections::VecDeque;
use std::io::{ErrorKind, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;

/// Beyond this the oldest lines are lost, since the last ones say why berth stopped.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    pushed: Condvar,
    drained: Condvar,
    pub(super) lost: Counter,
}

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    bytes: usize,
    /// Whether a line has left the queue and is still being written.
    is_writing: bool,
}

impl Queue {
    pub(super) fn push(&self, line: String) {
        let mut state = self.lock();
        state.bytes += line.capacity();
        state.lines.push_back(line);
        while state.bytes > MAX_BYTES && state.pop().is_some() {
            self.lost.inc();
        }
        drop(state);
        self.pushed.notify_one();
    }

    /// Waits until every line has been written or lost, for at most `timeout`.
    pub(super) fn flush(&self, timeout: Duration) {
        let is_pending = |state: &mut State| state.is_writing || !state.lines.is_empty();
        drop(self.drained.wait_timeout_while(self.lock(), timeout, is_pending));
    }

    /// Writes lines as they come, and never returns.
    pub(super) fn write_to(&self, stream: impl Write) {
        let mut output = Output { stream, is_mid_line: false };
        loop {
            if !output.write_line(&self.next()) {
                self.lost.inc();
            }
        }
    }

    fn next(&self) -> String {
        let mut state = self.lock();
        loop {
            let line = state.pop();
            state.is_writing = line.is_some();
            if let Some(line) = line {
                return line;
            }
            self.drained.notify_all();
            state = self.pushed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn pop(&mut self) -> Option<String> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.capacity())
    }
}

struct Output<W> {
    stream: W,
    /// Whether the stream failed within a line, which the next line must not be joined to.
    is_mid_line: bool,
}

impl<W: Write> Output<W> {
    /// Returns whether the whole line was written.
    fn write_line(&mut self, line: &str) -> bool {
        (!self.is_mid_line || self.write(b"\n")) && self.write(line.as_bytes())
    }

    fn write(&mut self, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(count @ 1..) => {
                    bytes = &bytes[count..];
                    self.is_mid_line = !bytes.is_empty();
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                _ => return false,
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_stream_loses_the_oldest_lines_and_does_not_hold_up_the_exit() {
        let queue = Queue::default();
        (0..1100).for_each(|number| queue.push(format!("{number:01024}").as_str().into()));
        queue.flush(Duration::from_millis(1));
        assert_eq!((queue.lost.get(), queue.next().parse()), (76, Ok(76)));
    }

    #[test]
    fn a_line_that_a_full_disk_tore_is_not_joined_to_the_next() {
        let (mut before, mut after) = ([0; 2], [0; 8]);
        let mut output = Output { stream: &mut before[..], is_mid_line: false };
        assert!(!output.write_line("torn\n") && !output.write_line("lost\n"));
        output.stream = &mut after;
        assert!(output.write_line("next\n") && output.write_line("a\n"));
        assert_eq!([&before[..], &after].concat(), b"to\nnext\na\n");
    }
}

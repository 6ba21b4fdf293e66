//! irqbalance's socket. A ban that is sent there needs no restart and no change of the admin's files, and goes with
//! the process.
//!
//! It takes one command for each connection. Before 1.9.4 it may not look at the socket for ten seconds.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_topology::CpuSet;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};

use super::mask;
use crate::kernel::Fault;

/// irqbalance reads no more of a command.
const MAX_COMMAND: usize = 500;

/// Its answer lists each banned IRQ.
const MAX_ANSWER: u64 = 1 << 20;

/// How long a pass waits for an answer. The next pass takes one that comes later.
const PATIENCE: Duration = Duration::from_millis(100);

/// Until then an unanswered question is no fault.
const SILENCE: Duration = Duration::from_secs(30);

/// irqbalance shows a new ban after its next look, which is 10 seconds away unless the admin has changed that.
const UPTAKE: Duration = Duration::from_secs(120);

pub(super) struct Irqbalance {
    folder: PathBuf,
    daemons: BTreeMap<String, Daemon>,
}

#[derive(Default)]
struct Daemon {
    /// It stays open until it is answered, since a closed one would send irqbalance a `SIGPIPE`.
    question: Option<Question>,
    shown: Option<CpuSet>,
    /// The ban that it has yet to show, and when it was sent.
    sent: Option<(CpuSet, Instant)>,
}

struct Question {
    stream: UnixStream,
    asked: Instant,
    answer: Vec<u8>,
}

impl Irqbalance {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, daemons: BTreeMap::new() }
    }

    pub(super) fn socket(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A socket's name has the process id in it, so a restart makes a new one.
    pub(super) fn sockets(&mut self) -> Vec<String> {
        let names = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        let sockets: Vec<String> = names.filter(|name| name.ends_with(".sock")).collect();
        self.daemons.retain(|name, _| sockets.contains(name));
        sockets
    }

    /// The ban that is in force, or will be at irqbalance's next look. `None` if nothing listens.
    pub(super) fn ban(&mut self, name: &str) -> Result<Option<CpuSet>, Fault> {
        let (socket, daemon) = (self.socket(name), self.daemons.entry(name.into()).or_default());
        match daemon.ask(&socket) {
            Ok(shown) => {
                daemon.sent.take_if(|(sent, at)| *sent == shown || at.elapsed() > UPTAKE);
                daemon.shown = Some(shown);
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                return Ok(None);
            }
            Err(_) if daemon.question.as_ref().is_some_and(|it| it.asked.elapsed() < SILENCE) => {
                daemon.shown.as_ref().ok_or_else(|| Fault::Pending("irqbalance has yet to answer".into()))?;
            }
            Err(error) => {
                return Err(Fault::Failed(format!(
                    "irqbalance does not answer on {}: {error}",
                    socket.display()
                )));
            }
        }
        Ok(daemon.sent.as_ref().map(|(sent, _)| sent).or(daemon.shown.as_ref()).cloned())
    }

    pub(super) fn is_in_flight(&self, name: &str) -> bool {
        self.daemons.get(name).is_some_and(|daemon| daemon.sent.is_some())
    }

    pub(super) fn set_ban(&mut self, name: &str, cpus: &CpuSet) -> Result<(), Fault> {
        // Up to 1.8.0, irqbalance reads past the end of a list that no space follows.
        let command =
            format!("settings cpus {} ", if cpus.is_empty() { "NULL".into() } else { cpus.to_string() });
        if command.len() >= MAX_COMMAND {
            return Err(Fault::Failed(format!(
                "the list of CPUs is too long for irqbalance, which reads {MAX_COMMAND} bytes; stop irqbalance"
            )));
        }
        let socket = self.socket(name);
        send(&socket, &command).map_err(|error| {
            Fault::Failed(format!("cannot tell irqbalance on {}: {error}", socket.display()))
        })?;
        self.daemons.entry(name.into()).or_default().sent = Some((cpus.clone(), Instant::now()));
        Ok(())
    }
}

impl Daemon {
    fn ask(&mut self, socket: &Path) -> io::Result<CpuSet> {
        let mut question = match self.question.take() {
            Some(question) => question,
            None => Question { stream: send(socket, "setup")?, asked: Instant::now(), answer: Vec::new() },
        };
        let room = MAX_ANSWER.saturating_sub(question.answer.len() as u64);
        if let Err(error) = (&question.stream).take(room).read_to_end(&mut question.answer) {
            self.question = (error.kind() == ErrorKind::WouldBlock).then_some(question);
            return Err(error);
        }
        let answer = String::from_utf8_lossy(&question.answer);
        let ban = answer.rsplit_once("BANNED ").and_then(|(_, ban)| mask::parse(ban.trim()));
        ban.ok_or_else(|| io::Error::other("its answer has no ban"))
    }
}

fn send(path: &Path, command: &str) -> io::Result<UnixStream> {
    // A blocking connect would wait for ever once irqbalance's queue of one is full.
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let mut stream = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
    connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?;
    stream.write_all(command.as_bytes())?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

//! Setting the properties of systemd units over D-Bus.
//!
//! systemd rewrites the cgroup files of its units on every `daemon-reload`, so only a property lasts.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use berth_model::CgroupSettings;
use berth_topology::{Id, IdSet};
use tokio::net::UnixStream;
use zbus::connection::Builder;
use zbus::zvariant::Value;
use zbus::{Connection, Message};

use super::private;

/// Where systemd is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bus {
    /// On the system bus, at `/run/dbus/system_bus_socket`.
    System,
    /// On the bus that listens at this socket.
    Socket(PathBuf),
    /// Nowhere: every cgroup is written directly.
    None,
}

impl Bus {
    /// systemd's own socket, which takes the same calls from root where there is no system bus, as under kind.
    pub fn private_socket(&self) -> Option<PathBuf> {
        let bus = self.socket().filter(|bus| bus.ends_with("dbus/system_bus_socket"))?;
        Some(bus.ancestors().nth(2)?.join("systemd/private"))
    }

    fn socket(&self) -> Option<PathBuf> {
        match self {
            // zbus looks under /var/run, which a minimal image does not have.
            Self::System => Some("/run/dbus/system_bus_socket".into()),
            Self::Socket(socket) => Some(socket.clone()),
            Self::None => None,
        }
    }
}

/// A client that connects at its first call, and again after a failed one.
pub(super) struct Systemd {
    socket: PathBuf,
    private_socket: Option<PathBuf>,
    connection: Option<Connection>,
}

/// What systemd said to a change.
#[derive(Debug)]
pub(super) enum Answer {
    Accepted,
    /// systemd does not know the unit or the property, so asking again is of no use.
    Refused(String),
}

/// systemd gave no answer. The call may still take effect.
#[derive(Debug, thiserror::Error)]
pub(super) enum Outage {
    #[error("cannot connect to {}", socket.display())]
    Connect { socket: PathBuf, source: io::Error },
    #[error("cannot join the bus at {}", socket.display())]
    Join { socket: PathBuf, source: Box<zbus::Error> },
    #[error("cannot set the properties of {unit}")]
    Call { unit: String, source: Box<zbus::Error> },
    #[error("no answer about {unit} in {CALL_TIMEOUT:?}")]
    Silent { unit: String },
}

impl Systemd {
    pub(super) fn on(bus: Bus) -> Option<Self> {
        Some(Self { socket: bus.socket()?, private_socket: bus.private_socket(), connection: None })
    }

    /// Sets what `change` states on `unit`, in one call and until the next boot.
    pub(super) async fn set(&mut self, unit: &str, change: &CgroupSettings) -> Result<Answer, Outage> {
        let answer = tokio::time::timeout(CALL_TIMEOUT, self.call(unit, change)).await;
        let answer = answer.unwrap_or_else(|_| Err(Outage::Silent { unit: unit.into() }));
        if answer.is_err() {
            self.connection = None;
        }
        answer
    }

    async fn call(&mut self, unit: &str, change: &CgroupSettings) -> Result<Answer, Outage> {
        let arguments = (unit, true, properties(change));
        let failure = |error: zbus::Error| Outage::Call { unit: unit.into(), source: error.into() };
        let connection = match &self.connection {
            Some(connection) => connection,
            None => match UnixStream::connect(&self.socket).await {
                Ok(stream) => self.connection.insert(self.join(stream).await?),
                Err(_)
                    if let Some(private) = &self.private_socket
                        && let Ok(stream) = UnixStream::connect(private).await =>
                {
                    return call_directly(stream, &arguments).await.map_err(failure);
                }
                Err(source) => return Err(Outage::Connect { socket: self.socket.clone(), source }),
            },
        };
        match connection.call_method(Some(SERVICE), OBJECT, Some(MANAGER), METHOD, &arguments).await {
            Ok(_) => Ok(Answer::Accepted),
            Err(zbus::Error::MethodError(name, detail, _)) if REFUSALS.contains(&name.as_str()) => {
                Ok(Answer::Refused(detail.unwrap_or_else(|| name.to_string())))
            }
            Err(error) => Err(failure(error)),
        }
    }

    async fn join(&self, stream: UnixStream) -> Result<Connection, Outage> {
        let connection = Builder::unix_stream(stream).build().await;
        connection.map_err(|error| Outage::Join { socket: self.socket.clone(), source: error.into() })
    }
}

async fn call_directly(stream: UnixStream, arguments: &Arguments<'_>) -> zbus::Result<Answer> {
    let message =
        Message::method_call(OBJECT, METHOD)?.interface(MANAGER)?.destination(SERVICE)?.build(arguments)?;
    let Some(error) = private::call(stream, &message).await? else { return Ok(Answer::Accepted) };
    let error = String::from_utf8_lossy(&error);
    let refusal = REFUSALS.into_iter().find(|name| error.contains(name));
    refusal
        .map(|name| Answer::Refused(name.into()))
        .ok_or_else(|| zbus::Error::Failure("systemd sent an error".into()))
}

/// The unit, whether the change lasts only until the next boot, and the properties.
type Arguments<'a> = (&'a str, bool, Vec<(&'static str, Value<'static>)>);

const METHOD: &str = "SetUnitProperties";
const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// The errors that concern one call. Any other is taken to hold for all units, for a while.
const REFUSALS: [&str; 3] = [
    "org.freedesktop.systemd1.NoSuchUnit",
    "org.freedesktop.DBus.Error.InvalidArgs",
    "org.freedesktop.DBus.Error.PropertyReadOnly",
];

/// Long enough for a `daemon-reload` on a busy node, during which systemd answers nobody.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

const INFINITY: u64 = u64::MAX;

fn properties(change: &CgroupSettings) -> Vec<(&'static str, Value<'static>)> {
    let cpus = change.cpus.as_ref().map(|cpus| ("AllowedCPUs", bitmask(cpus).into()));
    let mems = change.mems.as_ref().map(|mems| ("AllowedMemoryNodes", bitmask(mems).into()));
    let quota = change.no_quota.then(|| ("CPUQuotaPerSecUSec", INFINITY.into()));
    [cpus, mems, quota].into_iter().flatten().collect()
}

/// systemd's form of a set: id 0 is the lowest bit of the first byte.
fn bitmask<T: Id>(set: &IdSet<T>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for id in set.iter().map(Into::<u16>::into) {
        let byte = usize::from(id / 8);
        bytes.resize(byte + 1, 0);
        bytes[byte] |= 1 << (id % 8);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use berth_topology::CpuSet;

    use super::*;

    #[test]
    fn the_lowest_cpus_are_in_the_first_byte() {
        let cpus: CpuSet = "0-2,9,31".parse().unwrap();
        assert_eq!(bitmask(&cpus), [0b111, 0b10, 0, 0b1000_0000]);
    }
}

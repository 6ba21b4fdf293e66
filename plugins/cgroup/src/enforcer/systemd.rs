//! Setting the properties of systemd units over D-Bus.
//!
//! systemd rewrites the cgroup files of its units on every `daemon-reload`, so only a property lasts.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use berth_model::CgroupSettings;
use berth_topology::{Id, IdSet};
use tokio::net::UnixStream;
use zbus::Connection;
use zbus::connection::Builder;
use zbus::zvariant::Value;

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

/// A client that connects at its first call, and again after a failed one.
pub(super) struct Systemd {
    socket: PathBuf,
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
        let socket = match bus {
            // zbus looks under /var/run, which a minimal image does not have.
            Bus::System => "/run/dbus/system_bus_socket".into(),
            Bus::Socket(socket) => socket,
            Bus::None => return None,
        };
        Some(Self { socket, connection: None })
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
        let connection = match &self.connection {
            Some(connection) => connection,
            None => self.connection.insert(self.connect().await?),
        };
        let runtime_only = true;
        let arguments = (unit, runtime_only, properties(change));
        match connection
            .call_method(Some(SERVICE), OBJECT, Some(MANAGER), "SetUnitProperties", &arguments)
            .await
        {
            Ok(_) => Ok(Answer::Accepted),
            Err(zbus::Error::MethodError(name, detail, _)) if REFUSALS.contains(&name.as_str()) => {
                Ok(Answer::Refused(detail.unwrap_or_else(|| name.to_string())))
            }
            Err(error) => Err(Outage::Call { unit: unit.into(), source: error.into() }),
        }
    }

    async fn connect(&self) -> Result<Connection, Outage> {
        let socket = || self.socket.clone();
        let stream = UnixStream::connect(&self.socket).await;
        let stream = stream.map_err(|source| Outage::Connect { socket: socket(), source })?;
        let connection = Builder::unix_stream(stream).build().await;
        connection.map_err(|error| Outage::Join { socket: socket(), source: error.into() })
    }
}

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

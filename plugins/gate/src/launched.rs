//! The gate as a child of the runtime.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::RawFd;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Context;
use nix::sys::socket::{MsgFlags, recv, send};

use crate::serve::{Gate, shake_hands};

/// Names the descriptor that the runtime has connected.
pub(crate) const SOCKET_VARIABLE: &str = "NRI_PLUGIN_SOCKET";

/// Others lock the folder only for a moment, to see whether a gate runs. The runtime is waiting meanwhile.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

/// Serves until the runtime goes.
pub(crate) fn run(socket: RawFd, gate: &Gate, is_trial: bool) -> anyhow::Result<()> {
    if is_trial {
        return shake_hands(Inherited(socket)).context("the runtime did not accept the gate");
    }
    let _serving = announce(gate);
    let Err(error) = gate.serve(Inherited(socket));
    Err(error).context("the connection to the runtime has ended")
}

/// Tells the gate's pod to stand by. A gate that fails to start would stop containerd 1.7, so this may not.
fn announce(gate: &Gate) -> Option<File> {
    let folder = File::open(gate.plugin.parent()?).ok()?;
    let is_locked =
        (0..LOCK_ATTEMPTS).any(|_| folder.try_lock_shared().inspect_err(|_| sleep(LOCK_PAUSE)).is_ok());
    is_locked.then_some(folder)
}

/// Safe Rust cannot own a descriptor that it knows only by number.
struct Inherited(RawFd);

impl Read for Inherited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(recv(self.0, buffer, MsgFlags::empty())?)
    }
}

impl Write for Inherited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(self.0, bytes, MsgFlags::empty())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

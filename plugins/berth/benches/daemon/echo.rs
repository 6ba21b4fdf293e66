//! The least that any reply can take on this machine: a round trip to a sleeping thread that does nothing.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

pub(crate) struct Echo(UnixStream);

impl Echo {
    pub(crate) fn start() -> Result<Self> {
        let (near, mut far) = std::os::unix::net::UnixStream::pair()?;
        thread::spawn(move || while far.read_exact(&mut [0]).and_then(|()| far.write_all(&[0])).is_ok() {});
        near.set_nonblocking(true)?;
        Ok(Self(UnixStream::from_std(near)?))
    }

    pub(crate) async fn time(&mut self) -> Result<Duration> {
        let began = Instant::now();
        self.0.write_u8(0).await?;
        self.0.read_u8().await?;
        Ok(began.elapsed())
    }
}

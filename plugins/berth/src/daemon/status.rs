//! The dispatcher's answer to `berth status`.

use super::dispatch::Dispatcher;

impl Dispatcher {
    pub(super) async fn status(&mut self) -> anyhow::Result<String> {
        anyhow::bail!("not built yet")
    }
}

//! The chunks of one Synchronize, gathered within a bound on memory.

use bytes::Bytes;
use prost::Message;

use crate::error::{Error, decode};
use crate::{Container, Labels, Pod, fragile, proto};

/// For what is kept of all chunks together. A full node takes one or two MiB.
const MAX_BYTES: usize = 64 << 20;

/// What a pod or a container takes in memory apart from its text. On the wire it can be two bytes.
const ITEM_BYTES: usize = 1 << 10;

/// The chunks that have arrived.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) pods: Vec<Pod>,
    pub(crate) containers: Vec<Container>,
    pub(crate) fragile: Vec<String>,
    /// One for each pod.
    pub(crate) labels: Vec<Labels>,
    bytes: usize,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Chunk {
    More,
    Last,
}

impl Snapshot {
    pub(crate) fn add(&mut self, payload: Bytes) -> Result<Chunk, Error> {
        let outline: proto::SynchronizeOutline = decode("Synchronize", payload.clone())?;
        // The chunk itself counts as an item, so that a run of empty ones ends too.
        self.charge((1 + outline.pods.len() + outline.containers.len()).saturating_mul(ITEM_BYTES))?;
        let mut chunk: proto::SynchronizeRequest = decode("Synchronize", payload.clone())?;
        // Only what is kept is charged, or large annotations and environments could lock the plugin out.
        chunk.pods.iter_mut().for_each(proto::PodSandbox::trim);
        self.charge(chunk.encoded_len())?;
        self.fragile.extend(fragile::in_list(payload));
        self.labels.extend(chunk.pods.iter_mut().map(|pod| std::mem::take(&mut pod.labels)));
        self.pods.extend(chunk.pods.into_iter().map(Pod::from));
        self.containers.extend(chunk.containers.into_iter().map(Container::from));
        Ok(if chunk.more { Chunk::More } else { Chunk::Last })
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes = self.bytes.saturating_add(bytes);
        Error::check_size("Synchronize", self.bytes, MAX_BYTES)
    }
}

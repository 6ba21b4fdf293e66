//! The kubelet's state files. The input is the file.

use std::fmt::Debug;

use berth_checkpoint::kubelet::StateFile;
use fastrand::Rng;
use serde::de::DeserializeOwned;

const FLIPS: usize = 4;

/// A state is read back as it was written, and a flipped bit in its file is noticed or harmless.
pub(crate) fn check<T: StateFile + DeserializeOwned + PartialEq + Debug>(input: &[u8]) -> bool {
    // Hardly any changed file has the right checksum, so the state of one that has not is tried as well.
    let Some(state) = T::decode(input).ok().or_else(|| serde_json::from_slice(input).ok()) else {
        return false;
    };
    let file = state.encode().expect("an encoded state");
    let decoded = T::decode(&file);
    // serde alone accepts states that no node could have.
    if decoded.as_ref().is_err_and(|damage| damage.to_string().contains("over berth's limit")) {
        return false;
    }
    assert_eq!(decoded.as_ref(), Ok(&state));

    let mut rng = Rng::with_seed(input.iter().copied().map(u64::from).sum());
    for _ in 0..FLIPS {
        let mut damaged = file.clone();
        damaged[rng.usize(..file.len())] ^= 1 << rng.u8(..8);
        if let Ok(read) = T::decode(&damaged) {
            assert_eq!(read, state, "{} passed for another state", damaged.escape_ascii());
        }
    }
    true
}

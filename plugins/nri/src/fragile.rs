//! Containers that lose devices when their resources are updated.
//!
//! NVIDIA's legacy hook opens a container's cgroup to its GPUs without telling the runtime. An update through the
//! runtime or systemd writes the cgroup's device rules anew, from a list that lacks them.

use bytes::Bytes;
use prost::Message;

use crate::proto::{ContainerProbe, EventProbe, StateChangeProbe, SynchronizeProbe};

/// What makes the hook act.
const VARIABLE: &[u8] = b"NVIDIA_VISIBLE_DEVICES=";
const NO_GPUS: [&[u8]; 3] = [b"", b"void", b"none"];

/// With CDI or the plugin's `--pass-device-specs`, the runtime knows of this file and the GPUs' own.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";

/// The ids of such containers in one chunk of a Synchronize.
pub(crate) fn in_list(payload: Bytes) -> impl Iterator<Item = String> {
    SynchronizeProbe::decode(payload).into_iter().flat_map(|probe| probe.containers).filter_map(id_if_fragile)
}

/// The id of the container that a call of this `method` is about, if it is one.
pub(crate) fn in_event(method: &str, payload: Bytes) -> Option<String> {
    let container = match method {
        "StateChange" => StateChangeProbe::decode(payload).ok()?.container,
        _ => EventProbe::decode(payload).ok()?.container,
    };
    id_if_fragile(container?)
}

fn id_if_fragile(ContainerProbe { id, env, linux }: ContainerProbe) -> Option<String> {
    let gpus = env.iter().rev().find_map(|variable| variable.strip_prefix(VARIABLE))?;
    let is_known = linux.iter().flat_map(|linux| &linux.devices).any(|device| device.path == CONTROL_DEVICE);
    (!NO_GPUS.contains(&gpus) && !is_known).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spells out NRI's field numbers, which the probes repeat.
    fn field(number: u8, body: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, body.len().try_into().unwrap()], body].concat()
    }

    fn container(variable: &str, device: &str) -> Vec<u8> {
        let linux = field(2, &field(1, device.as_bytes()));
        [field(1, b"id"), field(8, b"A=\xff"), field(8, variable.as_bytes()), field(11, &linux)].concat()
    }

    #[test]
    fn only_gpus_that_the_runtime_does_not_know_of_make_a_container_fragile() {
        for (variable, device, is_fragile) in [
            ("NVIDIA_VISIBLE_DEVICES=GPU-1f0a", "/dev/fuse", true),
            ("NVIDIA_VISIBLE_DEVICES=all", "", true),
            ("NVIDIA_VISIBLE_DEVICES=GPU-1f0a", "/dev/nvidiactl", false),
            ("NVIDIA_VISIBLE_DEVICES=void", "", false),
            ("NVIDIA_VISIBLE_DEVICES=", "", false),
            ("NVIDIA_DRIVER_CAPABILITIES=all", "", false),
        ] {
            let (container, expected) = (container(variable, device), is_fragile.then(|| "id".to_owned()));
            assert_eq!(in_list(field(2, &container).into()).next(), expected, "{variable}");
            assert_eq!(in_event("StartContainer", field(2, &container).into()), expected);
            assert_eq!(in_event("StateChange", field(3, &container).into()), expected);
        }
    }
}

//! Answering the runtime.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;

use berth_cgroup::PodCgroup;
use berth_model::{GateRules, MilliCpu, PodName, Qos, Unanswered};
use berth_nri::{Container, Gatekeeper, Pod};

/// As in [`GateRules::PLUGIN`], which is what counts for a launched plugin.
const NAME: &str = "berth-gate";
const INDEX: u8 = 90;

/// Far more than the rules of a full node.
const MAX_RULES_BYTES: u64 = 4 << 20;

const OBJECTION: &str = "berth-gate: this container is to have its own CPUs or memory nodes, and berth has not \
                         answered for it. It starts when berth is back on this node. If berth is gone for good, \
                         disarm the gate as docs/strict.md says";

/// The two files without which the gate holds nothing. Both are looked at for each container that berth has not
/// answered for, so removing either takes effect at once.
pub(crate) struct Gate {
    pub(crate) plugin: PathBuf,
    pub(crate) rules: PathBuf,
}

impl Gate {
    /// Serves until the connection ends.
    pub(crate) fn serve(&self, socket: impl Read + Write) -> io::Result<Infallible> {
        let mut keeper = Gatekeeper::register(socket, NAME, INDEX)?;
        loop {
            keeper.answer_next(|pod, container| self.holds(pod, container).then(|| OBJECTION.into()))?;
        }
    }

    fn holds(&self, pod: &Pod, Container { resources, .. }: &Container) -> bool {
        // Ordinary pods never wait for the disk.
        if PodCgroup::parse(&pod.cgroup_parent).is_none_or(|cgroup| cgroup.qos != Qos::Guaranteed) {
            return false;
        }
        let (uid, name) =
            (pod.uid.as_str().into(), PodName { namespace: pod.namespace.clone(), name: pod.name.clone() });
        let cpu = MilliCpu::from_shares(
            resources.cpu_shares.unwrap_or(0),
            resources.cpu_quota,
            resources.cpu_period,
        );
        let mut container = Unanswered::new(&uid, &name, Qos::Guaranteed, cpu);
        container.is_static = pod.is_static();
        container.has_cpuset = !resources.cpus.is_empty() || !resources.mems.is_empty();
        self.plugin.exists() && self.rules().is_some_and(|rules| rules.holds(container))
    }

    fn rules(&self) -> Option<GateRules> {
        serde_json::from_reader(BufReader::new(File::open(&self.rules).ok()?.take(MAX_RULES_BYTES))).ok()
    }
}

/// Goes through the handshake, and no further.
pub(crate) fn shake_hands(socket: impl Read + Write) -> io::Result<()> {
    let mut keeper = Gatekeeper::register(socket, NAME, INDEX)?;
    while !keeper.is_synchronized() {
        keeper.answer_next(|_, _| None)?;
    }
    Ok(())
}

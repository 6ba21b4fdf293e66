//! Where the scheduler expects a pod to be placed.

use std::collections::BTreeMap;
use std::fmt;

use berth_topology::{NodeId, NodeSet};

use crate::ContainerName;

/// Linux has no more. A set takes memory in proportion to its highest member.
const MAX_NUMA_NODES: u16 = 1024;

/// The NUMA nodes of each container, written as `main=0 proxy=0,2`. A pod's author can forge it, so it only
/// chooses among places that are equally good.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prediction(BTreeMap<ContainerName, NodeSet>);

impl Prediction {
    /// The pod's annotation that holds it.
    pub const ANNOTATION: &str = "berth.dev/numa-nodes";

    /// Says nothing.
    pub const NONE: &Self = &Self(BTreeMap::new());

    /// Leaves out the parts that make no sense.
    pub fn parse(text: &str) -> Self {
        let part = |part: &str| {
            let (container, nodes) = part.split_once('=')?;
            let nodes: NodeSet = nodes.parse().ok()?;
            let is_possible = nodes.iter().all(|NodeId(id)| id < MAX_NUMA_NODES);
            is_possible.then(|| (container.into(), nodes))
        };
        text.split(' ').filter_map(part).collect()
    }

    /// Whether it says nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The nodes of one container, or with `None` of all.
    pub fn nodes(&self, container: Option<&ContainerName>) -> NodeSet {
        match container {
            Some(name) => self.0.get(name).cloned().unwrap_or_default(),
            None => self.0.values().collect(),
        }
    }
}

impl FromIterator<(ContainerName, NodeSet)> for Prediction {
    fn from_iter<I: IntoIterator<Item = (ContainerName, NodeSet)>>(containers: I) -> Self {
        Self(containers.into_iter().filter(|(_, nodes)| !nodes.is_empty()).collect())
    }
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> =
            self.0.iter().map(|(container, nodes)| format!("{container}={nodes}")).collect();
        f.write_str(&parts.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parts_that_make_sense_are_kept() {
        let prediction = Prediction::parse("proxy=0,2  junk a= b=x huge=0-65535 main=1");
        assert_eq!(prediction.to_string(), "main=1 proxy=0,2");
        assert_eq!(prediction.nodes(None).to_string(), "0-2");
    }
}

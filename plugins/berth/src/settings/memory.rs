//! The memory manager's fields.

use std::collections::{BTreeMap, BTreeSet};

use berth_managers::{Classes, MemoryKind, MemoryPolicy};
use berth_topology::{Bytes, NodeId};

use super::Kind;
use super::eviction::Threshold;
use super::fields::{FieldError, Fields};
use super::reserved::{Reserved, memory_amounts};

const RESERVED: &str = "reservedMemory";

type ByNode = BTreeMap<(NodeId, MemoryKind), u64>;

/// The fields as written, before they are checked against each other.
pub(super) struct MemoryFields {
    is_static: bool,
    by_node: ByNode,
    threshold: Threshold,
}

/// Whether the policy is static.
pub(super) fn stated(fields: &mut Fields) -> Result<Option<bool>, FieldError> {
    fields.choice("memoryManagerPolicy", &[("None", false), ("Static", true)])
}

impl MemoryFields {
    pub(super) fn take(fields: &mut Fields, kind: Kind) -> Result<Self, FieldError> {
        Ok(Self {
            is_static: stated(fields)?.unwrap_or(false),
            by_node: by_node(fields.list(RESERVED)?)?,
            threshold: Threshold::take(fields, kind)?,
        })
    }

    /// Where only some `classes` bind memory, the policy is static, and the other pods opt out.
    pub(super) fn policy(
        self,
        kind: Kind,
        reserved: &Reserved,
        classes: &mut Classes,
    ) -> Result<MemoryPolicy, FieldError> {
        if !self.is_static {
            if classes.iter().all(|class| class.pins_memory != Some(true)) {
                return Ok(MemoryPolicy::None);
            }
            classes.default.pins_memory = Some(false);
        }
        let mut to_check: BTreeSet<_> = reserved.memory.keys().copied().collect();
        if kind == Kind::Kubelet || !matches!(self.threshold, Threshold::Implied(_)) {
            to_check.insert(MemoryKind::Ordinary);
        }
        if kind == Kind::Kubelet {
            to_check.extend(self.by_node.keys().map(|&(_, memory)| memory));
        }
        for memory in to_check {
            self.check_total(memory, reserved.memory.get(&memory).map_or(0, |amount| amount.units()))?;
        }
        if kind == Kind::Kubelet && self.total(MemoryKind::Ordinary) == 0 {
            let problem = "Static needs some memory reserved; list it here by NUMA node, and set \
                           kubeReserved.memory or systemReserved.memory to match";
            return Err(FieldError::new(RESERVED, problem));
        }
        Ok(MemoryPolicy::Static { reserved: self.by_node })
    }

    /// What the NUMA nodes keep back must be what the scheduler is told that the machine keeps back.
    fn check_total(&self, memory: MemoryKind, reserved: u64) -> Result<(), FieldError> {
        let total = self.total(memory);
        let exact = |bytes| Bytes(bytes).exact();
        let (due, threshold) = match (memory, self.threshold) {
            (MemoryKind::Hugepages(_), _) => (reserved, String::new()),
            (_, Threshold::Percentage) if total >= reserved => return Ok(()),
            (_, Threshold::Percentage) => (reserved, " plus a percentage for evictionHard".to_owned()),
            (_, Threshold::Implied(bytes) | Threshold::Bytes(bytes)) => {
                (reserved.saturating_add(bytes), format!(" with {} for evictionHard", exact(bytes)))
            }
        };
        if total == due {
            return Ok(());
        }
        let problem = format!(
            "the NUMA nodes reserve {} of {memory}, but kubeReserved and systemReserved come to {}{threshold}; \
             make the nodes' limits add up to that",
            exact(total),
            exact(due),
        );
        Err(FieldError::new(RESERVED, problem))
    }

    fn total(&self, memory: MemoryKind) -> u64 {
        let amounts = self.by_node.iter().filter(|((_, kind), _)| *kind == memory);
        amounts.fold(0, |sum, (_, &bytes)| sum.saturating_add(bytes))
    }
}

fn by_node(entries: Vec<Fields>) -> Result<ByNode, FieldError> {
    let mut by_node = ByNode::new();
    for mut entry in entries {
        // The kubelet reads a missing number as 0.
        let node = entry.text("numaNode")?.map_or(Ok(0), |text| {
            let problem = format!("\"{text:.60}\" is not a node's number; `berth topology` lists the nodes");
            text.parse().map_err(|_| entry.error("numaNode", problem))
        })?;
        let mut limits = entry.section("limits")?;
        let amounts = memory_amounts(&mut limits)?;
        entry.refuse_unknown()?;
        limits.refuse_unknown()?;
        for (memory, amount) in amounts {
            let error = |problem: &str| Err(limits.error(&memory.to_string(), problem));
            if amount.units() == 0 {
                return error("is zero; reserve some, or leave it out");
            }
            if by_node.insert((NodeId(node), memory), amount.units()).is_some() {
                return error(&format!("is given twice for NUMA node {node}; keep one"));
            }
        }
    }
    Ok(by_node)
}

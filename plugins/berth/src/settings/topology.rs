//! The topology manager's fields.

use berth_managers::{Scope, TopologyPolicy};

use super::fields::{FieldError, Fields};

const MAX_NODES: &str = "max-allowable-numa-nodes";

/// The lowest value that the kubelet accepts for [`MAX_NODES`].
const LEAST_MAX_NODES: u64 = 8;

/// The fields as written. Their defaults are the same in both kinds of file.
pub(super) struct TopologyFields {
    pub(super) policy: Option<TopologyPolicy>,
    pub(super) scope: Option<Scope>,
    pub(super) prefer_closest: Option<bool>,
}

impl TopologyFields {
    pub(super) fn take(fields: &mut Fields) -> Result<Self, FieldError> {
        let policies = TopologyPolicy::ALL.map(|policy| (policy.name(), policy));
        let policy = fields.choice("topologyManagerPolicy", &policies)?;
        let scopes = [("container", Scope::Container), ("pod", Scope::Pod)];
        let scope = fields.choice("topologyManagerScope", &scopes)?;

        let mut options = fields.section("topologyManagerPolicyOptions")?;
        let prefer_closest = options.switch("prefer-closest-numa-nodes")?;
        // berth has no limit on the number of nodes, so the value is only checked.
        if let Some(text) = options.text(MAX_NODES)?
            && !text.parse().is_ok_and(|nodes: u64| nodes >= LEAST_MAX_NODES)
        {
            let problem =
                format!("\"{text:.60}\" is not allowed; write a whole number from {LEAST_MAX_NODES} up");
            return Err(options.error(MAX_NODES, problem));
        }
        options.refuse_unknown()?;
        Ok(Self { policy, scope, prefer_closest })
    }
}

//! `GetPreferredAllocation`. It never fails, since an error would fail the pod for good.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_managers::{Device, DeviceId};
use itertools::Itertools;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::Question;
use super::hardware::Hardware;
use super::proto::ContainerPreferredAllocationRequest;
use super::stock::Stock;

/// The ids to advise: the daemon's choice if it comes by `deadline`, completed in order of preference.
pub(super) async fn advise(
    plugin: &Hardware,
    request: ContainerPreferredAllocationRequest,
    deadline: Instant,
) -> Vec<String> {
    let count = usize::try_from(request.allocation_size).unwrap_or(0);
    let ids = |ids: &[String]| ids.iter().map(|id| id.as_str().into()).collect::<BTreeSet<DeviceId>>();
    let required = ids(&request.must_include_device_ids);
    let ranked = rank(&plugin.stock.borrow(), &ids(&request.available_device_ids), &required);
    let device = |id: &DeviceId| Device {
        id: id.clone(),
        nodes: plugin.stock.borrow().get(id).map(|unit| unit.nodes.clone()).unwrap_or_default(),
    };
    let (reply, answer) = oneshot::channel();
    let question = Question {
        resource: plugin.resource.name.clone(),
        available: ranked.iter().map(device).collect(),
        must_include: required.iter().map(device).collect(),
        count,
        reply,
    };
    let ask = async {
        plugin.questions.send(question).await.ok()?;
        answer.await.ok()
    };
    let chosen = timeout_at(deadline, ask).await.ok().flatten().unwrap_or_else(|| {
        tracing::warn!(
            "{}: advising devices without regard to CPUs and memory: no answer came in time",
            plugin.resource.name
        );
        Vec::new()
    });
    let on_offer: BTreeSet<&DeviceId> = ranked.iter().collect();
    let chosen = chosen.iter().filter(|id| on_offer.contains(id));
    required
        .iter()
        .chain(chosen)
        .chain(&ranked)
        .unique()
        .take(count)
        .map(|id| id.as_str().to_owned())
        .collect()
}

/// The healthy ids of `available` that are not `required` anyway. A container gains nothing from a second share
/// of one device, so each device comes once before any comes again: the least shared first, and then by name.
fn rank(stock: &Stock, available: &BTreeSet<DeviceId>, required: &BTreeSet<DeviceId>) -> Vec<DeviceId> {
    let mut free: BTreeMap<&str, Vec<&DeviceId>> = BTreeMap::new();
    for id in available.difference(required) {
        if let Some(unit) = stock.get(id).filter(|unit| unit.fault.is_none()) {
            free.entry(&unit.name).or_default().push(id);
        }
    }
    let held = required.iter().filter_map(|id| stock.get(id)).counts_by(|unit| unit.name.as_str());
    let ranked = free.iter().flat_map(|(name, ids)| {
        let first_round = held.get(name).copied().unwrap_or(0);
        (first_round..).zip(ids).map(move |(round, &id)| (round, Reverse(ids.len()), name, id))
    });
    ranked.sorted().map(|(.., id)| id.clone()).collect()
}

//! From a ResourceClaim's status to the devices that one pod uses.

use berth_model::{ClaimedDevice, ContainerName, PodUid};
use serde::Deserialize;

use crate::filter::Keep;

#[derive(Deserialize)]
pub(super) struct Claim {
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Option<Vec<Consumer>>,
}

#[derive(Deserialize)]
struct Allocation {
    devices: Option<Devices>,
}

#[derive(Deserialize)]
struct Devices {
    results: Option<Vec<Allocated>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Allocated {
    /// `NAME`, or `NAME/ALTERNATIVE` for a request with `firstAvailable`.
    request: String,
    driver: String,
    pool: String,
    device: String,
    admin_access: Option<bool>,
}

#[derive(Deserialize)]
struct Consumer {
    resource: String,
    uid: PodUid,
}

const RESULT: Keep = Keep::Fields(&[
    ("request", Keep::SHORT),
    ("driver", Keep::SHORT),
    ("pool", Keep::SHORT),
    ("device", Keep::SHORT),
    ("adminAccess", Keep::SHORT),
]);

impl Claim {
    pub(super) const FIELDS: Keep = Keep::Fields(&[(
        "status",
        Keep::Fields(&[
            ("allocation", Keep::Fields(&[("devices", Keep::Fields(&[("results", RESULT)]))])),
            ("reservedFor", Keep::Fields(&[("resource", Keep::SHORT), ("uid", Keep::SHORT)])),
        ]),
    )]);

    /// The devices that these `users` in the pod get, or all of them if no container names the claim.
    pub(super) fn devices(
        self,
        name: &str,
        pod: &PodUid,
        users: &[(ContainerName, Option<String>)],
    ) -> Result<Vec<ClaimedDevice>, &'static str> {
        let Some(Status { allocation: Some(allocation), reserved_for }) = self.status else {
            return Err("is not allocated");
        };
        // A claim can also be reserved for a whole group of pods, which it does not list.
        if !reserved_for.iter().flatten().any(|consumer| consumer.uid == *pod || consumer.resource != "pods")
        {
            return Err("is not reserved for the pod");
        }
        let results = allocation.devices.and_then(|devices| devices.results).unwrap_or_default();
        // Admin access is for watching devices that others use.
        let used =
            results.into_iter().filter(|result| result.admin_access != Some(true)).filter_map(|result| {
                let request =
                    result.request.split_once('/').map_or(result.request.as_str(), |(main, _)| main);
                let gets_it = |named: &Option<String>| {
                    named.as_ref().is_none_or(|named| named == request || *named == result.request)
                };
                let mut device = ClaimedDevice::default();
                device.containers =
                    users.iter().filter(|(_, named)| gets_it(named)).map(|(user, _)| user.clone()).collect();
                (device.claim, device.driver, device.pool, device.name) =
                    (name.into(), result.driver, result.pool, result.device);
                (users.is_empty() || !device.containers.is_empty()).then_some(device)
            });
        Ok(used.collect())
    }
}

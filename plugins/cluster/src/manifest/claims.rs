//! Which ResourceClaims a pod has. Its spec names those that it shares, and its status those that were made for it.

use std::collections::BTreeMap;

use berth_model::PodClaim;
use serde::Deserialize;

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Alias {
    /// What the pod's containers call the claim.
    name: String,
    resource_claim_name: Option<String>,
}

/// An entry of a container's `resources.claims`.
#[derive(Deserialize)]
pub(super) struct Use {
    name: String,
    request: Option<String>,
}

/// The claim that the scheduler has made for extended resources which a DRA driver provides.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Extended {
    resource_claim_name: String,
    request_mappings: Vec<Mapping>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    container_name: String,
    request_name: String,
}

/// Each claim once, however many aliases it has. `uses` come with their containers' names.
pub(super) fn collect<'a>(
    aliases: impl Iterator<Item = &'a Alias>,
    uses: impl Iterator<Item = (&'a str, &'a Use)>,
    extended: Option<Extended>,
) -> Vec<PodClaim> {
    let objects: BTreeMap<&str, &String> = aliases
        .filter_map(|alias| Some((alias.name.as_str(), alias.resource_claim_name.as_ref()?)))
        .collect();
    let mut claims: BTreeMap<&String, PodClaim> =
        objects.values().map(|&name| (name, PodClaim::new(name.clone()))).collect();
    for (container, Use { name, request }) in uses {
        if let Some(claim) = objects.get(name.as_str()).and_then(|object| claims.get_mut(object)) {
            claim.users.push((container.into(), request.clone().filter(|request| !request.is_empty())));
        }
    }
    let extended = extended.map(|Extended { resource_claim_name, request_mappings }| {
        let mut claim = PodClaim::new(resource_claim_name);
        let user = |mapping: Mapping| (mapping.container_name.as_str().into(), Some(mapping.request_name));
        claim.users = request_mappings.into_iter().map(user).collect();
        claim
    });
    claims.into_values().chain(extended).collect()
}

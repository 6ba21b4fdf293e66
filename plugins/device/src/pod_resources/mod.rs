//! The pod-resources API: a client of the kubelet's, and a server that completes its answers.

mod client;
mod convert;
mod endpoint;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod fake;
#[cfg(test)]
mod tests;

#[allow(unreachable_pub, reason = "generated code")]
mod proto {
    tonic::include_proto!("v1");
}

pub use client::{AskError, Managed, PodResources};
pub use endpoint::{
    ClaimsByPod, EndpointError, Placements, PlacementsAsk, serve_pod_resources,
    serve_pod_resources_with_claims,
};

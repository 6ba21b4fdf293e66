//! A client of the kubelet's pod-resources API.

mod pod_resources;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

#[allow(unreachable_pub, reason = "generated code")]
mod proto {
    tonic::include_proto!("v1");
}

pub use pod_resources::{AskError, Managed, PodResources};

//! Finds the devices that the settings select, and speaks the kubelet's two device APIs: berth's device plugin, and
//! both sides of pod-resources.

mod discovery;
mod grpc;
mod plugin;
mod pod_resources;
mod resource;

/// Stand-ins for the tests of other crates.
#[cfg(any(test, feature = "testing"))]
pub mod testing {
    pub use crate::pod_resources::fake::FakeKubelet;
}

pub use discovery::{node_of_function, node_of_root_bus};
pub use plugin::{Question, Roots, serve_plugins, serve_tokens};
pub use pod_resources::{
    AskError, ClaimsByPod, EndpointError, Managed, Placements, PlacementsAsk, PodResources,
    serve_pod_resources, serve_pod_resources_with_claims,
};
pub use resource::{Mount, PciSelector, Resource, Selector};

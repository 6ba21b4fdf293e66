//! The pod-resources API, read with grpcurl.
//!
//! grpcurl runs on the host, where it needs no emulation, and reaches the guest's socket through SSH.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_topology::{CpuId, CpuSet, NodeId, NodeSet};
use serde_json::{Value, json};

use crate::node::Node;
use crate::process::{Run, tethered};
use crate::{assets, files};

pub(crate) const BERTH_SOCKET: &str = "/var/lib/berth/pod-resources/kubelet.sock";
const KUBELET_SOCKET: &str = "/var/lib/kubelet/pod-resources/kubelet.sock";

/// A client of one `v1.PodResourcesLister`.
pub(crate) struct Lister<'a> {
    node: &'a Node,
    grpcurl: PathBuf,
    /// In the run's folder.
    socket: &'static str,
}

/// What a container holds, or what the node has to give.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Resources {
    pub(crate) cpus: CpuSet,
    /// Bytes, by type and nodes.
    pub(crate) memory: BTreeMap<(String, NodeSet), u64>,
    /// Ids and their nodes, by resource.
    pub(crate) devices: BTreeMap<String, Vec<(String, NodeSet)>>,
    /// DRA devices, as `DRIVER/POOL/NAME`.
    pub(crate) claimed: Vec<String>,
}

/// A pod's resources, by container.
pub(crate) type PodResources = BTreeMap<String, Resources>;

impl<'a> Lister<'a> {
    pub(crate) fn of_berth(node: &'a Node) -> Result<Self> {
        Self::new(node, "berth.sock", BERTH_SOCKET)
    }

    pub(crate) fn of_kubelet(node: &'a Node) -> Result<Self> {
        Self::new(node, "kubelet.sock", KUBELET_SOCKET)
    }

    /// Every pod, by `NAMESPACE/NAME`.
    pub(crate) fn list(&self) -> Result<BTreeMap<String, PodResources>> {
        self.call("List", &json!({}), |answer| {
            let named = |pod: &Value| {
                Some((format!("{}/{}", text(&pod["namespace"])?, text(&pod["name"])?), containers(pod)?))
            };
            items(&answer["podResources"]).map(named).collect()
        })
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Result<PodResources> {
        let request = json!({"pod_namespace": namespace, "pod_name": name});
        self.call("Get", &request, |answer| containers(&answer["podResources"]))
    }

    /// The NUMA nodes of the devices that a test pod holds of this resource.
    pub(crate) fn nodes_of(&self, pod: &str, resource: &str) -> Result<String> {
        let containers = self.get("default", pod)?;
        let devices = containers.values().flat_map(|container| container.devices_of(resource));
        Ok(devices.map(|(_, nodes)| nodes).collect::<NodeSet>().to_string())
    }

    pub(crate) fn allocatable(&self) -> Result<Resources> {
        self.call("GetAllocatableResources", &json!({}), Resources::parse)
    }

    fn new(node: &'a Node, socket: &'static str, in_guest: &str) -> Result<Self> {
        node.forward_socket(socket, in_guest)?;
        // berth keeps these messages as bytes, which they are on the wire.
        let api =
            String::from_utf8(files::read(&assets::source("plugins/device/proto/pod_resources.proto"))?)?;
        files::write(
            &node.folder().join("pod_resources.proto"),
            api.replace("bytes dynamic_resources", "DynamicResource dynamic_resources"),
        )?;
        Ok(Self { node, grpcurl: assets::grpcurl()?, socket })
    }

    fn call<T>(&self, method: &str, request: &Value, parse: impl Fn(&Value) -> Option<T>) -> Result<T> {
        let output = tethered(&self.grpcurl)
            .current_dir(self.node.folder())
            // Without its defaults, NUMA node 0 would be an empty object.
            .args(["-plaintext", "-emit-defaults", "-max-time", "20", "-d", &request.to_string()])
            .args(["-proto", "pod_resources.proto", "-import-path"])
            .arg(self.node.folder())
            // As from a Go client that dials the bare path, such as the kubelet's own.
            .args(["-authority", "%2Fvar%2Flib%2Fkubelet%2Fpod-resources%2Fkubelet.sock"])
            // A URI, because the -unix flag is broken in grpcurl 1.9.3.
            .args([format!("unix:{}", self.socket), format!("v1.PodResourcesLister/{method}")])
            .run()?;
        let parsed = serde_json::from_str(&output).ok().and_then(|answer| parse(&answer));
        parsed.with_context(|| format!("cannot read the answer to {method} on {}:\n{output}", self.socket))
    }
}

impl Resources {
    /// The ids of a resource, in order, and their nodes.
    pub(crate) fn devices_of(&self, resource: &str) -> &[(String, NodeSet)] {
        self.devices.get(resource).map_or(&[], Vec::as_slice)
    }

    fn parse(message: &Value) -> Option<Self> {
        let cpus = items(&message["cpuIds"]).map(|id| number(id).map(CpuId)).collect::<Option<_>>()?;

        let block =
            |block: &Value| Some(((text(&block["memoryType"])?, nodes(block)?), number(&block["size"])?));
        let memory = items(&message["memory"]).map(block).collect::<Option<_>>()?;

        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for group in items(&message["devices"]) {
            let listed = devices.entry(text(&group["resourceName"])?).or_default();
            for id in items(&group["deviceIds"]) {
                listed.push((text(id)?, nodes(group)?));
            }
            listed.sort();
        }
        let claimed = items(&message["dynamicResources"]).flat_map(|claim| items(&claim["claimResources"]));
        let name = |device: &Value| {
            let parts = ["driverName", "poolName", "deviceName"].map(|part| device[part].as_str());
            Some(parts.into_iter().collect::<Option<Vec<_>>>()?.join("/"))
        };
        Some(Self { cpus, memory, devices, claimed: claimed.map(name).collect::<Option<_>>()? })
    }
}

fn containers(pod: &Value) -> Option<PodResources> {
    let named = |container: &Value| Some((text(&container["name"])?, Resources::parse(container)?));
    items(&pod["containers"]).map(named).collect()
}

fn nodes(item: &Value) -> Option<NodeSet> {
    items(&item["topology"]["nodes"]).map(|node| number(&node["ID"]).map(NodeId)).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// Protobuf's JSON has 64-bit numbers as strings.
fn number<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

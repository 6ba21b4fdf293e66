//! The API server's half of imaginary DRA drivers: their slices and classes, and claims for their devices.

use anyhow::Result;
use serde_json::{Value, json};

use crate::node::{self, Node};

/// An imaginary device. Its attributes are numbers or text.
pub(super) struct Device {
    pub(super) driver: &'static str,
    pub(super) name: &'static str,
    pub(super) attributes: Value,
}

/// Removes every slice, class and claim. The pods that use them must have gone.
pub(super) fn withdraw_all(node: &Node) -> Result<()> {
    let kinds = "resourceclaims,resourceclaimtemplates,deviceclasses,resourceslices";
    node.kubectl(&["delete", kinds, "--all", "--timeout=2m"]).map(drop)
}

/// Gives each device a slice and a pool of its own, and a class of its name. The class also provides the extended
/// resource `example.com/NAME`.
pub(super) fn publish(node: &Node, devices: &[Device]) -> Result<()> {
    let objects = devices.iter().flat_map(|Device { driver, name, attributes }| {
        let typed = |(key, value): (&String, &Value)| {
            (key.clone(), if value.is_number() { json!({"int": value}) } else { json!({"string": value}) })
        };
        let mut attributes: Value = attributes.as_object().into_iter().flatten().map(typed).collect();
        attributes["e2e.berth.dev/name"] = json!({"string": name});
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let slice = json!({"driver": driver, "nodeName": node::NAME, "pool": pool, "devices": [{"name": name, "attributes": attributes}]});
        let selector = json!({"cel": {"expression": format!("device.attributes['e2e.berth.dev'].name == '{name}'")}});
        let class = json!({"selectors": [selector], "extendedResourceName": format!("example.com/{name}")});
        [object("ResourceSlice", name, slice), object("DeviceClass", name, class)]
    });
    node.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Value>()}))
}

/// A claim with a request for each of `devices`, by the device's name.
pub(super) fn claim(node: &Node, name: &str, devices: &[&str]) -> Result<()> {
    node.apply(&object("ResourceClaim", name, requests(devices)))
}

/// Likewise a template.
pub(super) fn template(node: &Node, name: &str, devices: &[&str]) -> Result<()> {
    node.apply(&object("ResourceClaimTemplate", name, json!({"spec": requests(devices)})))
}

fn requests(devices: &[&str]) -> Value {
    let request = |name: &&str| json!({"name": name, "exactly": {"deviceClassName": name}});
    json!({"devices": {"requests": devices.iter().map(request).collect::<Value>()}})
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

//! Which claims a pod has, and reading them and the node's slices.

use berth_cluster::{ClaimReader, DeviceAttributes};
use berth_model::{ClaimError, ClaimedDevice, PodClaim, PodEvent, PodName};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{listed, pod};

type Read = Result<Vec<(ClaimedDevice, Option<DeviceAttributes>)>, ClaimError>;

#[tokio::test]
async fn a_pods_claims_come_from_its_spec_its_templates_and_its_extended_resources() {
    let (server, mut events) = listed().await;
    let mut pod = pod("a", "8");
    pod["spec"]["resourceClaims"] = json!([
        {"name": "gpus", "resourceClaimTemplateName": "template"},
        {"name": "unneeded", "resourceClaimTemplateName": "template"},
        {"name": "nic", "resourceClaimName": "shared-nic"},
    ]);
    pod["spec"]["containers"][0]["name"] = "app".into();
    pod["spec"]["containers"][0]["resources"]["claims"] =
        json!([{"name": "gpus", "request": "big"}, {"name": "unneeded"}]);
    pod["status"]["resourceClaimStatuses"] =
        json!([{"name": "gpus", "resourceClaimName": "a-gpus-x7"}, {"name": "unneeded"}]);
    let mapping =
        json!({"containerName": "app", "resourceName": "example.com/fpga", "requestName": "request-0"});
    pod["status"]["extendedResourceClaimStatus"] =
        json!({"resourceClaimName": "a-extended", "requestMappings": [mapping]});
    let mut watch = server.expect_watch("7").await.open().await;
    watch.event("ADDED", pod.clone()).await;
    let Some(PodEvent::Changed(found)) = events.recv().await else { panic!("no change") };
    let expected = [
        claim("a-gpus-x7", &[("app", Some("big"))]),
        claim("shared-nic", &[]),
        claim("a-extended", &[("app", Some("request-0"))]),
    ];
    assert_eq!(found.claims, expected);

    pod["status"] = json!({"resourceClaimStatuses": 7, "extendedResourceClaimStatus": []});
    watch.event("MODIFIED", pod).await;
    assert!(matches!(events.recv().await, Some(PodEvent::Changed(found)) if found.claims == expected[1..2]));
}

#[tokio::test]
async fn a_container_gets_the_devices_of_the_requests_that_it_names() {
    let (server, mut reader) = reader().await;
    let mut results = [("big/a100", "gpu-0"), ("small", "gpu-1"), ("monitor", "gpu-2")]
        .map(|(request, name)| result(request, name));
    results[2]["adminAccess"] = true.into();
    for (users, expected) in [
        (&[("app", Some("big")), ("all", None)][..], "gpu-0:app,all gpu-1:all"),
        (&[("app", Some("small"))], "gpu-1:app"),
        (&[], "gpu-0: gpu-1:"),
    ] {
        let devices = read(&server, &mut reader, users, &results, json!([])).await.unwrap();
        let line = |(device, _): &(ClaimedDevice, _)| {
            format!(
                "{}:{}",
                device.name,
                Vec::from_iter(device.containers.iter().map(|name| name.as_str())).join(",")
            )
        };
        assert_eq!(Vec::from_iter(devices.iter().map(line)).join(" "), expected);
    }
}

#[tokio::test]
async fn attributes_are_read_in_every_drivers_spelling() {
    let address = json!({"string": "0000:41:00.0"});
    for (attributes, expected) in [
        (
            json!({"resource.kubernetes.io/pciBusID": address, "pciAddress": {"string": "other"}}),
            (true, vec![], false),
        ),
        (json!({"gpu.example.com/pcieBusID": address}), (true, vec![], false)),
        (json!({"other.example.com/pciAddr": address, "numaNode": {"string": "1"}}), (false, vec![], false)),
        (
            json!({"numa": {"int": 3}, "resource.kubernetes.io/numaNode": {"ints": [1, 0]}}),
            (false, vec![1, 3], false),
        ),
        (
            json!({"dra.net/numaNode": {"int": -1}, "numaNode": {"int": 70000}, "numa": 1}),
            (false, vec![], false),
        ),
        (json!({"resource.kubernetes.io/pcieRoot": {"strings": ["pci0000:40"]}}), (false, vec![], true)),
        (Value::Null, (false, vec![], false)),
    ] {
        let (server, mut reader) = reader().await;
        let devices =
            read(&server, &mut reader, &[], &[result("gpu", "gpu-0")], json!([slice(1, &attributes)])).await;
        let found = devices.unwrap().remove(0).1.unwrap();
        let has = |text: Option<String>, value: &str| text.is_some_and(|text| text == value);
        let found =
            (has(found.pci_address, "0000:41:00.0"), found.numa_nodes, has(found.pcie_root, "pci0000:40"));
        assert_eq!(found, expected, "{attributes}");
    }
}

#[tokio::test]
async fn the_highest_generation_counts_and_is_remembered_when_the_slices_go() {
    let (server, mut reader) = reader().await;
    let on = |generation, node: u16| slice(generation, &json!({"numaNode": {"int": node}}));
    let results = [result("gpu", "gpu-0"), result("gpu", "never-published")];
    for slices in [json!([on(1, 0), on(3, 1), on(2, 0)]), json!([])] {
        let devices = read(&server, &mut reader, &[], &results, slices).await.unwrap();
        let nodes =
            devices.into_iter().map(|(_, attributes)| attributes.map(|attributes| attributes.numa_nodes));
        assert_eq!(Vec::from_iter(nodes), [Some(vec![1]), None]);
    }
}

#[tokio::test]
async fn a_missing_api_or_right_is_told_from_a_failure_that_may_pass() {
    let (server, mut reader) = reader().await;
    let status = |message: &str| json!({"kind": "Status", "message": message});
    let anothers =
        json!({"status": {"allocation": {}, "reservedFor": [{"resource": "pods", "uid": "other"}]}});
    for (code, body, is_lasting, phrase) in [
        (403, status("forbidden"), true, "upgrade its ClusterRole"),
        (404, status("the server could not find the requested resource"), true, "does not serve"),
        (404, status("resourceclaims.resource.k8s.io \"claim\" not found"), false, "not found"),
        (500, status("etcd\nis down"), false, "cannot read ResourceClaim \"claim\": etcd is down"),
        (200, json!({"status": {}}), false, "is not allocated"),
        (200, anothers, false, "is not reserved for the pod"),
    ] {
        let (pod, uid, claims) = (name(), "a".into(), [claim("claim", &[])]);
        let (read, ()) = tokio::join!(reader.read(&pod, &uid, &claims), async {
            server.accept().await.answer(code, body).await
        });
        let error = read.unwrap_err();
        assert!(
            matches!(error, ClaimError::Unavailable(_)) == is_lasting && error.to_string().contains(phrase),
            "{error:?}"
        );
    }
}

async fn reader() -> (Server, ClaimReader) {
    let server = Server::new().await;
    server.write_kubeconfig();
    let reader = server.claim_reader();
    (server, reader)
}

/// Reads a claim with these `results`, one of whose devices the reader must not know yet.
async fn read(
    server: &Server,
    reader: &mut ClaimReader,
    users: &[(&str, Option<&str>)],
    results: &[Value],
    slices: Value,
) -> Read {
    let answer = async {
        let request = server.accept().await;
        assert_eq!(request.target, "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/claim");
        let status = json!({"allocation": {"devices": {"results": results}}, "reservedFor": [{"resource": "pods", "uid": "a"}]});
        request.answer(200, json!({"status": status})).await;
        server.expect_list().await.list("1", slices.as_array().unwrap()).await;
    };
    let (pod, uid, claims) = (name(), "a".into(), [claim("claim", users)]);
    tokio::join!(reader.read(&pod, &uid, &claims), answer).0
}

fn name() -> PodName {
    PodName { namespace: "default".into(), name: "name-a".into() }
}

fn claim(name: &str, users: &[(&str, Option<&str>)]) -> PodClaim {
    let mut claim = PodClaim::new(name.into());
    claim.users =
        users.iter().map(|&(container, request)| (container.into(), request.map(Into::into))).collect();
    claim
}

fn result(request: &str, device: &str) -> Value {
    json!({"request": request, "driver": "gpu.example.com", "pool": "node-1", "device": device})
}

fn slice(generation: i64, attributes: &Value) -> Value {
    let (pool, device) = (
        json!({"name": "node-1", "generation": generation}),
        json!({"name": "gpu-0", "attributes": attributes}),
    );
    json!({"spec": {"driver": "gpu.example.com", "pool": pool, "devices": [device]}})
}

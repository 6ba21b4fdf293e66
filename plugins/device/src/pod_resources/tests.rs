//! The client against a fake kubelet, and the endpoint between the two.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use berth_managers::{Allocation, Charge, Device, Grant, MemoryKind, PodDevices, PodName, Role};
use berth_topology::NodeId;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::fake::FakeKubelet;
use super::proto::pod_resources_lister_client::PodResourcesListerClient;
use super::proto::{AllocatableResourcesRequest, GetPodResourcesRequest, ListPodResourcesRequest};
use super::*;

const AMPLE: Duration = Duration::from_secs(60);
const CPUS: Managed = Managed { cpus: true, memory: false };
const MEMORY: Managed = Managed { cpus: false, memory: true };

fn client() -> (TempDir, PathBuf, PodResources) {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("kubelet.sock");
    (folder, socket.clone(), PodResources::new(socket))
}

fn db() -> PodName {
    PodName { namespace: "prod".into(), name: "db".into() }
}

fn held() -> PodDevices {
    let device = |id: &str, nodes: &str| Device { id: id.into(), nodes: nodes.parse().unwrap() };
    let devices =
        [("a.io/gpu".into(), vec![device("both", "0-1"), device("far", "1"), device("unknown", "")])];
    [("app".into(), devices.into()), ("log".into(), [].into())].into()
}

fn placements() -> Placements {
    let charge = |node, bytes| Charge { node: NodeId(node), kind: MemoryKind::Ordinary, bytes };
    let grant = Grant {
        container: "app".into(),
        role: Role::App,
        cpus: "4-5".parse().unwrap(),
        mems: "0-1".parse().unwrap(),
        charges: vec![charge(0, 30), charge(1, 12)],
    };
    Placements {
        cpus: "3-5".parse().unwrap(),
        memory: vec![charge(1, 99)],
        pods: [(db(), Allocation { grants: vec![grant] })].into(),
    }
}

/// A client of berth's endpoint, which is in front of `kubelet`.
async fn endpoint(
    folder: &TempDir,
    kubelet: PodResources,
    placements: Option<Placements>,
) -> PodResourcesListerClient<Channel> {
    let (sender, mut asks) = mpsc::channel::<PlacementsAsk>(1);
    let socket = folder.path().join("berth/kubelet.sock");
    serve_pod_resources(&socket, kubelet, sender).unwrap();
    tokio::spawn(async move {
        while let Some(ask) = asks.recv().await {
            ask.send(placements.clone()).unwrap();
        }
    });
    PodResourcesListerClient::new(
        Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap().connect().await.unwrap(),
    )
}

#[tokio::test]
async fn a_listed_resource_is_a_managed_one() {
    let (_folder, socket, client) = client();
    let kubelet = FakeKubelet::start(&socket, CPUS).unwrap();
    for managed in [Managed::default(), CPUS, MEMORY] {
        kubelet.set(managed);
        assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), managed);
    }
}

#[tokio::test]
async fn a_stopped_kubelet_is_an_error_until_it_returns() {
    let (_folder, socket, client) = client();
    let kubelet = FakeKubelet::start(&socket, CPUS).unwrap();
    assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), CPUS);
    drop(kubelet);
    assert!(matches!(client.kubelet_manages(AMPLE).await, Err(AskError::Connect { .. })));
    let _kubelet = FakeKubelet::start(&socket, MEMORY).unwrap();
    assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), MEMORY);
}

#[tokio::test]
async fn a_kubelet_that_never_answers_is_given_up_on() {
    let (_folder, socket, client) = client();
    let _silent = tokio::net::UnixListener::bind(&socket).unwrap();
    let answer = client.kubelet_manages(Duration::from_millis(10)).await;
    assert!(matches!(answer, Err(AskError::Busy { .. })));
}

#[tokio::test]
async fn devices_are_learnt_once_each_with_all_their_nodes_despite_the_rate_limit() {
    let (_folder, socket, client) = client();
    let kubelet = FakeKubelet::start(&socket, Managed::default()).unwrap();
    kubelet.admit(db(), held());
    kubelet.reject_next(3);
    assert_eq!(client.held_devices(AMPLE).await.unwrap(), [(db(), held())].into());
    assert_eq!(client.allocatable_devices(AMPLE).await.unwrap(), held()[&"app".into()]);
}

#[tokio::test]
async fn the_endpoint_adds_cpus_and_memory_to_the_kubelets_devices() {
    let (folder, socket, client) = client();
    let kubelet = FakeKubelet::start(&socket, Managed::default()).unwrap();
    kubelet.admit(db(), held());
    let mut berth = endpoint(&folder, client, Some(placements())).await;

    let pods = berth.list(ListPodResourcesRequest {}).await.unwrap().into_inner().pod_resources;
    let [app, log] = &pods[0].containers[..] else { panic!("{pods:?}") };
    assert_eq!(convert::listing(&pods), [(db(), held())].into());
    assert_eq!((&app.cpu_ids[..], &log.cpu_ids[..]), (&[4, 5][..], &[][..]));
    assert_eq!(app.memory, [convert::block(MemoryKind::Ordinary, 42, [NodeId(0), NodeId(1)])]);

    let get = |name: &str| GetPodResourcesRequest { pod_name: name.into(), pod_namespace: "prod".into() };
    assert_eq!(berth.get(get("db")).await.unwrap().into_inner().pod_resources.as_ref(), pods.first());
    assert_eq!(berth.get(get("web")).await.unwrap_err().message(), "pod web in namespace prod not found");

    let all = berth.get_allocatable_resources(AllocatableResourcesRequest {}).await.unwrap().into_inner();
    assert_eq!((all.cpu_ids, all.devices.len()), (vec![3, 4, 5], 4));
    assert_eq!(all.memory, [convert::block(MemoryKind::Ordinary, 99, [NodeId(1)])]);

    let mode = |path| folder.path().join(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("berth"), mode("berth/kubelet.sock")], [0o700, 0o600]);
}

#[tokio::test]
async fn an_observers_endpoint_repeats_the_kubelet_and_without_one_it_is_unavailable() {
    let (folder, socket, client) = client();
    let mut berth = endpoint(&folder, client, None).await;
    assert_eq!(berth.list(ListPodResourcesRequest {}).await.unwrap_err().code(), Code::Unavailable);
    let _kubelet = FakeKubelet::start(&socket, CPUS).unwrap();
    let all = berth.get_allocatable_resources(AllocatableResourcesRequest {}).await.unwrap().into_inner();
    assert_eq!(all.cpu_ids, [1, 2, 3]);
}

#[tokio::test]
async fn a_crowd_of_clients_costs_the_kubelet_few_calls() {
    let (folder, socket, client) = client();
    let kubelet = FakeKubelet::start(&socket, Managed::default()).unwrap();
    let mut clients = vec![endpoint(&folder, client, None).await];
    let address = format!("unix://{}", folder.path().join("berth/kubelet.sock").display());
    for _ in 1..20 {
        clients.push(PodResourcesListerClient::new(
            Endpoint::from_shared(address.clone()).unwrap().connect().await.unwrap(),
        ));
    }
    let call = |mut berth: PodResourcesListerClient<Channel>| async move {
        berth.list(ListPodResourcesRequest {}).await.is_ok()
    };
    let calls: JoinSet<bool> = clients.into_iter().cycle().take(100).map(call).collect();
    assert_eq!(calls.join_all().await, [true; 100]);
    assert!(kubelet.calls() < 50, "{} calls", kubelet.calls());
}

#[tokio::test]
async fn the_endpoint_answers_in_a_crowd_and_closes_the_oldest_of_it() {
    let (folder, socket, client) = client();
    let _kubelet = FakeKubelet::start(&socket, CPUS).unwrap();
    drop(endpoint(&folder, client, None).await);
    let socket = folder.path().join("berth/kubelet.sock");
    let mut crowd = Vec::new();
    for _ in 0..100 {
        crowd.push(UnixStream::connect(&socket).await.unwrap());
    }
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap().connect().await;
    PodResourcesListerClient::new(channel.unwrap()).list(ListPodResourcesRequest {}).await.unwrap();
    for stream in crowd.into_iter().take(100 - 32) {
        // Without blocking, so that only a connection that is closed already has an end.
        std::io::Read::read_to_end(&mut stream.into_std().unwrap(), &mut Vec::new()).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_endpoint_closes_a_connection_that_never_speaks() {
    let (folder, _, client) = client();
    let socket = folder.path().join("berth/kubelet.sock");
    serve_pod_resources(&socket, client, mpsc::channel(1).0).unwrap();
    UnixStream::connect(&socket).await.unwrap().read_to_end(&mut Vec::new()).await.unwrap();
}

#[tokio::test]
async fn the_endpoint_refuses_a_huge_request_and_goes_on() {
    let (folder, socket, client) = client();
    let _kubelet = FakeKubelet::start(&socket, CPUS).unwrap();
    let mut berth = endpoint(&folder, client, None).await;
    let request = GetPodResourcesRequest { pod_name: "x".repeat(20_000), pod_namespace: "prod".into() };
    assert_eq!(berth.get(request).await.unwrap_err().code(), Code::ResourceExhausted);
    berth.list(ListPodResourcesRequest {}).await.unwrap();
}

#[tokio::test]
async fn a_client_that_reads_no_answers_gets_only_a_few_made() {
    let (folder, socket, client) = client();
    let kubelet = FakeKubelet::start(&socket, CPUS).unwrap();
    kubelet.admit(db(), held());
    let (socket, (sender, mut asks)) = (folder.path().join("berth/kubelet.sock"), mpsc::channel(100));
    serve_pod_resources(&socket, client, sender).unwrap();
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap();
    let berth =
        PodResourcesListerClient::new(endpoint.initial_stream_window_size(0).connect().await.unwrap());
    let call = |mut berth: PodResourcesListerClient<Channel>| async move {
        berth.list(ListPodResourcesRequest {}).await
    };
    let _calls: JoinSet<_> = (0..50).map(|_| call(berth.clone())).collect();

    asks.recv().await.unwrap().send(None).unwrap();
    let mut made = 1;
    while let Ok(ask) = tokio::time::timeout(Duration::from_millis(300), asks.recv()).await {
        ask.unwrap().send(None).unwrap();
        made += 1;
    }
    assert!(made <= 2, "{made} answers");
}

#[test]
fn a_claimed_device_is_added_once_and_what_the_kubelet_listed_stays() {
    let device = |claim: &str, name: &str| {
        let mut device = berth_managers::ClaimedDevice::default();
        (device.claim, device.name) = (claim.into(), name.into());
        device
    };
    let mut resources = Vec::new();
    convert::add_claimed(&mut resources, "prod", &device("gpus", "gpu-0"));
    // A field from a later version of the API.
    resources[0].extend([9 << 3, 1]);
    let kubelets = resources[0].clone();
    for (claim, name) in [("gpus", "gpu-0"), ("gpus", "gpu-1"), ("nic", "eth-1"), ("gpus", "gpu-1")] {
        convert::add_claimed(&mut resources, "prod", &device(claim, name));
    }
    let read = |bytes: &Vec<u8>| {
        let listed: super::proto::DynamicResource = prost::Message::decode(bytes.as_slice()).unwrap();
        let names = Vec::from_iter(listed.claim_resources.into_iter().map(|device| device.device_name));
        format!("{}/{} {}", listed.claim_namespace, listed.claim_name, names.join(","))
    };
    assert_eq!(Vec::from_iter(resources.iter().map(read)), ["prod/gpus gpu-0,gpu-1", "prod/nic eth-1"]);
    assert!(resources[0].starts_with(&kubelets));
}

//! The plugin as the kubelet sees it, through its sockets.

mod kubelet;

use std::fs;

use berth_managers::Token;
use berth_topology::NodeId;
use itertools::Itertools;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tonic::Code;

use self::kubelet::{Kubelet, Link};
use super::*;
use crate::Mount;
use crate::discovery::fake::{Host, bound_to, files};

const TICK: Duration = Duration::from_millis(5);

/// A running plugin. Its host has the drives `a` on node 0, `b` on node 1 and `c` on no known node.
struct Node {
    questions: mpsc::Receiver<Question>,
    plugin: JoinSet<()>,
    host: Host,
}

impl Node {
    fn start(resources: Vec<Resource>) -> Self {
        let host = Host::new();
        for (index, (address, node)) in [("a", 0), ("b", 1), ("c", -1)].into_iter().enumerate() {
            let name = format!("nvme{index}");
            host.attach(&format!("{}/nvme/{name}", host.plug(address, "nvme", node)), &name);
        }
        host.device_file("net/tun", "null");
        let roots = Roots { plugin_dir: host.path("p"), sysfs: host.path("sys"), dev: host.path("dev") };
        let (asked, questions) = mpsc::channel(1);
        let mut plugin = JoinSet::new();
        plugin.spawn(serve(resources, roots, crate::PodResources::new(host.path("none")), asked, TICK));
        Self { questions, plugin, host }
    }

    fn kubelet(&self) -> Kubelet {
        Kubelet::start(&self.host.path("p"))
    }
}

async fn registered(resource: Resource) -> (Node, Kubelet, Link) {
    let node = Node::start(vec![resource]);
    let mut kubelet = node.kubelet();
    let link = kubelet.registration().await;
    (node, kubelet, link)
}

const DRIVES: [&str; 3] = ["a Healthy [0]", "b Healthy [1]", "c Healthy unknown"];

#[tokio::test]
async fn each_resource_has_a_socket_however_long_its_name() {
    let names = ["1", "2"].map(|end| format!("{}.com/{}{end}", "d".repeat(200), "n".repeat(60)));
    let node =
        Node::start(names.iter().map(|name| Resource { name: name.as_str().into(), ..files("x") }).collect());
    let mut kubelet = node.kubelet();
    let links = [kubelet.registration().await, kubelet.registration().await];
    assert_ne!(links[0].socket, links[1].socket);
    assert_eq!(links.iter().map(|link| &link.resource).sorted().collect_vec(), names.each_ref());
}

#[tokio::test]
async fn the_list_follows_devices_that_fail_vanish_and_appear() {
    let (node, _kubelet, mut link) = registered(bound_to("nvme")).await;
    assert_eq!(link.list().await, DRIVES);
    node.host.write("sys/bus/pci/devices/a/nvme/nvme0/state", "dead");
    assert_eq!(link.list().await, ["a Unhealthy [0]", DRIVES[1], DRIVES[2]]);
    node.host.unplug("b");
    assert_eq!(link.list().await, ["a Unhealthy [0]", "b Unhealthy [1]", DRIVES[2]]);
    node.host.plug("b", "nvme", 1);
    assert_eq!(link.list().await, ["a Unhealthy [0]", DRIVES[1], DRIVES[2]]);
    node.host.plug("d", "nvme", 1);
    assert_eq!(link.list().await[3], "d Healthy [1]");
}

#[tokio::test]
async fn a_change_that_the_list_does_not_show_reaches_allocations_but_sends_no_list() {
    let (node, _kubelet, mut link) = registered(bound_to("nvme")).await;
    assert_eq!(link.list().await, DRIVES);
    node.host.attach(&(node.host.plug("a", "nvme", 0) + "/nvme/nvme0/nvme0n1"), "nvme0n1");
    while link.allocate(&["a"]).await.unwrap().devices.len() < 2 {}
    node.host.unplug("c");
    assert_eq!(link.list().await[2], "c Unhealthy unknown");
}

#[tokio::test]
async fn an_allocation_has_files_mounts_variables_and_cdi_names_once_for_each_device() {
    let (_node, _kubelet, mut link) = registered(Resource {
        share: 2,
        permissions: "r".into(),
        mounts: vec![Mount { host_path: "/opt/lib".into(), container_path: "/lib".into(), read_only: true }],
        env: [("MODE".into(), "fast".into())].into(),
        cdi: Some("example.com/drive".into()),
        ..bound_to("nvme")
    })
    .await;
    let spec = |path: &str| proto::DeviceSpec {
        container_path: path.into(),
        host_path: path.into(),
        permissions: "r".into(),
    };
    let envs = [("MODE", "fast"), ("PCIDEVICE_EXAMPLE_COM_NVME", "a,b")];
    let expected = proto::ContainerAllocateResponse {
        envs: envs.map(|(name, value)| (name.into(), value.into())).into(),
        mounts: vec![proto::Mount {
            container_path: "/lib".into(),
            host_path: "/opt/lib".into(),
            read_only: true,
        }],
        devices: vec![spec("/dev/nvme0"), spec("/dev/nvme1")],
        cdi_devices: ["a", "b"].map(|id| proto::CdiDevice { name: format!("example.com/drive={id}") }).into(),
    };
    assert_eq!(link.allocate(&["b#2", "a", "b"]).await.unwrap(), expected);
}

#[tokio::test]
async fn a_path_is_allocated_under_the_hosts_name_for_it() {
    let (_node, _kubelet, mut link) =
        registered(Resource { cdi: Some("a.io/b".into()), ..files("net/*") }).await;
    let given = link.allocate(&["net/tun"]).await.unwrap();
    assert_eq!(given.devices[0].host_path, "/dev/net/tun");
    assert_eq!(given.envs["DEVICES_EXAMPLE_COM_FILE"], "/dev/net/tun");
    assert_eq!(given.cdi_devices[0].name, "a.io/b=net_tun");
}

#[tokio::test]
async fn unknown_and_unhealthy_devices_are_refused() {
    let (node, _kubelet, mut link) = registered(bound_to("nvme")).await;
    assert_eq!(link.list().await, DRIVES);
    assert_eq!(link.allocate(&["a", "a#2"]).await.unwrap_err().code(), Code::NotFound);
    node.host.unplug("b");
    link.list().await;
    assert_eq!(
        link.allocate(&["a", "b"]).await.unwrap_err().message(),
        "example.com/nvme b is unhealthy: it is gone"
    );
}

#[tokio::test]
async fn the_daemon_chooses_among_distinct_and_least_shared_devices_first() {
    let (mut node, _kubelet, mut link) = registered(Resource { share: 2, ..bound_to("nvme") }).await;
    let daemon = async {
        let question = node.questions.recv().await.unwrap();
        let available = question.available.iter().map(|device| format!("{}[{}]", device.id, device.nodes));
        assert_eq!(available.collect_vec(), ["b[1]", "c[]", "a#2[0]", "b#2[1]", "c#2[]"]);
        assert_eq!(question.count, 2);
        question.reply.send(vec!["a".into(), "c".into()]).unwrap();
    };
    let (advice, ()) = tokio::join!(link.prefer(&["c#2", "a#2", "b#2", "c", "b", "x"], &[], 2), daemon);
    assert_eq!(advice, ["c", "b"], "a choice that is not on offer is replaced");
}

#[tokio::test]
async fn advice_comes_even_if_the_daemon_is_silent_or_gone() {
    let (mut node, _kubelet, mut link) = registered(Resource { share: 2, ..bound_to("nvme") }).await;
    assert_eq!(link.prefer(&["a", "a#2", "c"], &["a"], 2).await, ["a", "c"]);
    node.questions.close();
    assert_eq!(link.prefer(&["c", "b"], &[], 1).await, ["b"]);
    assert!(link.prefer(&["c", "b"], &[], -1).await.is_empty());
}

#[tokio::test]
async fn a_restarted_kubelet_is_told_the_same_ids() {
    let (node, kubelet, link) = registered(bound_to("nvme")).await;
    drop((kubelet, link));
    // Lets the plugin find that there is no kubelet. The claim holds whether or not it does.
    tokio::time::sleep(4 * TICK).await;
    assert_eq!(node.kubelet().registration().await.list().await, DRIVES);
}

#[tokio::test]
async fn a_deleted_socket_ends_the_old_stream_and_is_registered_anew() {
    let (_node, mut kubelet, mut old) = registered(bound_to("nvme")).await;
    old.list().await;
    fs::remove_file(&old.socket).unwrap();
    assert_eq!(old.lists.message().await.unwrap(), None);
    let mut new = kubelet.registration().await;
    drop(old);
    assert_eq!(new.list().await, DRIVES);
    assert!(new.allocate(&["a"]).await.is_ok());
}

#[tokio::test]
async fn a_stream_that_the_kubelet_closes_is_registered_anew() {
    let (_node, mut kubelet, Link { lists, client: _still_connected, .. }) =
        registered(bound_to("nvme")).await;
    drop(lists);
    assert_eq!(kubelet.registration().await.list().await, DRIVES);
}

#[tokio::test]
async fn a_plugin_that_stops_ends_its_stream_and_removes_its_socket() {
    let (mut node, _kubelet, mut link) = registered(bound_to("nvme")).await;
    link.list().await;
    node.plugin.shutdown().await;
    assert_eq!(link.lists.message().await.unwrap(), None);
    // Another thread removes it.
    let removal = async {
        while link.socket.exists() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), removal).await.expect("the socket stays");
}

#[tokio::test]
async fn the_kubelets_stream_outlasts_a_crowd_and_a_long_silence() {
    let (node, _kubelet, mut link) = registered(bound_to("nvme")).await;
    assert_eq!(link.list().await, DRIVES);
    let mut crowd = Vec::new();
    for _ in 0..20 {
        crowd.push(UnixStream::connect(&link.socket).await.unwrap());
    }
    // Three of the crowd fit beside the kubelet, so all have been accepted once this one is closed.
    crowd[16].read_to_end(&mut Vec::new()).await.unwrap();

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(3600)).await;
    tokio::time::resume();
    crowd[19].read_to_end(&mut Vec::new()).await.unwrap();

    node.host.unplug("b");
    assert_eq!(link.list().await[1], "b Unhealthy [1]");
    assert!(link.allocate(&["a"]).await.is_ok());
}

#[tokio::test]
async fn a_request_with_the_most_and_longest_ids_is_read_and_a_larger_one_refused() {
    let (_node, _kubelet, mut link) = registered(bound_to("nvme")).await;
    let id = "x".repeat(63);
    assert_eq!(link.allocate(&vec![&*id; 20_000]).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(link.allocate(&vec![&*id; 40_000]).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn tokens_are_listed_with_their_nodes_to_each_new_kubelet_and_never_refused() {
    let (folder, (offer, offered)) = (tempfile::tempdir().unwrap(), watch::channel(Vec::new()));
    let (mut kubelet, path) = (Kubelet::start(folder.path()), folder.path().to_owned());
    let mut plugin = JoinSet::new();
    plugin.spawn(async move { tokens::serve(&path, offered, TICK).await });
    tokio::time::sleep(4 * TICK).await;
    // An empty list before this would have failed the pods that the kubelet was admitting.
    offer.send_replace(vec![Token::new(NodeId(0), 0), Token::new(NodeId(8), 1)]);
    let mut link = kubelet.registration().await;
    assert_eq!(link.list().await, ["numa0-0 Healthy [0]", "numa8-1 Healthy [8]"]);

    offer.send_modify(|tokens| tokens[0].is_withdrawn = true);
    assert_eq!(link.list().await, ["numa0-0 Unhealthy [0]", "numa8-1 Healthy [8]"]);
    assert_eq!(link.allocate(&["numa0-0"]).await.unwrap(), Default::default());

    drop((link, kubelet));
    assert_eq!(Kubelet::start(folder.path()).registration().await.list().await.len(), 2);
}

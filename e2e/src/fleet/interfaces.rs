//! What the cluster and its people see: reports, rights, the admission policy, the commands and the export.

use std::env;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Bench;
use super::api::{Api, PODS, pod};
use super::lab::{Lab, REPORTS};
use super::node::Habits;
use super::waiting::{await_report_of, fill};
use crate::process::Run;
use crate::{assets, files};

pub(super) async fn node_writes_only_its_own_report_and_only_on_change(bench: &Bench) -> Result<()> {
    let mut lab = Lab::empty(bench, 2).await?;
    lab.start_nodes(2, Habits::default()).await?;
    let (report, node) =
        (lab.api.get(&format!("{REPORTS}/node-1")).await?, lab.api.get("/api/v1/nodes/node-1").await?);
    ensure!(
        report["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"],
        "the Node does not own {report}"
    );

    let writes = || -> Result<Vec<String>> {
        let metrics = lab.host().kubectl(&["get", "--raw=/metrics"])?;
        let is_it = |line: &&str| {
            ["apiserver_request_total", "nodereports", "APPLY"].iter().all(|part| line.contains(part))
        };
        Ok(metrics.lines().filter(is_it).map(String::from).collect())
    };
    let before = writes()?;
    // Two of the controller's rounds of upkeep.
    sleep(Duration::from_secs(11)).await;
    ensure!(!before.is_empty() && writes()? == before, "the writes went from {before:?} to {:?}", writes()?);

    let patch = json!({"spec": {"enforcing": false}});
    let (own, nodeless) =
        (lab.kubeconfig("berth", Some("node-0")).await?, lab.kubeconfig("berth", None).await?);
    for kubeconfig in [&own, &nodeless] {
        let outcome = Api::new(kubeconfig).await?.call("PATCH", &format!("{REPORTS}/node-1"), &patch).await;
        let error = format!("{:#}", outcome.err().context("another node's report was changed")?);
        ensure!(error.contains("only the objects of the node that it runs on"), "the refusal is {error}");
    }
    Api::new(&own).await?.call("PATCH", &format!("{REPORTS}/node-0"), &patch).await.map(drop)
}

pub(super) async fn guaranteed_pods_of_chosen_namespaces_get_the_scheduler(bench: &Bench) -> Result<()> {
    let lab = Lab::empty(bench, 0).await?;
    lab.host().kubectl(&["create", "namespace", "telco"])?;
    lab.add_default_account("telco").await?;
    let expect = async |namespace: &str, change: fn(&mut Value), wanted: &str| {
        let mut pod = pod("pod", 2, 1);
        pod["spec"]["schedulerName"].take();
        change(&mut pod["spec"]);
        let found = &lab.host().dry_run(&pod, namespace)?["spec"]["schedulerName"];
        ensure!(found == wanted, "in {namespace}, {pod} gets the scheduler {found}");
        Ok(())
    };
    lab.until("the admission policy is in force", async || expect("telco", |_| {}, "berth").await).await?;
    expect("default", |_| {}, "default-scheduler").await?;
    expect("telco", |spec| spec["schedulerName"] = "volcano".into(), "volcano").await?;
    expect("telco", |spec| spec["nodeName"] = "node-0".into(), "default-scheduler").await?;
    expect(
        "telco",
        |spec| spec["containers"][0]["resources"]["requests"] = json!({"cpu": 1}),
        "default-scheduler",
    )
    .await
}

pub(super) async fn commands_show_the_cluster_as_a_kubectl_plugin(bench: &Bench) -> Result<()> {
    let mut lab = Lab::empty(bench, 2).await?;
    lab.start_nodes(1, Habits::default()).await?;
    for (name, cpus) in [("big-0", 24), ("big-1", 24), ("big-2", 24), ("big-3", 24), ("stranded", 16)] {
        let mut pod = pod(name, cpus, 24);
        pod["spec"]["nodeName"] = "node-0".into();
        lab.api.call("POST", PODS, &pod).await?;
    }
    let folder = lab.host().folder();
    symlink(&bench.berth, folder.join("kubectl-berth"))?;
    let berth = |args: &[&str], input: &Value| {
        let mut kubectl = Command::new(bench.assets.program("kubectl"));
        kubectl.env("PATH", folder).env("KUBECONFIG", folder.join("kubeconfig"));
        kubectl.arg("berth").args(args).run_with(input.to_string().as_bytes())
    };
    let json = |args: &[&str], input: &Value| {
        anyhow::Ok(serde_json::from_str::<Value>(&berth(&[args, &["-o", "json"]].concat(), input)?)?)
    };

    let nodes = lab.until("a pod waits", async || {
        let nodes = json(&["nodes"], &Value::Null)?["nodes"].take();
        ensure!(
            nodes[0]["waiting"] == json!([{"namespace": "default", "name": "stranded"}]),
            "the nodes are {nodes}"
        );
        Ok(nodes)
    });
    let nodes = nodes.await?;
    let found = json!([
        nodes[0]["mode"],
        nodes[0]["largestPod"],
        nodes[0]["numaNodes"][0]["freeCpus"],
        nodes[1]["mode"]
    ]);
    ensure!(
        found == json!(["enforce", {"cpus": 8, "memoryBytes": 104u64 << 30}, "26-31", "absent"]),
        "the nodes are {nodes}"
    );
    let text = berth(&["nodes", "node-0"], &Value::Null)?;
    ensure!(
        text.contains("Largest pod: 8 CPUs and 104Gi of memory") && !text.contains("node-1"),
        "the text is {text}"
    );

    let pods = json!({"kind": "List", "items": (["a", "b", "c", "d"].map(|name| pod(name, 8, 1)))});
    let plan = json(&["plan", "--cluster"], &pods)?["pods"].take();
    let found = json!([
        plan[0]["best"],
        plan[2]["best"]["numaNodes"],
        plan[3]["best"],
        plan[3]["refusedBy"][0]["reason"],
        plan[3]["notJudged"]
    ]);
    let expected = json!([{"node": "node-0", "numaNodes": {"main": "1"}}, {"main": "3"}, null, "TopologyAffinityError", ["node-1"]]);
    ensure!(found == expected, "the plan is {plan}");
    let text = berth(&["plan", "--cluster"], &pods)?;
    ensure!(
        text.contains("Pods: 3 with a node, 1 without") && text.contains("needs 8 CPUs"),
        "the text is {text}"
    );
    files::write(&folder.join("commands.txt"), berth(&["nodes"], &Value::Null)? + &text)
}

/// `NRT_CRD=FILE` puts another definition, such as upstream's, in place of the suite's.
pub(super) async fn exported_topology_passes_the_schema(bench: &Bench) -> Result<()> {
    let lab = Lab::running(bench, 1, Habits { export_topology: true, ..Habits::default() }).await?;
    fill(&lab).await?;
    await_report_of(&lab, 4).await?;
    // Only now, so that the node has had to keep trying.
    let definition =
        env::var_os("NRT_CRD").map_or(assets::source("e2e/src/fleet/topology-crd.yaml"), Into::into);
    lab.host().kubectl(&["create", "--filename", &definition.to_string_lossy()])?;
    let expect = async |fingerprint: &str, available: [&str; 4]| {
        let object = lab.api.get("/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/node-0").await?;
        let attribute = json!({"name": "nodeTopologyPodsFingerprint", "value": fingerprint});
        let zones = object["zones"].as_array().into_iter().flatten();
        let found: Value = zones.map(|zone| zone["resources"][0]["available"].clone()).collect();
        let has_it = object["attributes"].as_array().is_some_and(|all| all.contains(&attribute));
        ensure!(has_it && found == json!(available), "the object is {object}");
        Ok(())
    };
    lab.until("it has no pod that is past Pending", async || {
        expect("pfp0v001ef46db3751d8e999", ["6", "8", "8", "8"]).await
    })
    .await?;

    lab.host().kubectl(&["create", "namespace", "ns1"])?;
    lab.add_default_account("ns1").await?;
    lab.api.call("POST", "/api/v1/namespaces/ns1/pods", &pod("n1", 8, 1)).await?;
    lab.api.await_bound("n1").await?;
    lab.api
        .call("PATCH", "/api/v1/namespaces/ns1/pods/n1/status", &json!({"status": {"phase": "Running"}}))
        .await?;
    lab.until("it has the pod ns1/n1", async || {
        expect("pfp0v001bb89419dce9a8948", ["6", "0", "8", "8"]).await
    })
    .await
}

//! The audit must notice each thing that the suites rely on it for.

use serde_json::json;

use super::*;

/// Audits a node of four CPUs with one container for each of `pods`: its name, CPU limit and cpuset.
fn audit(pods: &[(&str, &str, &str)], quota: &str, booked: &[(&str, &str)]) -> Result<()> {
    let mut files = format!("{ROOT}/{CPUS}:0-3\n");
    let mut items = Vec::new();
    for (name, limit, cpus) in pods {
        let (pod, own) = (format!("{ROOT}/{name}.slice"), format!("{ROOT}/{name}.slice/id-{name}.scope"));
        files += &format!("{pod}/{QUOTA}:{quota} 100000\n{own}/{QUOTA}:max 100000\n");
        files += &format!("{own}/{CPUS}:{cpus}\n{own}/{MEMS}:0\n");
        let id = format!("containerd://id-{name}");
        let status = json!({"name": "main", "containerID": id, "state": {"running": {}}});
        items.push(json!({
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": limit}}}]},
            "status": {"qosClass": "Guaranteed", "containerStatuses": [status]},
        }));
    }
    let entry = |(name, cpus): &(_, _)| json!({"name": name, "containers": [{"name": "main", "cpus": cpus}]});
    let state = json!({"state": {"pods": booked.iter().map(entry).collect::<Value>()}});
    Census::parse(&json!({"items": items}), &files, &state.to_string())?.audit()
}

const DB: (&str, &str, &str) = ("db", "2", "2-3");
const WEB: (&str, &str, &str) = ("web", "500m", "0-1");
const BOOKED: (&str, &str) = ("db", "2-3");

#[test]
fn a_sound_node_passes() {
    audit(&[DB, WEB], "max", &[BOOKED]).unwrap();
}

#[test]
fn each_flaw_is_named() {
    let flaws = [
        (audit(&[DB, ("cache", "1", "3")], "max", &[BOOKED]), "another container owns"),
        (audit(&[("db", "2", "0-3")], "max", &[BOOKED]), "wrong number"),
        (audit(&[DB, ("web", "500m", "0-3")], "max", &[BOOKED]), "not on the shared pool"),
        (audit(&[DB, ("web", "500m", "0")], "max", &[BOOKED]), "not on the shared pool"),
        (audit(&[DB, WEB], "200000", &[BOOKED]), "under the quota"),
        (audit(&[DB, WEB], "max", &[]), "wrong about db/main"),
        (audit(&[DB, WEB], "max", &[("db", "1-3")]), "does not use"),
        (audit(&[DB, WEB], "max", &[BOOKED, ("gone", "1")]), "not running"),
    ];
    for (outcome, phrase) in flaws {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(phrase), "{phrase:?} is not in {error:?}");
    }
}

use serde_json::{Value, json};

use super::*;

fn containers() -> Value {
    json!({"containers": [{"name": "app"}]})
}

fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": containers()})
}

fn workload(kind: &str, name: &str, mut spec: Value) -> Value {
    spec["template"] = json!({"spec": containers()});
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn with(mut object: Value, section: &str, key: &str, value: Value) -> Value {
    object[section][key] = value;
    object
}

fn script(objects: Value) -> Result<Script, TooManyPods> {
    Script::new(&Object::all_in(&objects).unwrap())
}

/// `+name` for each arrival and `-name` for each departure.
fn events(objects: Value) -> String {
    let event = |step: &Step| match step {
        Step::Arrive(pod) => format!("+{}", pod.uid),
        Step::Leave(uid) => format!("-{uid}"),
    };
    script(objects).unwrap().steps().iter().map(event).collect::<Vec<_>>().join(" ").replace("default/", "")
}

#[test]
fn each_workload_makes_the_pods_that_run_at_one_time() {
    for (kind, spec, expected) in [
        ("Deployment", json!({}), "+w-0"),
        ("Deployment", json!({"replicas": 0}), ""),
        ("ReplicaSet", json!({"replicas": 2}), "+w-0 +w-1"),
        ("ReplicationController", json!({"replicas": 2}), "+w-0 +w-1"),
        ("StatefulSet", json!({"replicas": 2, "ordinals": {"start": 5}}), "+w-5 +w-6"),
        ("DaemonSet", json!({}), "+w-0"),
        ("Job", json!({"completions": 9}), "+w-0"),
        ("Job", json!({"parallelism": 9, "completions": 2}), "+w-0 +w-1"),
    ] {
        assert_eq!(events(workload(kind, "w", spec)), expected, "{kind}");
    }
    let job = workload("Job", "", json!({"parallelism": 2}));
    let cron = json!({"kind": "CronJob", "metadata": {"name": "c"}, "spec": {"jobTemplate": job}});
    assert_eq!(events(cron), "+c-0 +c-1");
}

#[test]
fn lists_are_opened_and_typed_ones_give_their_items_a_kind() {
    let typed = json!({"kind": "PodList", "items": [{"metadata": {"name": "b"}, "spec": containers()}]});
    let empty = json!({"kind": "List", "items": null});
    assert_eq!(events(json!({"kind": "List", "items": [pod("a"), typed, empty]})), "+a +b");
}

#[test]
fn made_up_names_never_clash() {
    let generated = json!({"kind": "Pod", "metadata": {"generateName": "w-"}, "spec": containers()});
    let objects = json!([generated, generated, workload("Job", "w", json!({})), pod("w-1")]);
    assert_eq!(events(objects), "+w-0 +w-2 +w-3 +w-1");
}

#[test]
fn an_object_given_again_replaces_its_pods() {
    let scaled = |replicas| workload("Deployment", "w", json!({"replicas": replicas}));
    assert_eq!(events(json!([scaled(1), scaled(2)])), "+w-0 -w-0 +w-0 +w-1");
    let elsewhere = with(pod("a"), "metadata", "namespace", json!("other"));
    assert_eq!(events(json!([pod("a"), elsewhere, pod("a")])), "+a +other/a -a +a");
}

#[test]
fn a_deletion_releases_the_earlier_pod_and_needs_no_spec() {
    let deleted =
        json!({"kind": "Pod", "metadata": {"name": "a", "deletionTimestamp": "2026-01-01T00:00:00Z"}});
    assert_eq!(events(json!([deleted, pod("a"), deleted, deleted])), "+a -a");
}

#[test]
fn a_workload_listed_with_its_pods_counts_once() {
    let owned =
        |object, kind| with(object, "metadata", "ownerReferences", json!([{"kind": kind, "name": "w"}]));
    let set = owned(workload("ReplicaSet", "w", json!({})), "Deployment");
    assert_eq!(
        events(json!([workload("Deployment", "w", json!({})), set, owned(pod("a"), "ReplicaSet")])),
        "+a"
    );
}

#[test]
fn skipped_objects_are_noted_by_reason() {
    let mut objects = vec![json!({"kind": "Service", "metadata": {"name": "s"}}); 5];
    objects.insert(0, json!({"apiVersion": "batch.example.com/v1", "kind": "Job"}));
    objects.push(with(pod("done"), "status", "phase", json!("Succeeded")));
    let script = script(objects.into()).unwrap();
    assert!(script.steps().is_empty());
    assert_eq!(
        script.notes().collect::<Vec<_>>(),
        [
            "skipped, neither a pod nor a workload with a pod template: Job, Service s, Service s, Service s, Service s and 1 more",
            "skipped, already finished: Pod done",
        ]
    );
}

fn custom(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "w"}, "spec": spec})
}

#[test]
fn custom_workloads_make_the_pods_of_their_templates() {
    let template = json!({"spec": containers()});
    let job = |name, replicas, parallelism| json!({"name": name, "replicas": replicas, "template": {"spec": {"parallelism": parallelism, "template": template}}});
    let role = |replicas| json!({"replicas": replicas, "template": template});
    for (spec, expected) in [
        (role(2), "+w-0 +w-1"),
        (json!({"replicatedJobs": [job("a", 1, 1), job("b", 2, 2)]}), "+w-a-0 +w-b-0 +w-b-1 +w-b-2 +w-b-3"),
        (
            json!({"pytorchReplicaSpecs": {"Master": role(1), "Worker": role(2)}}),
            "+w-master-0 +w-worker-0 +w-worker-1",
        ),
        (json!({"leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}), "+w-0 +w-1"),
        (
            json!({"leaderWorkerTemplate": {"size": 2, "leaderTemplate": template, "workerTemplate": template}}),
            "+w-leadertemplate-0 +w-workertemplate-0",
        ),
        (json!({"rules": [{"validate": {"pattern": template}}]}), ""),
    ] {
        assert_eq!(events(custom("Any", spec)), expected);
    }
    let set = custom("JobSet", json!({"replicatedJobs": [job("a", 1, 1), job("b", 1, 1)]}));
    let owned = with(pod("a"), "metadata", "ownerReferences", json!([{"kind": "JobSet", "name": "w"}]));
    assert_eq!(events(json!([set, owned])), "+a");
}

#[test]
fn a_custom_template_that_is_no_pod_is_skipped_with_the_reason() {
    let service = custom("Service", json!({"template": {"spec": {"containers": [{"image": "x"}]}}}));
    let notes: Vec<_> = script(service).unwrap().notes().collect();
    assert!(notes[0].contains("as it is: Service w: spec.template.spec.containers[0]"), "{notes:?}");
}

#[test]
fn a_pod_that_is_not_what_it_seems_gets_a_note() {
    let whole = json!({"name": "app", "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}});
    let less = with(whole.clone(), "resources", "requests", json!({"memory": "1Mi"}));
    let small = with(whole.clone(), "resources", "requests", json!({"cpu": "100m"}));
    for (spec, expected) in [
        (json!({"containers": [whole]}), None),
        (json!({"containers": [small]}), None),
        (
            json!({"containers": [less]}),
            Some("(Burstable, since container app requests less memory than its limit)"),
        ),
        (
            json!({"initContainers": [{"name": "tune"}], "containers": [whole]}),
            Some("whole CPUs are not pinned: Pod a (Burstable, since init container tune has no cpu limit)"),
        ),
        (json!({"containers": [whole], "resources": whole["resources"]}), Some("(it sets spec.resources)")),
        (
            json!({"containers": [{"name": "app", "limits": {"cpu": 2}}]}),
            Some("Pod a (spec.containers[0].limits)"),
        ),
        (
            json!({"containers": [{"name": "app", "Resources": {}}]}),
            Some("Pod a (spec.containers[0].Resources)"),
        ),
    ] {
        let pod = json!({"kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        let notes = script(pod).unwrap().notes().collect::<String>();
        assert!(expected.map_or(notes.is_empty(), |end| notes.ends_with(end)), "{notes}");
    }
}

#[test]
fn too_many_replicas_are_refused_before_they_are_made() {
    let error = script(workload("Deployment", "w", json!({"replicas": u32::MAX}))).err().unwrap();
    assert!(error.to_string().starts_with("Deployment w takes the number of pods above 10000; "));
}

#[test]
fn errors_name_the_object_the_field_and_the_remedy() {
    let listing = |containers| with(pod("a"), "spec", "containers", containers);
    let asking = |resources| listing(json!([{"name": "app", "resources": resources}]));
    let many: Vec<_> = (0..101).map(|index| json!({"name": format!("c{index}")})).collect();
    for (object, part) in [
        (
            json!({"kind": "List", "items": [asking(json!({"limits": {"memory": "1GB"}}))]}),
            "Pod a: items[0].spec.containers[0].resources.limits.memory: \"1GB\" is not a quantity; write 1G or 1Gi",
        ),
        (
            asking(json!({"requests": {"cpu": 2}, "limits": {"cpu": "500m"}})),
            "requests.cpu: 2 is above the limit of \"500m\"; ",
        ),
        (
            asking(json!({"limits": {"a.io/gpu": "500m"}})),
            "limits.a.io/gpu: \"500m\" is not a count of devices; ",
        ),
        (
            asking(json!({"requests": {"a.io/gpu": 1}, "limits": {"a.io/gpu": 2}})),
            "requests.a.io/gpu: 1 differs from the limit of 2; ",
        ),
        (asking(json!({"limit": {}})), "resources.limit: unknown key; "),
        (asking(json!({"limits": {"cpus": 1}})), "limits.cpus: unknown resource; "),
        (listing(json!([])), "Pod a: spec.containers: is missing or empty; "),
        (listing(many.into()), "more than 100 containers"),
        (
            with(pod("a"), "spec", "initContainers", json!([{"name": "app"}])),
            "spec.containers[0].name: another container is named \"app\"; ",
        ),
        (
            workload("Deployment", "w", json!({"replicas": -1})),
            "Deployment w: spec.replicas: is not a count; ",
        ),
        (pod(""), "metadata.name: is missing; "),
        (pod(&"a".repeat(254)), "metadata.name: is longer than 253 "),
        (json!({"spec": containers()}), "kind: is missing; "),
        (json!("hello"), "it is not a Kubernetes object; "),
    ] {
        let message = Object::all_in(&object).err().unwrap().to_string();
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_custom_workload_that_is_given_again_loses_the_pods_of_its_former_templates() {
    let role = json!({"template": {"spec": containers()}});
    let both = custom("PyTorchJob", json!({"roles": {"Master": role, "Worker": role}}));
    let one = custom("PyTorchJob", json!({"roles": {"Master": role}}));
    let made = "+w-master-0 +w-worker-0 -w-master-0 -w-worker-0";
    assert_eq!(events(json!([both, one])), format!("{made} +w-0"));
    assert_eq!(events(json!([both, custom("PyTorchJob", json!({}))])), made);
    assert_eq!(events(json!([custom("Workload", role.clone()), custom("ClusterTrainingRuntime", role)])), "");
}

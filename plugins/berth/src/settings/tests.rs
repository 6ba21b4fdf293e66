use std::fs;

use berth_managers::{CpuOption, CpuPolicy, MemoryKind, MemoryPolicy, Reservation, Scope, TopologyPolicy};
use berth_topology::{NodeId, Shape};

use super::*;

const KUBELET: &str = "kind: KubeletConfiguration\n";

/// What a file says, or the error as the user sees it after the file's name.
pub(super) fn load_all(text: &str) -> Result<Contents, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    super::parse(&Text::read(Some(file.path())).unwrap().bytes).map_err(|fault| fault.to_string())
}

fn load(text: &str) -> Result<Policy, String> {
    load_all(text).map(|contents| contents.policy)
}

fn policy(text: &str) -> Result<CpuPolicy, String> {
    load(text).map(|policy| policy.cpu)
}

/// A file with the Static memory policy that reserves `amount` on node 0.
fn reserving(amount: &str, rest: &str) -> Result<Policy, String> {
    load(&format!(
        "memoryManagerPolicy: Static\nreservedMemory: [{{numaNode: 0, limits: {{memory: {amount}}}}}]\n{rest}"
    ))
}

fn count(cpus: usize) -> Result<CpuPolicy, String> {
    Ok(CpuPolicy::Static { reserved: Reservation::Count(cpus), options: [].into() })
}

fn list(cpus: &str) -> Result<CpuPolicy, String> {
    Ok(CpuPolicy::Static { reserved: Reservation::List(cpus.parse().unwrap()), options: [].into() })
}

#[test]
fn a_file_that_sets_nothing_gives_static_with_one_reserved_cpu() {
    assert_eq!(Ok(Policy::default().cpu), count(1));
    for text in [
        "",
        "# nothing yet\n",
        "{}",
        "apiVersion: berth.dev/v1alpha1\nkind: BerthConfiguration",
        "cpuManagerPolicy:\nreservedSystemCPUs: ''\nkubeReserved: null\nsystemReserved: {cpu: ~, memory: 1Gi}",
    ] {
        assert_eq!(policy(text), count(1), "{text}");
    }
}

#[test]
fn reserved_amounts_are_summed_and_then_rounded_up() {
    assert_eq!(policy("kubeReserved: {cpu: 500m}\nsystemReserved: {cpu: 0.5}"), count(1));
    assert_eq!(policy("kubeReserved: {cpu: 2}\nsystemReserved: {cpu: '1m'}"), count(3));
}

#[test]
fn a_reserved_list_overrides_the_amounts() {
    assert_eq!(policy("reservedSystemCPUs: 0,4-5\nkubeReserved: {cpu: 8}"), list("0,4-5"));
}

#[test]
fn a_bare_number_is_that_cpu_not_a_count() {
    assert_eq!(policy("reservedSystemCPUs: 0"), list("0"));
    assert_eq!(policy(r#"{"reservedSystemCPUs": 3}"#), list("3"));
}

#[test]
fn a_kubelet_configuration_has_the_kubelets_defaults_and_any_other_keys() {
    let kubelet =
        "kind: KubeletConfiguration\nevictionHard: {memory.available: 5%}\nkubeReserved: {cpu: 2, gpu: x}\n";
    assert_eq!(policy(kubelet), Ok(CpuPolicy::None));
    assert_eq!(policy(&format!("{kubelet}cpuManagerPolicy: static")), count(2));
    assert_eq!(policy("apiVersion: kubelet.config.k8s.io/v1beta1\nmaxPods: 250"), Ok(CpuPolicy::None));
}

#[test]
fn a_kubelet_configuration_is_found_in_configz_and_kubeadm_files() {
    assert_eq!(
        policy(r#"{"kubeletconfig":{"cpuManagerPolicy":"static","reservedSystemCPUs":"1","port":1}}"#),
        list("1")
    );
    assert_eq!(policy("kind: ClusterConfiguration\n---\nkind: KubeletConfiguration"), Ok(CpuPolicy::None));
}

#[test]
fn wrapped_settings_give_what_bare_ones_do() {
    let fields = "{cpuManagerPolicy: static, reservedSystemCPUs: '0-1'}";
    let file = "{kind: KubeletConfiguration, cpuManagerPolicy: static, reservedSystemCPUs: '0-1'}";
    let flags =
        "[--v=2, --cpu-manager-policy static, '--reserved-cpus=0-1', '--kube-reserved=cpu=4,memory=1Gi']";
    for text in [
        format!("kind: KubeletConfig\nspec: {{kubeletConfig: {fields}}}"),
        format!("kind: List\nitems: [{{kind: KubeletConfig, spec: {{kubeletConfig: {fields}}}}}]"),
        format!(
            "kind: NodeConfig\nspec: {{cluster: {{}}}}\n---\nkind: NodeConfig\nspec: {{kubelet: {{config: {fields}}}}}"
        ),
        format!(
            "kind: NodeConfig\nspec: {{kubelet: {{config: {{cpuManagerPolicy: none}}, flags: {flags}}}}}"
        ),
        format!("kind: ConfigMap\ndata:\n  other: '{{'\n  kubelet: |\n    {file}"),
        format!("kind: ConfigMap\ndata:\n  config.yaml: |\n    {fields}"),
    ] {
        let contents = load_all(&text).unwrap();
        assert_eq!((Ok(contents.policy.cpu), contents.notes), (list("0-1"), vec![]), "{text}");
    }
    let pool = format!("kind: KubeletConfig\nspec: {{kubeletConfig: {fields}}}\n---\n");
    assert!(policy(&pool.repeat(2)).unwrap_err().starts_with("it has several documents; "));
}

#[test]
fn a_platforms_part_of_the_configuration_needs_no_reservation() {
    let contents =
        load_all("kind: KubeletConfig\nspec: {kubeletConfig: {cpuManagerPolicy: static}}").unwrap();
    assert_eq!(Ok(contents.policy.cpu), count(1));
    assert!(contents.notes[0].starts_with("they reserve no CPU"));
}

#[test]
fn drop_ins_are_merged_in_order_wherever_they_are_given() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let parts = [
        ("config.yaml", "kubeReserved: {cpu: 1}\nsystemReserved: {cpu: 1}"),
        ("config.yaml.d/10-a.conf", "cpuManagerPolicy: static\nkubeReserved: {cpu: 2}"),
        ("config.yaml.d/20/b.conf", "kubeReserved: {cpu: 3}\nsystemReserved: {memory: 1Gi}"),
    ];
    fs::create_dir_all(at("config.yaml.d/20")).unwrap();
    parts.iter().for_each(|(name, text)| fs::write(at(name), format!("{KUBELET}{text}")).unwrap());
    fs::write(at("config.yaml.d/30.conf.bak"), "{").unwrap();
    let cpu = |text: anyhow::Result<Text>| Ok(text.unwrap().contents().unwrap().policy.cpu);
    assert_eq!(cpu(Text::read(Some(&at("config.yaml")))), count(4));
    assert_eq!(cpu(Text::read(Some(&at("config.yaml.d")))), count(3));
    assert_eq!(policy(&parts.map(|(_, text)| format!("{KUBELET}{text}")).join("\n---\n")), count(4));
    assert_eq!(
        cpu(Text::with_drop_ins(&at("config.yaml"), Some(&at("config.yaml.d/20")))),
        Ok(CpuPolicy::None)
    );

    fs::write(at("config.yaml.d/40.conf"), "cpuManagerPolicy: none").unwrap();
    let message = format!("{:#}", Text::read(Some(&at("config.yaml"))).unwrap_err());
    assert!(message.contains("40.conf: kind: is missing"), "{message}");
}

#[test]
fn slips_and_settings_that_pin_nothing_get_a_note() {
    let pinning = format!("{KUBELET}cpuManagerPolicy: static\nkubeReserved: {{cpu: 1}}\n");
    let real = "systemReservedCgroup: a\nkubeReservedCgroup: a\nqosReserved: {}\nevictionSoft: {}\n\
                cpuManagerReconcilePeriod: 5s\nmemoryReservationPolicy: None\nclasses: [{name: a, cpuManagerPolicy: none}]";
    for (text, expected) in [
        (format!("{pinning}{real}"), ""),
        (
            format!("{pinning}reservedCpus: 0-3"),
            "reservedCpus: unknown key, which is ignored; did you mean reservedSystemCPUs?",
        ),
        (format!("{pinning}topology-manager-policy: restricted"), "did you mean topologyManagerPolicy?"),
        (format!("{pinning}memoryMangerPolicy: Static"), "did you mean memoryManagerPolicy?"),
        (
            format!("{pinning}systemReserved: {{cpus: 2}}"),
            "systemReserved.cpus: unknown key, which is ignored; did you mean cpu?",
        ),
        (
            format!("{pinning}spec: {{a: {{reservedMemory: []}}}}"),
            "spec: reservedMemory is ignored below this key; move it to the top",
        ),
        (KUBELET.into(), "or the output of its /configz"),
        ("cpuManagerPolicy: none".into(), "they pin nothing, since cpuManagerPolicy is none"),
    ] {
        let notes = load_all(&text).unwrap().notes.join("\n");
        assert!(
            notes.ends_with(expected) && notes.lines().count() == usize::from(!expected.is_empty()),
            "{notes}"
        );
    }
}

#[test]
fn static_without_a_reservation_is_refused() {
    for text in ["kind: KubeletConfiguration\ncpuManagerPolicy: static", "kubeReserved: {cpu: 0}"] {
        assert!(policy(text).unwrap_err().starts_with("cpuManagerPolicy: static needs a reserved CPU; set "));
    }
}

#[test]
fn options_take_the_kubelets_booleans_and_yamls() {
    for (values, expected) in [
        (["true", "'true'", "True", "'t'", "1"], vec![CpuOption::FullCores]),
        (["false", "'FALSE'", "F", "'0'", "~"], vec![]),
    ] {
        for value in values {
            let found = policy(&format!("cpuManagerPolicyOptions: {{full-pcpus-only: {value}}}"));
            let options = expected.iter().copied().collect();
            assert_eq!(found, Ok(CpuPolicy::Static { reserved: Reservation::Count(1), options }), "{value}");
        }
    }
}

#[test]
fn an_unknown_option_is_refused_in_a_kubelets_file_too() {
    for section in ["cpuManagerPolicyOptions", "topologyManagerPolicyOptions"] {
        let message = load(&format!("{KUBELET}{section}: {{fast: true}}")).unwrap_err();
        assert!(message.starts_with(&format!("{section}.fast: unknown key; ")), "{message}");
    }
}

#[test]
fn topology_fields_need_no_feature_gate() {
    let policy = load(
        "topologyManagerPolicy: restricted\ntopologyManagerScope: pod\nfeatureGates: {Anything: false}\n\
         topologyManagerPolicyOptions: {prefer-closest-numa-nodes: 'true', max-allowable-numa-nodes: 16}",
    );
    let (topology, scope) = (TopologyPolicy::Restricted, Scope::Pod);
    assert_eq!(policy, Ok(Policy { topology, scope, prefer_closest: true, ..Policy::default() }));
}

#[test]
fn reserved_memory_must_equal_the_reservations_and_the_eviction_threshold() {
    for (due, eviction) in [
        ("1636Mi", ""),
        ("1636Mi", "evictionHard: null"),
        ("2Gi", "evictionHard: {memory.available: 512Mi}"),
        ("1536Mi", "evictionHard: {memory.available: 0%}"),
        ("1536Mi", "evictionHard: {}"),
        ("1536Mi", "evictionHard: {nodefs.available: 10%}"),
        ("1636Mi", "evictionHard: {nodefs.available: 10%}\nmergeDefaultEvictionSettings: true"),
    ] {
        for kind in ["", KUBELET] {
            let rest =
                format!("{kind}kubeReserved: {{memory: 1Gi}}\nsystemReserved: {{memory: 512Mi}}\n{eviction}");
            assert!(reserving(due, &rest).is_ok(), "{rest}");
            assert!(reserving("3Gi", &rest).unwrap_err().contains(&format!("come to {due} with")), "{rest}");
        }
    }
}

#[test]
fn with_a_percentage_threshold_reserved_memory_need_only_cover_the_reservations() {
    let rest = format!("{KUBELET}kubeReserved: {{memory: 1Gi}}\nevictionHard: {{memory.available: 2.5%}}");
    assert!(reserving("3Gi", &rest).is_ok());
    assert!(reserving("512Mi", &rest).unwrap_err().contains("come to 1Gi plus a percentage"));
}

#[test]
fn only_a_kubelets_file_must_reserve_memory_and_account_for_it() {
    let entries = "reservedMemory: [{limits: {memory: 100Mi}}, {numaNode: 1, limits: {hugepages-2Mi: 4Mi}}]";
    let amounts = [
        ((NodeId(0), MemoryKind::Ordinary), 100 << 20),
        ((NodeId(1), MemoryKind::Hugepages(2 << 20)), 4 << 20),
    ];
    for (rest, reserved, complaint) in [
        ("evictionHard: {}", [].into(), "Static needs some memory reserved"),
        (entries, amounts.into(), "reserve 4Mi of hugepages-2Mi"),
    ] {
        let text = format!("memoryManagerPolicy: Static\n{rest}");
        assert_eq!(load(&text).unwrap().memory, MemoryPolicy::Static { reserved });
        assert!(load(&format!("{KUBELET}{text}")).unwrap_err().contains(complaint));
    }
}

#[test]
fn settings_that_do_not_suit_the_machine_are_refused_with_the_files_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "reservedSystemCPUs: 999").unwrap();
    let error = apply(Some(file.path()), Machine::uniform(Shape::default()).unwrap()).unwrap_err();
    let start = format!(
        "cannot apply the settings in {} to this machine: reservedSystemCPUs ",
        file.path().display()
    );
    assert!(format!("{error:#}").starts_with(&start), "{error:#}");
}

#[test]
fn errors_name_the_field_and_the_remedy() {
    for (text, start) in [
        ("reservedCpus: 0", "reservedCpus: unknown key; did you mean reservedSystemCPUs?"),
        ("kubeReserved: {cpus: 1}", "kubeReserved.cpus: unknown key; did you mean cpu?"),
        ("maxPods: 3", "maxPods: unknown key; the keys here are kind, apiVersion, cpuManagerPolicy, "),
        ("cpuManagerPolicy: Static", "cpuManagerPolicy: \"Static\" is not known; write none or static"),
        (
            "systemReserved: {memory: 1GB}",
            "systemReserved.memory: \"1GB\" is not a quantity; write 1G or 1Gi",
        ),
        (
            "cpuManagerPolicyOptions: {full-pcpus-only: yes}",
            "cpuManagerPolicyOptions.full-pcpus-only: \"yes\" is not ",
        ),
        (
            "{cpuManagerPolicy: none, cpuManagerPolicyOptions: {align-by-socket: f}}",
            "cpuManagerPolicyOptions: the policy none takes no options; ",
        ),
        ("memoryManagerPolicy: static", "memoryManagerPolicy: \"static\" is not known; write None or Static"),
        ("reservedMemory: {numaNode: 0}", "reservedMemory: is not a list; "),
        ("reservedMemory: [{numaNode: -1}]", "reservedMemory[0].numaNode: \"-1\" is not a node's number; "),
        ("reservedMemory: [{limits: {cpu: 1}}]", "reservedMemory[0].limits.cpu: unknown key; "),
        ("reservedMemory: [{limits: {memory: 0}}]", "reservedMemory[0].limits.memory: is zero; "),
        (
            "reservedMemory: [{limits: {memory: 1}}, {limits: {memory: 2}}]",
            "reservedMemory[1].limits.memory: is given twice for NUMA node 0; ",
        ),
        (
            "evictionHard: {memory.available: 120%}",
            "evictionHard.memory.available: \"120%\" is not a percentage",
        ),
        (
            "topologyManagerPolicyOptions: {max-allowable-numa-nodes: 4}",
            "topologyManagerPolicyOptions.max-allowable-numa-nodes: \"4\" is not allowed; ",
        ),
        ("kubeReserved: cpu=1", "kubeReserved: is not a set of fields; write "),
        ("reservedSystemCPUs: [0, 1]", "reservedSystemCPUs: is a list; write "),
        ("reservedSystemCPUs: 3-1", "reservedSystemCPUs: \"3-1\" is not a number "),
        (
            "kind: ConfigMap",
            "kind: \"ConfigMap\" is not known; write BerthConfiguration or KubeletConfiguration",
        ),
        ("apiVersion: berth.dev/v2", "apiVersion: \"berth.dev/v2\" is not known; write berth.dev/v1alpha1"),
        ("cpuManagerPolicy=static", "it is not a set of fields; write "),
        ("kind: BerthConfiguration\n---\nkind: KubeletConfiguration", "it has several documents; "),
    ] {
        let message = policy(text).unwrap_err();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn the_documented_examples_are_valid() {
    let examples = include_str!("../../../../docs/settings.md").split("```yaml").skip(1);
    let policies = examples.map(|rest| load(rest.split_once("```").unwrap().0).unwrap());
    let topologies: Vec<_> = policies.map(|policy| policy.topology).collect();
    assert_eq!(topologies, [TopologyPolicy::SingleNode, TopologyPolicy::None]);
}

#[test]
fn a_bare_document_is_used_alone_and_only_a_kubelets_file_has_drop_ins() {
    let bare = format!("{KUBELET}cpuManagerPolicy: static\nreservedSystemCPUs: 0-1\n---\n");
    for other in [
        "kind: ConfigMap\ndata: {config.yaml: 'logLevel: debug'}",
        "kind: NodeConfig\nspec: {kubelet: {config: {cpuManagerPolicy: none}}}",
        "apiVersion: kubelet.config.k8s.io/v1beta1\ncpuManagerPolicy: none",
    ] {
        let contents = load_all(&format!("{bare}{other}")).unwrap();
        assert_eq!(Ok(contents.policy.cpu), list("0-1"));
        assert!(contents.notes[0].starts_with("document 2 is left out"));
    }
    let folder = tempfile::tempdir().unwrap();
    let (file, drop_ins) = (folder.path().join("b.yaml"), folder.path().join("b.yaml.d"));
    fs::create_dir(&drop_ins).unwrap();
    fs::write(&file, "reservedSystemCPUs: 0-1").unwrap();
    fs::write(drop_ins.join("a.conf"), format!("{KUBELET}cpuManagerPolicy: none")).unwrap();
    assert_eq!(Ok(Text::read(Some(&file)).unwrap().contents().unwrap().policy.cpu), list("0-1"));
    assert!(
        format!("{:#}", Text::with_drop_ins(&file, Some(&drop_ins)).unwrap_err()).contains("takes drop-ins")
    );
}

#[test]
fn flags_add_up_and_beat_every_config_and_a_platform_reserves_the_memory() {
    let text = "kind: NodeConfig\nspec: {kubelet: {flags: [--cpu-manager-policy=static, --kube-reserved=cpu=4, \
                --kube-reserved=pid=9]}}\n---\nkind: NodeConfig\nspec: {kubelet: {config: {cpuManagerPolicy: none, \
                memoryManagerPolicy: Static, reservedMemory: [{numaNode: 0, limits: {memory: 1124Mi}}]}}}";
    let contents = load_all(text).unwrap();
    assert_eq!(Ok(contents.policy.cpu), count(4));
    assert!(contents.notes.concat().starts_with("their reservedMemory is taken"));
}

#[test]
fn a_config_maps_drop_in_needs_no_kind_and_its_prose_is_not_parsed() {
    let text = "kind: ConfigMap\ndata:\n  README: 'a: b: KubeletConfiguration'\n  \
                kubelet: '{kind: KubeletConfiguration, cpuManagerPolicy: static, reservedSystemCPUs: 0-3}'\n  \
                10.conf: '{apiVersion: kubelet.config.k8s.io/v1beta1, reservedSystemCPUs: 0-1}'";
    assert_eq!(policy(text), list("0-1"));
}

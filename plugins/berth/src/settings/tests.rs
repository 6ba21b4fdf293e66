use std::fs;

use berth_managers::{CpuPolicy, Reservation};

use super::*;

/// The CPU policy that a file gives, or the error as the user sees it after the file's name.
fn policy(text: &str) -> Result<CpuPolicy, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    load(file.path()).map(|settings| settings.policy.cpu).map_err(|error| {
        let message = format!("{:#}", anyhow::Error::new(error));
        message
            .strip_prefix(&format!("cannot use the settings in {}: ", file.path().display()))
            .unwrap()
            .into()
    })
}

fn count(cpus: usize) -> Result<CpuPolicy, String> {
    Ok(CpuPolicy::Static { reserved: Reservation::Count(cpus), options: [].into() })
}

fn list(cpus: &str) -> Result<CpuPolicy, String> {
    Ok(CpuPolicy::Static { reserved: Reservation::List(cpus.parse().unwrap()), options: [].into() })
}

#[test]
fn a_file_that_sets_nothing_gives_static_with_one_reserved_cpu() {
    assert_eq!(Ok(Settings::default().policy.cpu), count(1));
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
fn static_without_a_reservation_is_refused() {
    for text in ["kind: KubeletConfiguration\ncpuManagerPolicy: static", "kubeReserved: {cpu: 0}"] {
        assert!(policy(text).unwrap_err().starts_with("cpuManagerPolicy: static needs a reserved CPU; set "));
    }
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
    let policies: Vec<_> = examples.map(|rest| policy(rest.split_once("```").unwrap().0)).collect();
    assert_eq!(policies, [list("0,32"), count(2)]);
}

//! Other software that sets containers' cpusets, known by the names of its images and files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use berth_cluster::Resident;

use super::{Answer, Finding};

/// A part of an image's or a plugin's name, and whose it is.
const RIVALS: [(&str, &str); 9] = [
    ("nri-resource-policy", "an NRI resource policy"),
    ("koordlet", "Koordinator"),
    ("dra-driver-cpu", "the DRA driver for CPUs"),
    ("dra-driver-memory", "the DRA driver for memory"),
    ("katalyst-agent", "Katalyst"),
    ("cri-resmgr", "CRI Resource Manager"),
    ("cri-resource-manager", "CRI Resource Manager"),
    ("crane-agent", "Crane"),
    ("cpusetter", "CPU Pooler"),
];

/// Only in a plugin's name do these tell. OpenShift has a topology-aware-lifecycle-manager, which sets no cpuset.
const PLUGINS: [(&str, &str); 2] =
    [("topology-aware", "the topology-aware NRI policy"), ("balloons", "the balloons NRI policy")];

const REMOVE: &str =
    "Take it off this node, or keep berth off the node. Each would undo the other's cpusets.";

pub(super) fn check(pods: &Answer<Vec<Resident>>, plugin_dir: Option<&Path>) -> Finding {
    let plugins = match plugin_dir {
        Some(dir) => file_names(dir).map_err(|error| format!("cannot list {}: {error}", dir.display())),
        None => Err("this pod cannot see /opt/nri/plugins".into()),
    };
    let in_pods = pods.iter().flatten().filter_map(|pod| {
        let rival = pod.images.iter().find_map(|image| rival_image(image_name(image)))?;
        Some(format!("{rival} runs in pod {}", pod.name))
    });
    let in_files = plugins.iter().flatten().filter_map(|file| {
        Some(format!("{} is installed as {file}", rival(&PLUGINS, file).or(rival(&RIVALS, file))?))
    });
    let found: Vec<_> = in_pods.chain(in_files).collect();
    if !found.is_empty() {
        return Finding::fail(found.join("; "), REMOVE);
    }
    match (pods, plugins) {
        (Ok(_), Ok(_)) => Finding::ok("no known rival among the node's pods or installed NRI plugins"),
        (Ok(_), Err(why)) => Finding::skip(format!("no known rival among the node's pods, but {why}")),
        (Err(why), Ok(_)) => Finding::skip(format!("no known rival among installed NRI plugins, but {why}")),
        (Err(pods), Err(plugins)) => Finding::skip(format!("{pods}; {plugins}")),
    }
}

fn rival_image(name: &str) -> Option<&'static str> {
    rival(&PLUGINS, name).filter(|_| name.contains("nri")).or(rival(&RIVALS, name))
}

fn rival(known: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    known.iter().find_map(|&(part, rival)| name.contains(part).then_some(rival))
}

/// Without the registry, the folders, the tag and the digest.
fn image_name(image: &str) -> &str {
    let last = image.rsplit_once('/').map_or(image, |(_, last)| last);
    last.split_once([':', '@']).map_or(last, |(name, _)| name)
}

fn file_names(dir: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_a_rival_only_if_it_sets_cpusets() {
        assert_eq!(rival_image("nri-resource-policy-balloons"), Some("the balloons NRI policy"));
        assert_eq!(rival_image("dra-driver-memory"), Some("the DRA driver for memory"));
        assert_eq!(rival_image("topology-aware-lifecycle-manager-rhel9-operator"), None);
    }
}

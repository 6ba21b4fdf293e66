//! The policies in force, and the classes on offer.

use berth_managers::Placement;

use super::Page;
use crate::api::Policies;
use crate::escape;

pub(crate) fn policies(policies: &Policies) -> String {
    let with = |name: &str, options: &[String]| {
        if options.is_empty() { name.to_owned() } else { format!("{name} ({})", options.join(", ")) }
    };
    let scope = policies.pod_scope.then(|| "pod scope".to_owned());
    let options: Vec<_> = scope.into_iter().chain(policies.topology_options.clone()).collect();
    let (cpu, topology) = (with(&policies.cpu, &policies.cpu_options), with(&policies.topology, &options));
    let mut page = Page::default();
    let placement = (policies.placement != Placement::Kubelet)
        .then(|| format!(", placement {}", policies.placement.name()));
    let placement = placement.unwrap_or_default();
    page.prose(
        "Policies:",
        &format!("CPU {cpu}, memory {}, topology {topology}{placement}", policies.memory),
    );
    if !policies.classes.is_empty() {
        page.prose("Classes:", &escape::text(&policies.classes.join(", ")));
    }
    page.finish()
}

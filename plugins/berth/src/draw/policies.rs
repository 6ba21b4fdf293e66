//! The policies in force, on one line.

use super::Page;
use crate::api::Policies;

pub(crate) fn policies(policies: &Policies) -> String {
    let with = |name: &str, options: &[String]| {
        if options.is_empty() { name.to_owned() } else { format!("{name} ({})", options.join(", ")) }
    };
    let scope = policies.pod_scope.then(|| "pod scope".to_owned());
    let options: Vec<_> = scope.into_iter().chain(policies.topology_options.clone()).collect();
    let (cpu, topology) = (with(&policies.cpu, &policies.cpu_options), with(&policies.topology, &options));
    let mut page = Page::default();
    page.prose("Policies:", &format!("CPU {cpu}, memory {}, topology {topology}", policies.memory));
    page.finish()
}

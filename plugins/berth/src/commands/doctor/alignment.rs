//! Whether the kubelet will pick devices on NUMA nodes where berth has CPUs for them.

use std::collections::BTreeSet;
use std::path::Path;

use berth_device::PodResources;
use berth_managers::{Devices, Policy, ResourceName, Token, TopologyPolicy};
use berth_topology::NodeSet;
use itertools::Itertools;

use super::{Args, Finding, Host, TIMEOUT, bounded};
use crate::api::Policies;
use crate::api::status::Report;
use crate::settings::{self, Text};

const STEER: &str = "Turn on the chart's `steering`, and give the kubelet berth's topologyManagerPolicy and scope. See \
                     docs/devices.md.";
const MATCH: &str = "Give the kubelet berth's topologyManagerPolicy and scope.";
const TURN_OFF: &str = "Set `topologyManagerPolicy: none` in the kubelet, or turn on the chart's `steering`. See \
                        docs/devices.md.";

/// All that the verdict rests on.
struct SetUp {
    own: Policies,
    /// The kubelet's, or why it is not known.
    kubelets: Result<Policy, String>,
    /// The resources that have devices on several NUMA nodes: those that berth serves, and the others.
    served: Vec<ResourceName>,
    foreign: Vec<ResourceName>,
    steers: bool,
}

pub(super) async fn check(args: &Args, host: &Host, status: Option<&Report>) -> Finding {
    let devices = match PodResources::new(host.kubelet_socket.clone()).allocatable_devices(TIMEOUT).await {
        Ok(devices) => devices,
        Err(error) => return Finding::skip(format!("the node's devices are unknown: {error}")),
    };
    let kubelet_config = args.kubelet_config.clone().unwrap_or_else(|| host.kubelet_dir.join("config.yaml"));
    let (config, steers) = (args.config.clone(), status.is_some_and(|status| status.steering));
    bounded(move || {
        match SetUp::read(settings::locate(config.as_deref()), &kubelet_config, devices, steers) {
            Ok(set_up) => set_up.judge(),
            Err(_) => Finding::skip("berth's settings cannot be read"),
        }
    })
    .await
}

impl SetUp {
    fn read(
        config: Option<&Path>,
        kubelet_config: &Path,
        mut devices: Devices,
        steers: bool,
    ) -> anyhow::Result<Self> {
        let (policy, resources) = Text::read(config)?.policy_and_resources()?;
        let steers = devices.remove(&ResourceName::from(Token::RESOURCE)).is_some() || steers;
        devices.retain(|_, devices| {
            let places: BTreeSet<&NodeSet> = devices.iter().map(|device| &device.nodes).collect();
            places.into_iter().filter(|nodes| !nodes.is_empty()).count() > 1
        });
        let (served, foreign) =
            devices.into_keys().partition(|name| resources.iter().any(|own| own.name == *name));
        let kubelets = Text::read(Some(kubelet_config)).and_then(|text| text.policy_and_resources());
        let kubelets = kubelets.map(|(policy, _)| policy).map_err(|_| {
            format!(
                "{} does not tell the kubelet's topology policy (name its file with --kubelet-config)",
                kubelet_config.display()
            )
        });
        Ok(Self { own: Policies::new(&policy), kubelets, served, foreign, steers })
    }

    fn judge(&self) -> Finding {
        let Self { own, kubelets, served, foreign, steers } = self;
        let all = served.iter().chain(foreign).join(", ");
        if all.is_empty() {
            return Finding::ok("no plugin has devices on several NUMA nodes");
        }
        if own.topology == TopologyPolicy::None.name() {
            return Finding::skip(format!(
                "CPUs and memory do not follow {all}, as berth's topologyManagerPolicy is none"
            ));
        }
        let fate = if own.topology == TopologyPolicy::BestEffort.name() { "misaligned" } else { "stranded" };
        let blind = |resources: &str| {
            format!("picks {resources} without knowing where CPUs are free, so pods can be {fate}")
        };
        let kubelets = kubelets.as_ref().map(Policies::new);
        let is_off = kubelets.as_ref().is_ok_and(|kubelets| kubelets.topology == TopologyPolicy::None.name());
        match kubelets {
            _ if !steers && !foreign.is_empty() => {
                Finding::warn(format!("the kubelet {}", blind(&foreign.iter().join(", "))), STEER)
            }
            Ok(_) if is_off && foreign.is_empty() => {
                Finding::ok(format!("berth advises the kubelet on {all}"))
            }
            Ok(_) if is_off => Finding::warn(
                format!(
                    "steering has no effect while the kubelet's topology policy is none; it {}",
                    blind(&foreign.iter().join(", "))
                ),
                MATCH,
            ),
            Ok(kubelets) if !steers => Finding::warn(
                format!("the kubelet's topology policy is {}, and {}", kubelets.topology, blind(&all)),
                TURN_OFF,
            ),
            Ok(kubelets) if policy(&kubelets) != policy(own) => {
                let both =
                    format!("berth aligns by {} and the kubelet by {}", policy(own), policy(&kubelets));
                Finding::warn(format!("{both}, so pods can be {fate}, or fail where berth has room"), MATCH)
            }
            Ok(_) => Finding::ok(format!("{all} are steered, for pods that ask for {}", Token::RESOURCE)),
            Err(why) if *steers => Finding::skip(format!("{why}; steering needs one other than none")),
            Err(why) => Finding::warn(format!("{why}; unless that is none, it {}", blind(&all)), TURN_OFF),
        }
    }
}

fn policy(policies: &Policies) -> String {
    format!("{} for each {}", policies.topology, if policies.pod_scope { "pod" } else { "container" })
}

//! The kubelet's own node tests for its CPU, memory and topology managers, run against berth.
//! `docs/upstream-tests.md` maps them to these cases.
//!
//! NUMA node 0 has the cores 0-1, 2-3 and 4-5, and node 1 has 6-7, 8-9 and 10-11. CPU 0 is always
//! reserved. Each expected set follows from the kubelet's rules. Most come down to its packed picker,
//! which takes whole nodes, then whole cores, then single threads, each from where the least is free.
//!
//! The scheduler counts a refused pod too, so the pods of a case never add up to more than 11 CPUs.

mod memory;
mod options;
mod placement;
mod policies;

use anyhow::Result;

use super::{Settings, Suite, case};
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "topology",
    hardware: Hardware { cores_per_socket: 3, hugepages_per_socket: HUGEPAGES, ..Hardware::TWO_SOCKETS },
    feature_gates: &[],
    cases: &[
        case!(PLAIN, placement::shared_containers_have_every_cpu_and_keep_their_quotas),
        case!(PLAIN, placement::pods_get_whole_cores_before_single_threads),
        case!(PLAIN, placement::mixed_pod_keeps_only_its_shared_containers_quota),
        case!(PLAIN, placement::containers_get_whole_cores_before_single_threads),
        case!(PLAIN, placement::sidecar_takes_over_the_init_containers_cpu),
        case!(FULL_CORES, options::full_cores_gives_a_core_and_refuses_a_thread),
        case!(FULL_CORES_STRICT, options::strict_reservation_with_full_cores_keeps_both_rules),
        case!(FULL_CORES_BY_CACHE, options::cache_alignment_with_full_cores_gives_a_core),
        case!(STRICT_BY_CACHE, options::strict_reservation_by_count_keeps_its_cpu_from_every_pod),
        case!(FULL_CORES_DISTRIBUTED, options::distribution_gives_each_node_as_many_cores),
        case!(UNALIGNED, memory::guaranteed_memory_fills_the_nodes_and_then_is_refused),
        case!(UNALIGNED, memory::hugepages_come_from_the_granted_node_even_if_it_is_remote),
        case!(BEST_EFFORT, policies::best_effort_aligns_what_it_can_and_admits_the_rest),
        case!(RESTRICTED, policies::restricted_refuses_a_container_that_would_straddle_nodes),
        case!(SINGLE_NODE, policies::single_node_refuses_a_container_that_would_straddle_nodes),
        case!(SINGLE_NODE, memory::cpus_follow_hugepages_to_their_node),
        case!(BEST_EFFORT_POD, policies::best_effort_keeps_a_pod_on_one_node),
        case!(RESTRICTED_POD, policies::restricted_gives_two_nodes_to_a_pod_that_needs_both),
        case!(SINGLE_NODE_POD, policies::single_node_gives_two_large_pods_a_node_each),
        case!(SINGLE_NODE_POD, policies::single_node_refuses_a_pod_that_adds_up_to_more),
    ],
};

const ALL: &str = "0-11";
const UNRESERVED: &str = "1-11";
const BOTH_NODES: &str = "0-1";

/// The 2 MiB pages of each node.
const HUGEPAGES: u32 = 32;

const BY_COUNT: &str = "kubeReserved: {cpu: 200m}";
const BY_LIST: &str = "reservedSystemCPUs: '0'";
const POD_SCOPE: &str = "topologyManagerScope: pod";

/// Leaves each node 600 to 700 MiB for pods, depending on what the guest's kernel keeps.
const STATIC_MEMORY: &str = "memoryManagerPolicy: Static
reservedMemory:
  - {numaNode: 0, limits: {memory: 256Mi}}
  - {numaNode: 1, limits: {memory: 256Mi}}
systemReserved: {memory: 412Mi}
evictionHard: {memory.available: 100Mi}";

/// A node's memory holds this once, but not twice.
const OVER_HALF_A_NODE: &str = "400Mi";

const PLAIN: Settings =
    settings(&[BY_COUNT, "cpuManagerPolicyOptions: {prefer-align-cpus-by-uncorecache: 'false'}"]);

const FULL_CORES: Settings = settings(&[
    BY_LIST,
    "cpuManagerPolicyOptions:
      full-pcpus-only: 'true'
      distribute-cpus-across-numa: 'false'
      prefer-align-cpus-by-uncorecache: 'false'",
]);
const FULL_CORES_STRICT: Settings =
    strict(&[BY_LIST, "cpuManagerPolicyOptions: {full-pcpus-only: 'true', strict-cpu-reservation: 'true'}"]);
const FULL_CORES_BY_CACHE: Settings = settings(&[
    BY_LIST,
    "cpuManagerPolicyOptions: {full-pcpus-only: 'true', prefer-align-cpus-by-uncorecache: 'true'}",
]);
const STRICT_BY_CACHE: Settings = strict(&[
    BY_COUNT,
    "cpuManagerPolicyOptions: {strict-cpu-reservation: 'true', prefer-align-cpus-by-uncorecache: 'true'}",
]);
const FULL_CORES_DISTRIBUTED: Settings = settings(&[
    BY_LIST,
    "cpuManagerPolicyOptions: {full-pcpus-only: 'true', distribute-cpus-across-numa: 'true'}",
]);

const UNALIGNED: Settings = settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: none"]);
const BEST_EFFORT: Settings = settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: best-effort"]);
const RESTRICTED: Settings = settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: restricted"]);
const SINGLE_NODE: Settings = settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: single-numa-node"]);

const BEST_EFFORT_POD: Settings =
    settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: best-effort", POD_SCOPE]);
const RESTRICTED_POD: Settings =
    settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: restricted", POD_SCOPE]);
const SINGLE_NODE_POD: Settings =
    settings(&[BY_LIST, STATIC_MEMORY, "topologyManagerPolicy: single-numa-node", POD_SCOPE]);

const fn settings(berth: &'static [&'static str]) -> Settings {
    Settings { berth, kubelet: "", idle_pool: ALL }
}

/// Settings that keep the reserved CPU out of the pool.
const fn strict(berth: &'static [&'static str]) -> Settings {
    Settings { idle_pool: UNRESERVED, ..settings(berth) }
}

/// Starts a Burstable pod, which must find itself on this pool with its memory unbound.
fn bystander<'a>(node: &'a Node, pool: &str) -> Result<Container<'a>> {
    // A low limit would throttle the start.
    let pod = Pod::burstable("bystander", "900m").requesting_each("100m");
    Workload::create(node, &pod)?.started("main")?.memory_on(BOTH_NODES)?.sharing(pool, 90_000)
}

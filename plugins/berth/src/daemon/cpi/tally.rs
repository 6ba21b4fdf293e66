//! The metrics of detection and response.

use berth_cpi::Target;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// A victim and its suspect, as labels.
pub(super) type Pair = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub(super) struct Tally {
    findings: Family<Pair, Counter>,
    responses: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Tally {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let tally = Self::default();
        let help = "Times that a suspect's CPU use explained a container's high CPI";
        registry.register("berth_noisy_neighbor_findings", help, tally.findings.clone());
        registry.register(
            "berth_noisy_neighbor_responses",
            "What was done about suspects",
            tally.responses.clone(),
        );
        tally
    }

    /// Counts a finding, and returns the labels by which to [`forget`](Self::forget) it.
    pub(super) fn finding(&self, victim: &Target, suspect: &Target) -> Pair {
        let names =
            ["namespace", "pod", "container", "suspect_namespace", "suspect_pod", "suspect_container"];
        let values = [victim, suspect]
            .into_iter()
            .flat_map(|target| [&*target.pod.namespace, &target.pod.name, target.name.as_str()]);
        let pair: Pair =
            names.into_iter().zip(values.map(|value| value.replace(['"', '\\', '\n'], "_"))).collect();
        self.findings.get_or_create(&pair).inc();
        pair
    }

    pub(super) fn forget(&self, pair: &Pair) {
        self.findings.remove(pair);
    }

    pub(super) fn response(&self, action: &'static str, result: &'static str) {
        self.responses.get_or_create(&[("action", action), ("result", result)]).inc();
    }
}

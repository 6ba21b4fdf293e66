//! The suites. Each is a list of cases for one kind of guest.

mod alignment;
mod classes;
mod cpi;
mod cpu;
mod devices;
mod faults;
mod isolation;
mod migration;
mod operations;
mod scheduling;
mod start_cost;
mod strict;
mod topology;
mod upgrade;

use anyhow::{Context, Result, ensure};

use crate::cgroups::Cgroups;
use crate::cluster::Hardware;
use crate::node::Node;

const SUITES: &[Suite] = &[
    cpu::SUITE,
    topology::SUITE,
    classes::SUITE,
    isolation::SUITE,
    devices::SUITE,
    alignment::SUITE,
    scheduling::SUITE,
    cpi::SUITE,
    faults::SUITE,
    migration::SUITE,
    operations::SUITE,
    upgrade::SUITE,
    strict::SUITE,
    start_cost::SUITE,
];

pub(crate) struct Suite {
    pub(crate) name: &'static str,
    pub(crate) hardware: Hardware,
    /// Those to turn on in the control plane.
    pub(crate) feature_gates: &'static [&'static str],
    /// A change of settings restarts berth, so cases that share theirs belong together.
    cases: &'static [Case],
}

/// A case starts with berth ready and no other pod on the node. It need not delete its pods.
pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// With none, the case finds the node as it was left, and installs berth itself.
    pub(crate) settings: Option<Settings>,
    pub(crate) run: fn(&Node) -> Result<()>,
    /// It starts with the pods of the case before it instead, if that passed on the same settings.
    pub(crate) inherits_pods: bool,
    /// On a node with other cgroups it is named as not run.
    pub(crate) needs: Option<Cgroups>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Settings {
    /// Pieces of YAML that make up berth's settings file.
    pub(crate) berth: &'static [&'static str],
    /// YAML fields that override the guest's kubelet configuration.
    pub(crate) kubelet: &'static str,
    /// The shared pool under these settings while nothing is pinned.
    pub(crate) idle_pool: &'static str,
}

/// A case named after its function's path.
macro_rules! case {
    ($run:path) => {
        $crate::suites::Case {
            name: stringify!($run),
            settings: None,
            run: $run,
            inherits_pods: false,
            needs: None,
        }
    };
    ($settings:expr, $run:path) => {
        $crate::suites::Case { settings: Some($settings), ..case!($run) }
    };
}
use case;

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    SUITES.iter().map(|suite| suite.name).chain(["cluster"])
}

pub(crate) fn find(name: &str) -> Result<&'static Suite> {
    SUITES.iter().find(|suite| suite.name == name).with_context(|| {
        format!("there is no suite {name:?}; choose from: {}", Vec::from_iter(names()).join(", "))
    })
}

impl Suite {
    /// The cases whose names contain one of `filters`, or all of them if there is none.
    pub(crate) fn select(&self, filters: &[String]) -> Result<Vec<&'static Case>> {
        select(self.cases, |case| case.name, filters)
    }
}

/// The same for cases of any kind.
pub(crate) fn select<'a, C>(cases: &'a [C], name: fn(&C) -> &str, filters: &[String]) -> Result<Vec<&'a C>> {
    let names: Vec<_> = cases.iter().map(name).collect();
    for filter in filters {
        ensure!(
            names.iter().any(|name| name.contains(filter)),
            "no case matches {filter:?}; choose from:\n  {}",
            names.join("\n  ")
        );
    }
    let wanted = |case: &&C| filters.is_empty() || filters.iter().any(|part| name(case).contains(part));
    Ok(cases.iter().filter(wanted).collect())
}

//! berth's metrics, as a scraper reads them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::berth::Berth;
use crate::node::Node;
use crate::wait;

pub(crate) const CPU_USAGE: &str = "berth_container_cpu_usage_seconds_total";

pub(crate) const FROM_HARDWARE: [&str; 4] = [
    "berth_container_cycles_total",
    "berth_container_instructions_total",
    "berth_container_cpi",
    "berth_container_cpi_coverage_ratio",
];

pub(crate) type Labels<'a> = [(&'a str, &'a str)];

/// One scrape.
pub(crate) struct Metrics(Vec<Series>);

#[derive(Debug)]
struct Series {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

/// The labels of a test pod's container.
pub(crate) fn labels_of<'a>(pod: &'a str, container: &'a str) -> [(&'a str, &'a str); 3] {
    [("namespace", "default"), ("pod", pod), ("container", container)]
}

impl Metrics {
    pub(crate) fn scrape(node: &Node) -> Result<Self> {
        Self::parse(&Berth(node).metrics()?)
    }

    /// Scrapes until `check` passes, and returns that scrape.
    pub(crate) fn until(node: &Node, goal: &str, check: impl Fn(&Self) -> Result<()>) -> Result<Self> {
        wait::until(goal, || {
            let metrics = Self::scrape(node)?;
            check(&metrics)?;
            Ok(metrics)
        })
    }

    /// The value of the only series that has this name and at least these labels.
    pub(crate) fn value(&self, name: &str, labels: &Labels) -> Result<f64> {
        match self.matching(name, labels).collect::<Vec<_>>()[..] {
            [series] => Ok(series.value),
            _ => {
                let all: Vec<_> = self.matching(name, &[]).collect();
                bail!("expected one {name} with {labels:?} among {all:?}")
            }
        }
    }

    pub(crate) fn expect(&self, name: &str, labels: &Labels, expected: u32) -> Result<()> {
        let value = self.value(name, labels)?;
        ensure!(value == f64::from(expected), "{name} with {labels:?} is {value}, not {expected}");
        Ok(())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.matching(name, &[]).next().is_some()
    }

    /// The sum of every such series. A counter that has counted nothing need not have one.
    pub(crate) fn total(&self, name: &str, labels: &Labels) -> f64 {
        self.matching(name, labels).map(|series| series.value).sum()
    }

    /// CPI is unavailable for this reason, and nothing is exported in its place.
    pub(crate) fn expect_no_cpi(&self, reason: &str) -> Result<()> {
        self.expect("berth_cpi_available", &[("reason", reason)], 0)?;
        self.expect_none(|series| FROM_HARDWARE.contains(&series.name.as_str()))
    }

    pub(crate) fn expect_nothing_on(&self, pod: &str) -> Result<()> {
        self.expect_none(|series| series.has(&[("pod", pod)]))
    }

    fn expect_none(&self, is_unwanted: impl Fn(&Series) -> bool) -> Result<()> {
        let unwanted: Vec<_> = self.0.iter().filter(|series| is_unwanted(series)).collect();
        ensure!(unwanted.is_empty(), "berth exports {unwanted:?}");
        Ok(())
    }

    fn matching(&self, name: &str, labels: &Labels) -> impl Iterator<Item = &Series> {
        self.0.iter().filter(move |series| series.name == name && series.has(labels))
    }

    fn parse(text: &str) -> Result<Self> {
        let series = text.lines().filter(|line| !line.starts_with('#'));
        series
            .map(|line| Series::parse(line).with_context(|| format!("cannot parse the series {line:?}")))
            .collect::<Result<_>>()
            .map(Self)
    }
}

impl Series {
    /// Label values are Kubernetes names and berth's own words, so none has a comma or an escape.
    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let labels = labels.split_terminator(',').map(|label| {
            let (key, value) = label.split_once('=')?;
            Some((key.to_owned(), value.trim_matches('"').to_owned()))
        });
        Some(Self {
            name: name.to_owned(),
            labels: labels.collect::<Option<_>>()?,
            value: value.parse().ok()?,
        })
    }

    fn has(&self, labels: &Labels) -> bool {
        labels.iter().all(|&(key, value)| self.labels.get(key).is_some_and(|own| own == value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRAPE: &str = r#"# TYPE berth_cpi_available gauge
berth_cpi_available{reason="no_pmu"} 0
berth_cpi_open_descriptors 16
berth_container_cpi{pod="web",container="main"} 1.5
berth_container_cpi{pod="web",container="proxy"} 2.0
"#;

    #[test]
    fn a_value_is_that_of_exactly_one_series() {
        let metrics = Metrics::parse(SCRAPE).unwrap();

        assert_eq!(metrics.value("berth_cpi_open_descriptors", &[]).unwrap(), 16.0);
        assert_eq!(metrics.value("berth_container_cpi", &[("container", "main")]).unwrap(), 1.5);
        assert!(metrics.value("berth_container_cpi", &[("pod", "web")]).is_err());
        assert!(metrics.value("berth_container_cpi", &[("pod", "db")]).is_err());
    }

    #[test]
    fn cpi_that_is_exported_while_unavailable_is_noticed() {
        let error = Metrics::parse(SCRAPE).unwrap().expect_no_cpi("no_pmu").unwrap_err();
        assert!(error.to_string().contains("berth_container_cpi"), "{error}");
    }
}

//! berth's Helm chart on the node.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::berth::{Berth, NAMESPACE};
use crate::node::Node;
use crate::{assets, files};

const RELEASE: &str = "berth";

#[derive(Clone, Copy)]
pub(crate) struct Chart<'a>(pub(crate) &'a Node);

impl Chart<'_> {
    pub(crate) fn is_installed(self) -> Result<bool> {
        Ok(!self.helm(&["list", "--short"])?.trim().is_empty())
    }

    /// The values that it was last deployed with, if it is installed.
    pub(crate) fn values(self) -> Result<Option<Value>> {
        let get = || Ok(serde_json::from_str(&self.helm(&["get", "values", RELEASE, "--output=json"])?)?);
        self.is_installed()?.then(get).transpose()
    }

    /// Installs or upgrades the chart with exactly these values.
    pub(crate) fn deploy(self, values: &Value) -> Result<()> {
        self.deploy_from(&assets::source("deploy/chart"), values)
    }

    pub(crate) fn deploy_from(self, chart: &Path, values: &Value) -> Result<()> {
        let file = self.0.folder().join("values.json");
        files::write(&file, values.to_string())?;
        let (chart, file) = (chart.to_string_lossy(), file.to_string_lossy());
        self.helm(&[
            "upgrade",
            "--install",
            RELEASE,
            &chart,
            "--create-namespace",
            "--reset-values",
            "--values",
            &file,
        ])
        .map(drop)
    }

    pub(crate) fn roll_back(self) -> Result<()> {
        self.helm(&["rollback", RELEASE]).map(drop)
    }

    pub(crate) fn uninstall(self) -> Result<()> {
        self.helm(&["uninstall", RELEASE, "--ignore-not-found"])?;
        Berth(self.0).await_gone()
    }

    fn helm(self, args: &[&str]) -> Result<String> {
        self.0.helm(&[args, &["--namespace", NAMESPACE]].concat())
    }
}

//! Findings, as text and as JSON. Scripts depend on the latter.

use serde::Serialize;

use crate::draw::Page;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) healthy: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
pub(super) struct Finding {
    result: Verdict,
    detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
    Skip,
}

impl Finding {
    pub(super) fn ok(detail: impl Into<String>) -> Self {
        Self { result: Verdict::Ok, detail: detail.into(), fix: None }
    }

    /// berth would run, but not do all that it can.
    pub(super) fn warn(detail: impl Into<String>, fix: &str) -> Self {
        Self { result: Verdict::Warn, detail: detail.into(), fix: Some(fix.into()) }
    }

    pub(super) fn fail(detail: impl Into<String>, fix: &str) -> Self {
        Self { result: Verdict::Fail, detail: detail.into(), fix: Some(fix.into()) }
    }

    /// The check, or a part of it, could not be made or does not apply.
    pub(super) fn skip(why: impl Into<String>) -> Self {
        Self { result: Verdict::Skip, detail: why.into(), fix: None }
    }
}

impl Report {
    pub(super) fn new(findings: impl IntoIterator<Item = (&'static str, Finding)>) -> Self {
        let checks: Vec<_> = findings.into_iter().map(|(name, finding)| Check { name, finding }).collect();
        Self { healthy: checks.iter().all(|check| check.finding.result != Verdict::Fail), checks }
    }

    pub(super) fn text(&self) -> String {
        let mut page = Page::default();
        for Check { name, finding } in &self.checks {
            let verdict = match finding.result {
                Verdict::Ok => "ok",
                Verdict::Warn => "warn",
                Verdict::Fail => "FAIL",
                Verdict::Skip => "skip",
            };
            page.prose(&format!("{verdict:4}  {name:9}"), &escaped(&finding.detail));
            if let Some(fix) = &finding.fix {
                page.prose(&format!("{:16}fix:", ""), fix);
            }
        }
        page.finish()
    }
}

/// Details quote files, pods and servers, none of which may steer the terminal.
fn escaped(text: &str) -> String {
    let escape = |c: char| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

//! Reading and changing the kubelet's state files, on another thread.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use berth_engine::Event;
use berth_managers::{Allocator, PodClasses, PodUid, Resident};

use super::Slot;
use crate::{migration, settings};

pub(in crate::daemon) struct KubeletFiles {
    dir: PathBuf,
    job: Slot<Event>,
}

impl KubeletFiles {
    pub(in crate::daemon) fn new(dir: PathBuf) -> Self {
        Self { dir, job: Slot::new() }
    }

    pub(in crate::daemon) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn read(&mut self) {
        self.start(Event::KubeletFiles, migration::read);
    }

    pub(super) fn set_aside(&mut self, allocator: Arc<Allocator>) {
        self.start(Event::KubeletFilesChanged, move |dir| {
            let warnings =
                migration::differences(dir, &allocator)?.into_iter().map(|it| format!("warning: {it}\n"));
            let line = |path: &PathBuf| format!("kept the kubelet's file as {}\n", path.display());
            Ok(warnings.chain(migration::set_aside(dir)?.iter().map(line)).collect())
        });
    }

    pub(super) fn write(
        &mut self,
        allocator: Arc<Allocator>,
        config: Option<PathBuf>,
        residents: Vec<Resident>,
        classes: BTreeMap<PodUid, PodClasses>,
    ) {
        self.start(Event::KubeletFilesChanged, move |dir| {
            let stated =
                config.map(|path| settings::apply(Some(&path), allocator.machine().clone())).transpose()?;
            let kubelet = stated.as_ref().map_or(&*allocator, |stated| &stated.allocator).as_kubelet()?;
            let files = migration::prepare(&kubelet, &residents, &classes).context("nothing was changed")?;
            write(&kubelet, &files, dir)
        });
    }

    pub(super) async fn next(&mut self) -> Event {
        self.job.outcome().await
    }

    fn start<T: 'static>(
        &mut self,
        event: fn(Result<T, String>) -> Event,
        job: impl FnOnce(&Path) -> anyhow::Result<T> + Send + 'static,
    ) {
        let dir = self.dir.clone();
        self.job.start_blocking(move || event(job(&dir).map_err(|error| format!("{error:#}"))));
    }
}

/// Returns what `berth handback` is to print.
fn write(allocator: &Allocator, files: &migration::Files, dir: &Path) -> anyhow::Result<String> {
    let mut report = String::new();
    files.warnings().iter().try_for_each(|warning| writeln!(report, "warning: {warning}"))?;
    files.write(dir)?.iter().try_for_each(|path| writeln!(report, "wrote {}", path.display()))?;
    writeln!(
        report,
        "berth only observes now. Start the kubelet with its static policies and the same reservations: CPUs [{}].",
        allocator.reserved_cpus()
    )?;
    Ok(report)
}

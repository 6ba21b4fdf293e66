//! The kubelet's state files, of which an observer's ledger is a record. One job on them runs at a time.

use super::{Controller, Host, Job, Output};
use crate::{KubeletPlacements, Mode};

#[derive(Debug, Default)]
pub(super) struct KubeletFiles {
    is_busy: bool,
    is_recorded: bool,
    /// Why the files could not be read last time, so that it is said once.
    complaint: Option<String>,
}

impl KubeletFiles {
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.is_recorded
    }

    pub(super) fn start(&mut self, job: Job, host: &mut impl Host) {
        self.is_busy = true;
        host.start(job);
    }
}

impl Controller {
    pub(super) fn observe_kubelet_files(&mut self, host: &mut impl Host) {
        if self.node.state().mode() == Mode::Observe && !self.kubelet_files.is_busy && self.command.is_none()
        {
            self.kubelet_files.start(Job::ReadKubeletFiles, host);
        }
    }

    pub(super) fn on_kubelet_files(
        &mut self,
        read: Result<Option<KubeletPlacements>, String>,
        host: &mut impl Host,
    ) {
        self.kubelet_files.is_busy = false;
        if self.command.is_some() {
            return self.continue_with_files(read, host);
        }
        let files = &mut self.kubelet_files;
        files.is_recorded = matches!(read, Ok(Some(_)));
        match read {
            Ok(placements) => {
                files.complaint = None;
                placements.inspect(|placements| self.node.commit(self.node.planner().record(placements)));
            }
            Err(why) if files.complaint.as_ref() == Some(&why) => {}
            Err(why) => {
                self.outputs.push(Output::Warning(format!("cannot record the kubelet's placements: {why}")));
                files.complaint = Some(why);
            }
        }
    }

    pub(super) fn on_kubelet_files_changed(&mut self, report: Result<String, String>, host: &mut impl Host) {
        self.kubelet_files.is_busy = false;
        self.continue_with_report(report, host);
    }
}

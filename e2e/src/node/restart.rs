//! Restarting the guest, the runtime and the API server.

use anyhow::{Context, Result, ensure};

use super::{NAME, Node};
use crate::cluster::{API_SERVER, KERNEL_ARGS_FILE};
use crate::process::Service;
use crate::{files, wait};

const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

impl Node {
    /// Boots the guest from its disk again, with `extra_args` such as `nosmt` for this boot alone.
    /// Returns once the node is Ready, when its pods' statuses may still be those of the last boot.
    pub(crate) fn reboot(&self, extra_args: &str) -> Result<()> {
        let old_boot = self.ssh(BOOT_ID)?;
        let usual_args = String::from_utf8(files::read(&self.folder.join(KERNEL_ARGS_FILE))?)?;
        // After a reset, QEMU would pass the arguments that it was started with.
        self.ssh(&format!(
            "kexec --load /boot/vmlinuz-* --initrd /boot/initrd.img --append '{usual_args} {extra_args}'"
        ))?;

        self.close_connection()?;
        // A full shutdown would wait for the runtime's shims, which ignore SIGTERM. This never answers.
        let script = format!("systemctl stop kubelet {} && sync && kexec --exec", self.kind.runtime_unit());
        let _unanswered = Service::start("reboot", &self.folder, self.ssh_command(&[&script]))?;
        let boot = wait::until("the guest has booted again (see reboot.log and console.log)", || {
            let boot = self.ssh(BOOT_ID)?;
            ensure!(boot != old_boot, "it has not gone down");
            Ok(boot)
        })?;

        self.share_connection()?;
        wait::until("the node takes pods again", || {
            let reported = &self.get(&["node", NAME])?["status"]["nodeInfo"]["bootID"];
            ensure!(reported == boot.trim_end(), "its status is from before the reboot");
            self.ensure_schedulable()
        })
    }

    pub(crate) fn restart_runtime(&self) -> Result<()> {
        self.ssh(&format!("systemctl restart {}", self.kind.runtime_unit())).map(drop)
    }

    /// Kills the API server, runs `down`, and waits until the server is back, even if `down` failed.
    pub(crate) fn restart_api_server(&self, down: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut server = self.services.take(API_SERVER).context("this case cannot run with REUSE=1")?;
        server.kill();
        let outcome = down();
        self.services.add(server.start_again()?);
        self.await_api_server()?;
        outcome
    }

    pub(crate) fn await_api_server(&self) -> Result<()> {
        self.until("the API server is ready", || self.kubectl(&["get", "--raw=/readyz"]).map(drop))
    }
}

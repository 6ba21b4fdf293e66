//! berth's state file, and the disk under it.

use anyhow::{Context, Result, ensure};

use super::census::Census;
use super::residents::{PINNED_CPUS, POOL, Residents};
use crate::berth::{Berth, STATE_FILE};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

const STATE_FOLDER: &str = "/var/lib/berth";

pub(super) fn truncated_state_is_kept_aside_and_rebuilt(node: &Node) -> Result<()> {
    survives_damage(node, |state| state.chars().take(state.len() / 2).collect())
}

/// The file is still well-formed and plausible, so only its checksum gives it away.
pub(super) fn garbled_state_is_kept_aside_and_rebuilt(node: &Node) -> Result<()> {
    survives_damage(node, |state| state.replace(&format!("{PINNED_CPUS:?}"), r#""6-7""#))
}

pub(super) fn missing_state_is_rebuilt(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    residents.hold_still(|| Berth(node).crash(|| node.ssh(&format!("rm {STATE_FILE}")).map(drop)))?;
    residents.expect_undisturbed()
}

pub(super) fn full_disk_holds_up_only_exclusive_pods(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);

    // A container sees the mounts that were there when it was created.
    let mount = format!(
        "copy=$(mktemp -d) && cp -a {STATE_FOLDER}/. $copy && \
         mount -t tmpfs -o size=256k,mode=700 small {STATE_FOLDER} && cp -a $copy/. {STATE_FOLDER}"
    );
    let outcome = berth
        .crash(|| node.ssh(&mount).map(drop))
        .and_then(|()| start_pods_on_a_full_disk(node))
        .and_then(|()| residents.expect_undisturbed());

    // The state underneath has just the residents, and so is right again.
    let unmounted = node.ssh(&format!("umount {STATE_FOLDER}"));
    outcome.and(unmounted)?;
    berth.crash(|| Ok(()))
}

fn start_pods_on_a_full_disk(node: &Node) -> Result<()> {
    let filler = format!("{STATE_FOLDER}/filler");
    let free =
        node.ssh(&format!("cat /dev/zero >{filler}; stat --file-system --format %a {STATE_FOLDER}"))?;
    ensure!(free == "0\n", "the disk still has free blocks: {free}");

    let waiter = Workload::create(node, &Pod::guaranteed("waiter", "2"))?;
    let bystander = Workload::create(node, &Pod::burstable("bystander", "900m").requesting_each("100m"))?;
    waiter.expect_refusal("main", &["cannot save berth's state"])?;
    bystander.started("main")?.sharing(POOL, 90_000)?;
    Census::await_sound(node, |_| Ok(())).context("while the disk was full")?;

    node.ssh(&format!("rm {filler}"))?;
    waiter.started_on_retry("main")?.pinned_to("2-3").map(drop)
}

fn survives_damage(node: &Node, damage: fn(&str) -> String) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    let damaged = damage(&berth.state()?);
    residents.hold_still(|| berth.crash(|| node.write(STATE_FILE, &damaged)))?;

    let kept = node.ssh(&format!("cat {STATE_FILE}.damaged"))?;
    ensure!(kept == damaged, "berth kept aside\n{kept}\nand not\n{damaged}");
    residents.expect_undisturbed()
}

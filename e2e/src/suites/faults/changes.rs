//! Settings that change while berth runs.

use anyhow::{Context, Result, ensure};

use super::residents::{PINNED_CPUS, PINNED_POD, POOL, Residents};
use super::{PLAIN, RESERVE_CPU_0, expect_newcomer_on, warns_after};
use crate::berth::Berth;
use crate::node::{self, Node};
use crate::wait;

const VALID: &str = "berth_settings_valid";

pub(super) fn good_settings_apply_at_once_and_move_nothing(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    let daemon = berth.container()?;

    // CPU 4 is a resident's, and 2-3 is what the next pod would have had.
    let reserve_more = || berth.reconfigure_live(&["reservedSystemCPUs: 0,2-4"]);
    warns_after(node, "PlacementConflict", PINNED_POD, reserve_more)?;
    expect_newcomer_on(node, "6-7")?;
    residents.pinned.expect_on(PINNED_CPUS)?;

    berth.reconfigure_live(PLAIN.berth)?;
    daemon.expect_on("0,2-3").context("berth should not have restarted")?;
    residents.expect_undisturbed()
}

pub(super) fn bad_settings_leave_the_last_good_ones(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);

    // The pool tells these settings from the defaults, and from the ones that berth started with.
    let strict_pool = "2-3,6-7";
    berth.reconfigure_live(&[RESERVE_CPU_0, "cpuManagerPolicyOptions: {strict-cpu-reservation: 'true'}"])?;
    residents.shared.await_on(strict_pool)?;
    await_validity(berth, 1)?;

    warns_after(node, "SettingsRefused", ("Node", node::NAME), || {
        let line = berth.logs_after("refused new settings", || berth.offer(&["reservedSystemCPUs: many"]))?;
        ensure!(line.contains("reservedSystemCPUs"), "the refusal does not name the field: {line}");
        Ok(())
    })?;
    await_validity(berth, 0)?;
    residents.shared.expect_on(strict_pool).context("after the refusal")?;

    berth.crash(|| Ok(()))?;
    await_validity(berth, 0)?;
    residents.shared.expect_on(strict_pool).context("after a restart on the bad settings")?;

    berth.reconfigure_live(PLAIN.berth)?;
    await_validity(berth, 1)?;
    residents.shared.await_on(POOL)?;
    residents.expect_undisturbed()
}

fn await_validity(berth: Berth, expected: u8) -> Result<()> {
    wait::until(&format!("{VALID} is {expected}"), || {
        let value = berth.metric(VALID)?;
        ensure!(value == f64::from(expected), "it is {value}");
        Ok(())
    })
}

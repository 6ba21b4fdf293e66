//! Rounds from a file, in place of measurements, for trying a response before a real neighbour gets noisy.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_cgroup::Hierarchy;
use berth_cpi::{Counts, Round, Sample, Target};
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::Targets;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The most that is read at a time, and so the longest line.
const MAX_BYTES: usize = 1 << 20;

/// A CPI is passed on as the cycles of this many instructions.
const INSTRUCTIONS: u32 = 1_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    seconds: f64,
    samples: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    namespace: String,
    pod: String,
    container: String,
    cpu_use: f64,
    cpi: Option<f64>,
}

/// Sends a round for each line that is added to `file`. What it holds at the start has been played already.
pub(super) async fn follow(
    file: PathBuf,
    hierarchy: Hierarchy,
    targets: watch::Receiver<Targets>,
    rounds: mpsc::Sender<Round>,
) {
    warn!("rehearsing: noisy neighbours are looked for in {}, and not in measurements", file.display());
    // Files and cgroups are read, which must not hold up the runtime's calls.
    let (mut offset, path) = (None, Arc::new(file));
    loop {
        let (file, hierarchy, targets) = (path.clone(), hierarchy.clone(), targets.clone());
        let read = spawn_blocking(move || {
            let mut offset = offset.unwrap_or_else(|| file.metadata().map_or(0, |metadata| metadata.len()));
            let targets = targets.borrow().containers.clone();
            (new_rounds(&file, &mut offset, &hierarchy, &targets), offset)
        });
        let Ok((added, reached)) = read.await else { return };
        offset = Some(reached);
        for round in added {
            let _ = rounds.send(round).await;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn new_rounds(file: &Path, offset: &mut u64, hierarchy: &Hierarchy, targets: &[Target]) -> Vec<Round> {
    // The file may not be there yet.
    let added = new_lines(file, offset).unwrap_or_default();
    let skip =
        |error| warn!("skipping a line of {}: {}", file.display(), format!("{error:#}").escape_debug());
    let text = String::from_utf8_lossy(&added);
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.filter_map(|line| parse(line, hierarchy, targets).map_err(skip).ok()).collect()
}

/// The whole lines after `offset`, which moves past them.
fn new_lines(path: &Path, offset: &mut u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    if file.metadata()?.len() < *offset {
        *offset = 0;
    }
    file.seek(SeekFrom::Start(*offset))?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    // A line that is too long is passed on in pieces, each to be refused.
    let unended = if bytes.len() == MAX_BYTES { MAX_BYTES } else { 0 };
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(unended, |end| end + 1));
    *offset += bytes.len() as u64;
    Ok(bytes)
}

fn parse(line: &str, hierarchy: &Hierarchy, targets: &[Target]) -> anyhow::Result<Round> {
    let line: Line = serde_json::from_str(line.trim_start_matches('\u{feff}'))?;
    let sample = |Entry { namespace, pod, container, cpu_use, cpi }| {
        let is_named = |target: &&Target| {
            target.pod.namespace == namespace && target.pod.name == pod && target.name.as_str() == container
        };
        let target = targets
            .iter()
            .find(is_named)
            .with_context(|| format!("{namespace}/{pod} has no running container {container}"))?;
        let (cpus, mems) = hierarchy.cpuset(&target.cgroup)?;
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
        let cycles = cpi.map(|cpi| (cpi * f64::from(INSTRUCTIONS)) as u64).filter(|&cycles| cycles > 0);
        let counts = cycles.map(|cycles| Counts { core_kind: 0, cycles, instructions: INSTRUCTIONS.into() });
        anyhow::Ok(Sample {
            target: target.clone(),
            cpus,
            mems,
            cpu_use,
            counts: counts.into_iter().collect(),
        })
    };
    let at = Duration::try_from_secs_f64(line.seconds).context("seconds is out of range")?;
    Ok(Round { at, samples: line.samples.into_iter().map(sample).collect::<Result<_, _>>()? })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_line_is_read_once_it_is_whole_and_a_shortened_file_from_its_start() {
        let (folder, mut offset) = (tempfile::tempdir().unwrap(), 0);
        let path = folder.path().join("rounds");
        for (contents, added) in
            [("one\ntw", "one\n"), ("one\ntw", ""), ("one\ntwo\n", "two\n"), ("new\n", "new\n")]
        {
            fs::write(&path, contents).unwrap();
            assert_eq!(new_lines(&path, &mut offset).unwrap(), added.as_bytes());
        }
    }
}

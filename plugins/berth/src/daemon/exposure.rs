//! Telling containers their place: in variables at their creation, and in a file that follows every change.
//!
//! Each has a folder of its own below the state folder, mounted read-only. A folder can be mounted where a file could
//! not be replaced. Another thread writes them, so that a slow disk holds up nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, mem};

use berth_engine::{Mode, NodeView};
use berth_managers::{ContainerName, Place, PodUid};
use berth_nri::Additions;
use berth_topology::CpuSet;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::warn;

const FOLDER: &str = "placements";
const MOUNT: &str = "/.berth";
const FILE: &str = "placement";

/// The longest that a creation waits for its file.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);

/// How soon a write that has failed is tried again.
const RETRY: Duration = Duration::from_secs(5);

type Key = (PodUid, ContainerName);

/// What each file holds. With `None` it is from an earlier run, and stays as it is until the node is known.
type Files = BTreeMap<Key, Option<String>>;

pub(super) struct Exposure {
    folder: PathBuf,
    wanted: watch::Sender<Files>,
    written: watch::Receiver<Files>,
    /// The version of the node that the files were worked out for.
    version: Option<u64>,
    /// A creation has waited in vain, and the writer has not caught up since. The next then waits for nothing.
    is_stalled: bool,
}

impl Exposure {
    pub(super) fn start(state_dir: &Path) -> Self {
        let folder = std::path::absolute(state_dir).unwrap_or(state_dir.into()).join(FOLDER);
        let found = fs::read_dir(&folder).into_iter().flatten().flatten();
        let key = |name: &str| name.split_once('_').map(|(uid, container)| (uid.into(), container.into()));
        let earlier: Files =
            found.filter_map(|entry| Some((key(entry.file_name().to_str()?)?, None))).collect();
        let (wanted, (sender, written)) = (watch::Sender::new(earlier.clone()), watch::channel(earlier));
        tokio::spawn(keep(folder.clone(), wanted.subscribe(), sender));
        Self { folder, wanted, written, version: None, is_stalled: false }
    }

    /// What a container that has just been placed is to get. The runtime would fail on a mount that is not there, so
    /// if the file is not written within `time`, the container has only the variables.
    pub(super) async fn additions(&mut self, node: NodeView<'_>, key: Key, time: Duration) -> Additions {
        let mut additions = Additions::default();
        let Some(place) = node.place(&key.0, &key.1).filter(|place| place.is_told) else { return additions };
        additions.env = variables(&place).map(|(name, value)| (name.into(), value)).into();

        let text = Some(text(&place, &node.allocator().shared_pool(node.ledger())));
        let own = folder_of(&self.folder, &key).and_then(|own| own.into_os_string().into_string().ok());
        if let Some(own) = own {
            self.is_stalled &= *self.written.borrow() != *self.wanted.borrow();
            let time = if self.is_stalled { Duration::ZERO } else { time.min(WRITE_TIMEOUT) };
            self.wanted.send_modify(|files| drop(files.insert(key.clone(), text.clone())));
            let written = self.written.wait_for(|files| files.get(&key) == Some(&text));
            // The state folder may have been removed since an earlier run of the container got the same file.
            if timeout(time, written).await.is_ok_and(|it| it.is_ok()) && Path::new(&own).exists() {
                additions.env.push(("BERTH_PLACEMENT_FILE".into(), format!("{MOUNT}/{FILE}")));
                additions.mounts.insert(MOUNT.into(), own);
                return additions;
            }
            self.is_stalled = true;
        }
        warn!(
            "container {} of pod {} starts without {MOUNT}/{FILE}, which was not written in time",
            key.1, key.0
        );
        additions
    }

    /// Brings the files in line with the node, and removes those of pods that have gone.
    pub(super) fn publish(&mut self, node: NodeView<'_>) {
        let version = Some(node.version());
        if self.wanted.borrow().is_empty()
            || !node.is_synchronized()
            || mem::replace(&mut self.version, version) == version
        {
            return;
        }
        let pool = node.allocator().shared_pool(node.ledger());
        self.wanted.send_if_modified(|files| {
            let current = |key: &Key| Some((key.clone(), Some(text(&node.place(&key.0, &key.1)?, &pool))));
            let current = if node.mode() == Mode::Enforce {
                files.keys().filter_map(current).collect()
            } else {
                // A folder that is made anew would not be the one that the container has mounted.
                let running: BTreeSet<&PodUid> = node.running().map(|(sandbox, _)| &sandbox.uid).collect();
                files.clone().into_iter().filter(|((uid, _), _)| running.contains(uid)).collect()
            };
            mem::replace(files, current) != *files
        });
    }
}

fn variables(place: &Place) -> [(&'static str, String); 4] {
    [
        ("BERTH_CLASS", place.class.clone().unwrap_or_default()),
        ("BERTH_EXCLUSIVE_CPUS", place.cpus.to_string()),
        ("BERTH_NUMA_NODES", place.nodes.to_string()),
        ("BERTH_MEMORY_NODES", place.mems.to_string()),
    ]
}

/// Lines that a shell can source. No value has a character that would need quotes.
fn text(place: &Place, pool: &CpuSet) -> String {
    let shared = ("BERTH_SHARED_CPUS", if place.shares_pool { pool.to_string() } else { String::new() });
    variables(place).into_iter().chain([shared]).map(|(name, value)| format!("{name}={value}\n")).collect()
}

/// `None` for names that Kubernetes does not allow, which must not become part of a path.
fn folder_of(parent: &Path, (uid, container): &Key) -> Option<PathBuf> {
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    (is_plain(uid.as_str()) && is_plain(container.as_str()))
        .then(|| parent.join(format!("{uid}_{container}")))
}

async fn keep(folder: PathBuf, mut wanted: watch::Receiver<Files>, written: watch::Sender<Files>) {
    let mut is_failing = false;
    while !matches!(
        timeout(if is_failing { RETRY } else { Duration::MAX }, wanted.changed()).await,
        Ok(Err(_))
    ) {
        let (folder, files, mut done) =
            (folder.clone(), wanted.borrow_and_update().clone(), written.borrow().clone());
        let Ok((outcome, done)) = spawn_blocking(move || (update(&folder, &files, &mut done), done)).await
        else {
            return;
        };
        written.send_replace(done);
        if let (Err(error), false) = (&outcome, is_failing) {
            warn!("cannot update the files that tell containers their place: {error}");
        }
        is_failing = outcome.is_err();
    }
}

/// Goes on past a failure, and returns the last.
fn update(parent: &Path, wanted: &Files, written: &mut Files) -> io::Result<()> {
    let mut outcome = Ok(());
    for key in wanted.keys().chain(written.keys()).cloned().collect::<BTreeSet<Key>>() {
        let Some(folder) = folder_of(parent, &key) else { continue };
        let done = match wanted.get(&key) {
            None if !folder.exists() => Ok(()),
            None => fs::remove_dir_all(&folder),
            Some(new @ Some(text)) if written.get(&key) != Some(new) || !folder.exists() => {
                write(&folder, text)
            }
            Some(_) => continue,
        };
        match (done, wanted.get(&key)) {
            (Ok(()), Some(text)) => drop(written.insert(key, text.clone())),
            (Ok(()), None) => drop(written.remove(&key)),
            (Err(error), _) => outcome = Err(io::Error::other(format!("{}: {error}", folder.display()))),
        }
    }
    outcome
}

/// A reader sees the old file or the new. Neither need survive a power cut, since no container does.
fn write(folder: &Path, text: &str) -> io::Result<()> {
    // Only the daemon's lock may make the state folder anew.
    for missing in folder.parent().into_iter().chain([folder]).filter(|folder| !folder.exists()) {
        fs::create_dir(missing)?;
        fs::set_permissions(missing, Permissions::from_mode(0o755))?;
    }
    let draft = folder.join(".new");
    fs::write(&draft, text)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    fs::rename(draft, folder.join(FILE))
}

//! Reads a settings file, with its drop-ins.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::{KUBELET_KIND, MAX_SIZE};
use crate::input;

/// The bytes of `path`. With drop-ins, which are in `folder` or for a kubelet's file in `PATH.d`, they are those of a file that has
/// the documents of all. A `path` that is a folder has only drop-ins.
pub(super) fn read(path: &Path, folder: Option<&Path>) -> anyhow::Result<Vec<u8>> {
    let is_kubelets = || -> anyhow::Result<bool> {
        let documents = input::documents(File::open(path)?, MAX_SIZE)?;
        Ok(documents.iter().any(|document| document["kind"] == KUBELET_KIND))
    };
    ensure!(
        folder.is_none() || path.is_dir() || is_kubelets()?,
        "only a file with `kind: {KUBELET_KIND}` takes drop-ins; give that, or leave them out"
    );
    let beside =
        Some(path.with_added_extension("d")).filter(|it| it.is_dir() && is_kubelets().unwrap_or(false));
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        paths = drop_ins(path)?;
        ensure!(!paths.is_empty(), "it is a folder with no .conf file; name the file");
    }
    if let Some(folder) = folder.or(beside.as_deref()) {
        paths.extend(drop_ins(folder).with_context(|| format!("cannot list {}", folder.display()))?);
    }
    if paths == [path] {
        return Ok(bytes(path)?);
    }
    let mut joined = Vec::new();
    for path in paths {
        let read = || input::documents(File::open(&path)?, MAX_SIZE);
        for document in read().with_context(|| path.display().to_string())? {
            ensure!(
                document.get("kind").is_some(),
                "{}: kind: is missing; write KubeletConfiguration",
                path.display()
            );
            serde_json::to_writer(&mut joined, &document)?;
        }
        ensure!(joined.len() as u64 <= MAX_SIZE.0, "with its drop-ins it is larger than {MAX_SIZE}");
    }
    Ok(joined)
}

fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // One byte more, by which the parser tells that it is too large.
    File::open(path)?.take(MAX_SIZE.0 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In the kubelet's order: by name, and into subfolders but not through links.
fn drop_ins(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            paths.extend(drop_ins(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "conf") {
            paths.push(path);
        }
    }
    Ok(paths)
}

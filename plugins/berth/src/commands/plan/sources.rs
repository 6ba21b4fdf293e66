//! Finds and reads the manifests that the command line names.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_cluster::Object;
use berth_topology::Bytes;

use crate::commands::note;
use crate::input::{self, Manifests};

/// The argument that stands for standard input.
pub(super) const STDIN: &str = "-";

/// For each file.
const MAX_SIZE: Bytes = Bytes(32 << 20);

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The objects in files, folders and standard input, in the order given.
pub(super) fn objects(arguments: &[PathBuf]) -> anyhow::Result<Vec<Object>> {
    let context = |path: &Path| format!("cannot use the manifests in {}", path.display());
    let mut objects = Vec::new();
    for argument in arguments {
        if argument == Path::new(STDIN) {
            if io::stdin().is_terminal() {
                note("reading manifests from the terminal; end them with Ctrl-D, or name a file");
            }
            objects.extend(
                read(io::stdin(), "standard input").context("cannot use the manifests on standard input")?,
            );
            continue;
        }
        for path in files(argument).with_context(|| context(argument))? {
            let file = File::open(&path).with_context(|| context(&path))?;
            objects.extend(read(file, &path.display().to_string()).with_context(|| context(&path))?);
        }
    }
    Ok(objects)
}

/// A file, or a folder's manifests by name. As with `kubectl apply`, folders inside it are left alone.
fn files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) && file.is_file()
    });
    ensure!(!files.is_empty(), "it has no .yaml, .yml or .json file; name the files, or their own folder");
    files.sort();
    Ok(files)
}

fn read(reader: impl Read, origin: &str) -> anyhow::Result<Vec<Object>> {
    let Manifests { documents, repeated_key } = input::manifests(reader, MAX_SIZE)?;
    if let Some(place) = repeated_key {
        note(&format!(
            "{origin}: {}; the last one counts, as for kubectl",
            place.replace(" is not allowed here", "")
        ));
    }
    let mut objects = Vec::new();
    for (number, document) in (1..).zip(documents) {
        objects.extend(Object::all_in(&document).with_context(|| format!("document {number}"))?);
    }
    Ok(objects)
}

//! What a node is made from: the Kubernetes programs and the guest, both cached between runs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::kind::Kind;
use crate::process::Run;

pub(crate) struct Assets {
    pub(crate) kind: Kind,
    programs: PathBuf,
    guest: PathBuf,
}

impl Assets {
    /// Fetches and builds whatever the cache lacks.
    pub(crate) fn prepare(kind: Kind) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "the test node needs an x86-64 host");
        let cache = cache()?;
        let programs = programs()?;
        let mut guest = script("build-guest", &[&cache, &programs.join("kubelet")])?;
        if kind != Kind::Default {
            let own = if kind == Kind::CriO { script("fetch-cri-o", &[&cache])? } else { PathBuf::new() };
            guest = script("build-variant", &[&guest, kind.to_string().as_ref(), &own])?;
        }
        Ok(Self { kind, programs, guest })
    }

    /// Only the programs, for a cluster without a guest.
    #[cfg(feature = "fleet")]
    pub(crate) fn without_guest() -> Result<Self> {
        Ok(Self { kind: Kind::Default, programs: programs()?, guest: PathBuf::new() })
    }

    /// A Kubernetes program, or etcd.
    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    /// One of the files that `scripts/build-guest` makes.
    pub(crate) fn guest_file(&self, name: &str) -> PathBuf {
        self.guest.join(name)
    }
}

/// The folder with the Kubernetes programs and etcd.
pub(crate) fn programs() -> Result<PathBuf> {
    script("fetch-kubernetes", &[&cache()?])
}

/// A gRPC client that is not ours. It is fetched on first use, since few cases need it.
pub(crate) fn grpcurl() -> Result<PathBuf> {
    Ok(script("fetch-grpcurl", &[&cache()?])?.join("grpcurl"))
}

/// Helm or promtool, fetched on first use.
pub(crate) fn tool(name: &str) -> Result<PathBuf> {
    let path = Command::new(source(&format!("scripts/fetch-{name}"))).stderr(Stdio::inherit()).run()?;
    Ok(path.trim_end().into())
}

/// A folder with the arm64 guest's kernel and initrd.
pub(crate) fn arm64_guest() -> Result<PathBuf> {
    script("build-arm64-guest", &[&cache()?])
}

/// A file of the repository, by its path from the root.
pub(crate) fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn cache() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CACHE_HOME").filter(|base| !base.is_empty()) {
        Some(base) => PathBuf::from(base),
        None => env::home_dir().context("set HOME or XDG_CACHE_HOME")?.join(".cache"),
    };
    let cache = base.join("berth");
    fs::create_dir_all(&cache)
        .and_then(|()| cache.canonicalize())
        .with_context(|| format!("cannot create {}", cache.display()))
}

/// Runs a script that reports progress on standard error and prints a folder.
fn script(name: &str, args: &[&Path]) -> Result<PathBuf> {
    let folder = Command::new(source("e2e/scripts").join(name)).args(args).stderr(Stdio::inherit()).run()?;
    Ok(folder.trim_end().into())
}

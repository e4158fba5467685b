//! The one place that knows which outside programs we use, and where they come from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};

pub const NAMES: [&str; 5] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const OPA: &str = "1.17.0";
const RATTLER: &str = "py-rattler==0.30.0";

/// Each program's path: from `PATH`, or else from the user's cache, which is filled if need be.
pub fn locate() -> Result<BTreeMap<&'static str, PathBuf>> {
    let locate = |name| Ok((name, which::which(name).or_else(|_| pinned().map(|bin| bin.join(name)))?));
    NAMES.into_iter().map(locate).collect()
}

/// The folder that holds all the programs at their pinned versions. Fetches them the first time.
pub fn pinned() -> Result<PathBuf> {
    let packages = [("kubernetes-server", KUBERNETES), ("kubernetes-client", KUBERNETES), ("etcd", ETCD)];
    cached(&format!("kubernetes-{KUBERNETES}-etcd-{ETCD}"), &packages, &NAMES)
}

/// Open Policy Agent, which the admission benchmark compares with.
pub fn opa() -> Result<PathBuf> {
    Ok(cached(&format!("opa-{OPA}"), &[("opa", OPA)], &["opa"])?.join("opa"))
}

fn cached(folder: &str, packages: &[(&str, &str)], programs: &[&str]) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home folder to cache programs in; set XDG_CACHE_HOME")?.join("sublet");
    let prefix = cache.join(folder);
    let is_complete = || programs.iter().all(|name| prefix.join("bin").join(name).is_file());
    if !is_complete() {
        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("lock")));
        let lock = lock.with_context(|| format!("cannot write to the cache {}", cache.display()))?;
        lock.lock()?;
        if !is_complete() {
            eprintln!("Fetching {folder} from conda-forge into {}", cache.display());
            fetch(&cache, &prefix, packages).with_context(|| {
                format!("cannot fetch the programs; check the network, or put {} on PATH", programs.join(", "))
            })?;
        }
    }
    Ok(prefix.join("bin"))
}

/// Installs beside `prefix` and then renames, so an interrupted fetch leaves nothing that looks whole.
fn fetch(cache: &Path, prefix: &Path, packages: &[(&str, &str)]) -> Result<()> {
    let specs: Vec<_> = packages.iter().map(|(name, version)| format!("{name}=={version}")).collect();
    let scratch = tempfile::tempdir_in(cache)?;
    let fresh = scratch.path().join("prefix");
    if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| which::which(name).ok()) {
        let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        run(Command::new(conda).args(create).arg(&fresh).args(&specs))?;
    } else {
        let library = scratch.path().join("python");
        let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", RATTLER, "--target"];
        run(Command::new("python3").args(install).arg(&library).env("PIP_ROOT_USER_ACTION", "ignore"))?;
        let script = include_str!("fetch.py");
        run(Command::new("python3").args(["-c", script]).arg(&fresh).args(&specs).env("PYTHONPATH", library))?;
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    Ok(fs::rename(fresh, prefix)?)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

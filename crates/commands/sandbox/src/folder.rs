//! A sandbox's folder, and the lock that says whether its supervisor lives.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::process::Pid;

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path).context("--dir needs the name of a folder")?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// An admin's. It exists only while the cluster is usable.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.0.join("logs").join(format!("{name}.log"))
    }

    /// Keys and etcd's data, which last as long as the cluster.
    pub(crate) fn state(&self, name: &str) -> PathBuf {
        self.0.join("state").join(name)
    }

    /// It exists while the cluster's programs are stopped.
    pub(crate) fn pause_mark(&self) -> PathBuf {
        self.state("paused")
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("sandbox.lock")
    }

    /// Makes it a sandbox's folder, unless that would overwrite something of the user's.
    pub(crate) fn claim(&self) -> Result<()> {
        let foreign = ["kubeconfig", "state", "logs"].into_iter().find(|name| self.0.join(name).exists());
        if let Some(name) = foreign.filter(|_| !self.lock_file().exists()) {
            bail!("{} holds a {name} that is no sandbox's; choose another --dir", self.0.display());
        }
        let made = fs::create_dir_all(&self.0).and_then(|()| self.open_lock());
        let made = made.and_then(|_| fs::create_dir_all(self.0.join("logs")));
        made.with_context(|| format!("cannot use {} as the sandbox's folder", self.0.display()))
    }

    /// The supervisor holds this until it ends, however it ends.
    pub(crate) fn lock(&self) -> Result<File> {
        let mut file = self.open_lock()?;
        file.try_lock().context("another sandbox is starting in this folder")?;
        file.set_len(0)?;
        write!(file, "{}", std::process::id())?;
        Ok(file)
    }

    /// The live supervisor. A process id alone could by now be someone else's.
    pub(crate) fn supervisor(&self) -> Result<Option<Pid>> {
        let file = match File::open(self.lock_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.with_context(|| format!("cannot read the sandbox in {}", self.0.display()))?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => {
                let pid =
                    io::read_to_string(file)?.parse::<u32>().ok().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
                pid.map(Some).context("a sandbox is just starting in this folder; try again")
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The one that last ran here, if it had a real node and did not clear up.
    pub(crate) fn killed_with_real_node(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.lock_file()).ok().filter(|_| self.state("node.sh").exists())?;
        Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?)
    }

    /// Removes the cluster and keeps its logs.
    pub(crate) fn clear(&self) -> io::Result<()> {
        if !self.lock_file().exists() {
            return Ok(());
        }
        let removals = [fs::remove_file(self.kubeconfig()), fs::remove_dir_all(self.state(""))];
        removals.into_iter().filter(|r| !matches!(r, Err(error) if error.kind() == io::ErrorKind::NotFound)).collect()
    }

    /// Writes a file of the state that only its owner can read.
    pub(crate) fn write_secret(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.state(""))?;
        let path = self.state(name);
        File::options().write(true).create_new(true).mode(0o600).open(&path)?.write_all(text.as_bytes())?;
        Ok(path)
    }

    fn open_lock(&self) -> io::Result<File> {
        File::options().append(true).create(true).open(self.lock_file())
    }
}

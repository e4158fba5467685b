use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Writes it whole or not at all, and for its owner alone.
pub(crate) fn write(path: &str, text: &str) -> Result<()> {
    let attempt = || {
        let mut file = NamedTempFile::new_in(Path::new(".").join(path).parent().context("no folder")?)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path)?)
    };
    attempt().map(drop).with_context(|| format!("cannot write {path}"))
}

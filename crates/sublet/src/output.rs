//! Standard output and the log. Printing returns an error where `println!` would panic.

use std::io::{self, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde_json::Value;
use tabwriter::TabWriter;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

pub(crate) fn line(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", text.as_ref().trim_end_matches('\n'))?)
}

pub(crate) fn value(value: &Value, format: Format) -> Result<()> {
    match format {
        Format::Json => line(serde_json::to_string_pretty(value)?),
        Format::Yaml => line(sublet_manifest::to_yaml(value)?),
    }
}

/// In columns, as kubectl prints them.
pub(crate) fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = TabWriter::new(io::stdout()).padding(3);
    writeln!(table, "{}", head.join("\t"))?;
    for row in rows {
        writeln!(table, "{}", row.map(|cell| cell.replace(char::is_control, " ")).join("\t"))?;
    }
    Ok(table.flush()?)
}

/// One JSON object a line on standard error, filtered by `RUST_LOG`.
pub(crate) fn start_log() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,kube=off"));
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).with_writer(io::stderr).init();
}

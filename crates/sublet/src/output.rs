//! Standard output and the log. Printing returns an error where `println!` would panic.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::Value;
use sublet_jobs::Update;
use tabwriter::TabWriter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

static HAS_ENDED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

pub(crate) fn line(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", text.as_ref().trim_end_matches('\n'))?)
}

pub(crate) fn is_closed(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub(crate) fn value(value: &Value, format: Format) -> Result<()> {
    match format {
        Format::Json => json(value),
        Format::Yaml => line(sublet_manifest::to_yaml(value)?),
    }
}

/// As `value` prints a list, with only one item in memory at a time.
pub(crate) fn list(items: impl Iterator<Item = Value>, format: Format) -> Result<()> {
    let mut items = items.peekable();
    if format == Format::Json || items.peek().is_none() {
        return json(&Streamed::new(items));
    }
    items.try_for_each(|item| value(&Value::Array(vec![item]), Format::Yaml))
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// A list whose items are made as they are written.
pub(crate) struct Streamed<I>(RefCell<I>);

impl<I> Streamed<I> {
    pub(crate) fn new(items: I) -> Self {
        Self(RefCell::new(items))
    }
}

impl<I: Iterator<Item = Value>> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// In columns, as kubectl prints them.
pub(crate) fn table<'a, Row: IntoIterator<Item = String>>(
    head: impl AsRef<[&'a str]>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    let mut table = TabWriter::new(io::stdout()).padding(3);
    writeln!(table, "{}", head.as_ref().join("\t"))?;
    for row in rows {
        let cells: Vec<_> = row.into_iter().map(|cell| cell.replace(char::is_control, " ")).collect();
        writeln!(table, "{}", cells.join("\t"))?;
    }
    Ok(table.flush()?)
}

/// A job's own output goes to standard output as it is, and all that we say of it to standard error.
pub(crate) fn update(update: Update) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match update {
        Update::Note(note) => writeln!(io::stderr(), "{}", note.replace(|c: char| c.is_control() && c != '\n', " ")),
        Update::Output { source: Some(source), line } => write!(out, "[{source}] ").and_then(|()| out.write_all(line)),
        Update::Output { source: None, line } => out.write_all(line).and_then(|()| out.flush()),
    }
}

/// One JSON object a line on standard error, filtered by `RUST_LOG`.
pub(crate) fn start_log() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,kube=off"));
    let writer = io::stderr.with_filter(|_| !HAS_ENDED.load(Ordering::Relaxed));
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).with_writer(writer).init();
}

/// Watches that are torn down with the runtime would complain below a command's last words.
pub(crate) fn end_log() {
    HAS_ENDED.store(true, Ordering::Relaxed);
}

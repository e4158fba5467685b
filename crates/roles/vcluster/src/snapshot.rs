//! A snapshot's file: a line of JSON that names the format, one for each of etcd's keys, and one that vouches for those.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::etcd::PREFIX;

const FORMAT: u32 = 1;
/// What etcd takes in one request.
const LARGEST_ENTRY: usize = 1536 << 10;
/// Half of etcd's quota.
const LARGEST_SUM: usize = 1 << 30;
const LONGEST_LINE: u64 = 4 << 20;
/// With room for base64.
pub const LARGEST_FILE: usize = LARGEST_SUM / 2 * 3;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    sublet_snapshot: u32,
    tenant: String,
    /// The name that the virtual cluster was made under, where that is not the tenant's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    virtual_cluster: Option<String>,
    taken: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Entry { key: String, value: ByteString },
    End { objects: u64, sha256: String },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub tenant: String,
    /// The name that the virtual cluster was made under.
    pub virtual_cluster: String,
    pub taken: Timestamp,
    pub objects: u64,
}

#[derive(Default)]
struct Tally {
    objects: u64,
    bytes: usize,
    hash: Sha256,
}

impl Tally {
    fn add(&mut self, key: &str, value: &[u8]) -> Result<()> {
        (self.objects, self.bytes) = (self.objects + 1, self.bytes + key.len() + value.len());
        ensure!(
            key.starts_with(PREFIX) && key.len() + value.len() <= LARGEST_ENTRY,
            "this is no object of an API server"
        );
        ensure!(self.bytes <= LARGEST_SUM, "a snapshot can hold 1 GiB of objects, and this is more");
        self.hash.update(format!("{}:{key}{}:", key.len(), value.len()));
        self.hash.update(value);
        Ok(())
    }

    fn end(self) -> (u64, String) {
        (self.objects, format!("{:x}", self.hash.finalize()))
    }
}

pub(crate) struct Writer<W>(W, Tally);

impl<W: Write> Writer<W> {
    pub(crate) fn new(file: W, tenant: &str, name: &str, taken: Timestamp) -> Result<Self> {
        let mut this = Self(file, Tally::default());
        let virtual_cluster = (name != tenant).then(|| name.into());
        this.line(&Head { sublet_snapshot: FORMAT, tenant: tenant.into(), virtual_cluster, taken })?;
        Ok(this)
    }

    pub(crate) fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let key = std::str::from_utf8(key)?;
        self.1.add(key, value)?;
        self.line(&Line::Entry { key: key.into(), value: ByteString(value.into()) })
    }

    pub(crate) fn end(mut self) -> Result<W> {
        let (objects, sha256) = std::mem::take(&mut self.1).end();
        self.line(&Line::End { objects, sha256 })?;
        Ok(self.0)
    }

    fn line(&mut self, line: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.0, line)?;
        Ok(writeln!(self.0)?)
    }
}

pub(crate) struct Reader<R> {
    file: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: u64,
    tally: Tally,
}

impl<R: Read> Reader<R> {
    /// The summary has no count yet.
    pub(crate) fn new(file: R) -> Result<(Self, Summary)> {
        let mut this = Self {
            file: BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)),
            line: 0,
            tally: Tally::default(),
        };
        let head = this.next_line()?.and_then(|line| serde_json::from_slice(&line).ok());
        let Head { sublet_snapshot, tenant, virtual_cluster, taken } =
            head.context("line 1: this is no snapshot; make one with sublet snapshot")?;
        ensure!(sublet_snapshot == FORMAT, "line 1: it has format {sublet_snapshot}; use the Sublet that wrote it");
        let virtual_cluster = virtual_cluster.unwrap_or_else(|| tenant.clone());
        Ok((this, Summary { tenant, virtual_cluster, taken, objects: 0 }))
    }

    /// `None` once the file has proved whole.
    pub(crate) fn next(&mut self) -> Result<Option<(String, Vec<u8>)>> {
        let mut read = || match serde_json::from_slice(&self.next_line()?.context("it ends too early")?) {
            Ok(Line::Entry { key, value }) => self.tally.add(&key, &value.0).map(|()| Some((key, value.0))),
            Ok(Line::End { objects, sha256 }) => {
                ensure!(std::mem::take(&mut self.tally).end() == (objects, sha256), "its checksum is wrong");
                self.next_line()?.map_or(Ok(None), |_| bail!("something follows its end"))
            }
            Err(_) => bail!("this line is damaged"),
        };
        read().map_err(|error| anyhow!("line {}: {error}; use an undamaged copy of the snapshot", self.line))
    }

    fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let mut line = Vec::new();
            if (&mut self.file).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
            self.line += 1;
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line));
            }
        }
    }
}

/// Reads all of it, to tell whether it is whole.
pub fn check(file: impl Read) -> Result<Summary> {
    let (mut reader, mut summary) = Reader::new(file)?;
    while reader.next()?.is_some() {
        summary.objects += 1;
    }
    Ok(summary)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"subletSnapshot":1,"tenant":"alpha","taken":"1970-01-01T00:00:00Z"}
{"key":"/registry/a","value":"AP8="}
{"objects":1,"sha256":"8497b37984ef86a3aa5989161e9386c85a44d50fb9753138394e848faa955cf4"}
"#;

    #[test]
    fn what_is_written_reads_back_however_it_was_saved() {
        let mut writer = Writer::new(Vec::new(), "alpha", "alpha", Timestamp::UNIX_EPOCH).unwrap();
        writer.add(b"/registry/a", &[0, 255]).unwrap();
        assert_eq!(String::from_utf8(writer.end().unwrap()).unwrap(), FORMAT_1);
        for saved in [FORMAT_1.to_owned(), format!("\u{feff}{}\r\n", FORMAT_1.replace('\n', "\r\n"))] {
            let (mut reader, _) = Reader::new(saved.as_bytes()).unwrap();
            assert_eq!(
                (reader.next().unwrap(), reader.next().unwrap()),
                (Some(("/registry/a".into(), vec![0, 255])), None)
            );
        }
    }

    #[test]
    fn damage_is_named_with_its_line() {
        let lines: Vec<_> = FORMAT_1.lines().collect();
        for (text, reason) in [
            ("kind: Pod".to_owned(), "line 1: this is no snapshot"),
            (FORMAT_1.replace(":1,\"tenant", ":2,\"tenant"), "it has format 2"),
            (lines[..2].join("\n"), "line 2: it ends too early"),
            (FORMAT_1.replace("AP8=", "AP4="), "line 3: its checksum is wrong"),
            (FORMAT_1.replace("AP8=", "A"), "line 2: this line is damaged"),
            (FORMAT_1.replace("/registry/", "/"), "line 2: this is no object"),
            (FORMAT_1.repeat(2), "line 4: something follows its end"),
        ] {
            let error = check(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}

//! CSV files, read by the names of their columns.

use std::ops::RangeInclusive;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::Error;
use crate::sources::read_text;

/// The names that a column may have. Errors use the first.
pub type Column = &'static [&'static str];

/// How far down the header may be, below a title or notes.
const MAX_TITLE_ROWS: usize = 20;
/// A row takes far more memory than its text, so the size of the file is no bound.
const MAX_ROWS: usize = 1_000_000;

pub struct Table {
    file: String,
    /// Where commas mark decimals, spreadsheets use semicolons, and `1.500` may mean 1500.
    has_semicolons: bool,
    header: Vec<String>,
    /// Each with its line.
    records: Vec<(u64, StringRecord)>,
}

impl Table {
    /// The header is the first row that has all of `required`. Case, blanks and dashes in it do not matter.
    pub fn read(path: &Path, required: &[Column]) -> Result<Self, Error> {
        let (file, text) = read_text(path)?;
        Self::parse(file, &text, required)
    }

    fn parse(file: String, text: &str, required: &[Column]) -> Result<Self, Error> {
        // The line numbers of the CSV crate are right only with plain line feeds.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut missing = required.to_vec();
        for delimiter in *b",;\t" {
            let mut reader = ReaderBuilder::new();
            let reader = reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
            let mut records = reader.from_reader(text.as_bytes()).into_records();
            for row in 0..MAX_TITLE_ROWS {
                let Some(Ok(record)) = records.next() else { break };
                let header: Vec<_> = record.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect();
                let absent =
                    required.iter().copied().filter(|names| !header.iter().any(|name| names.contains(&name.as_str())));
                let absent: Vec<_> = absent.collect();
                if absent.is_empty() {
                    let records =
                        records.filter(|record| !record.as_ref().is_ok_and(|cells| cells.iter().all(str::is_empty)));
                    let records = records.map(|record| record.map(|record| (line_of(&record, &text), record)));
                    let records = records.take(MAX_ROWS + 1).collect::<Result<_, _>>();
                    let records = records.map_err(|error| Error::in_file(&file, error))?;
                    return Self { file, has_semicolons: delimiter == b';', header, records }.checked(&text);
                }
                if absent.len() < missing.len() || row == 0 && absent.len() == missing.len() {
                    missing = absent;
                }
            }
        }
        let names: Vec<_> = missing.iter().map(|names| names[0]).collect();
        Err(Error::in_file(
            file,
            format!("its header lacks the column {}; add that, as CSV", names.join(" and the column ")),
        ))
    }

    fn checked(self, text: &str) -> Result<Self, Error> {
        if self.records.is_empty() {
            return Err(Error::in_file(&self.file, "it has no row below its header"));
        }
        if self.records.len() > MAX_ROWS {
            return Err(Error::in_file(&self.file, format!("it has more than {MAX_ROWS} rows; use a part of it")));
        }
        // The CSV crate lets an open quote run to the end of the file.
        let swallows = |row: &Row| {
            let rest = &text.as_bytes()[row.record.position().map_or(0, |at| at.byte() as usize)..];
            row.record.as_slice().contains('\n') && rest.iter().filter(|byte| **byte == b'"').count() % 2 == 1
        };
        if let Some(row) = self.rows().last().filter(swallows) {
            return Err(row.error("a quote in this row is never closed; close it"));
        }
        let is_too_long = |row: &Row| row.record.iter().skip(self.header.len()).any(|cell| !cell.is_empty());
        let error = self
            .rows()
            .find(is_too_long)
            .map(|row| row.error("this row has more cells than the header; put a value with a comma in quotes"));
        error.map_or(Ok(self), Err)
    }

    pub fn has(&self, column: Column) -> bool {
        self.place(column).is_some()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.records.iter().map(|(line, record)| Row { table: self, line: *line, record })
    }

    fn place(&self, column: Column) -> Option<usize> {
        column.iter().find_map(|name| self.header.iter().position(|other| other == name))
    }
}

/// A record's position is before the empty lines above it.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    let skipped = |byte: u64| text.as_bytes()[byte as usize..].iter().take_while(|byte| **byte == b'\n').count() as u64;
    record.position().map_or(0, |at| at.line() + skipped(at.byte()))
}

pub struct Row<'a> {
    table: &'a Table,
    line: u64,
    record: &'a StringRecord,
}

impl<'a> Row<'a> {
    /// `None` for an empty cell, or a column that the file does not have.
    pub fn optional(&self, column: Column) -> Option<&'a str> {
        self.record.get(self.table.place(column)?).filter(|cell| !cell.is_empty())
    }

    pub fn text(&self, column: Column) -> Result<&'a str, Error> {
        self.optional(column)
            .ok_or_else(|| self.error(format!("{} is empty; fill it in, or remove the row", self.name(column))))
    }

    pub fn number(&self, column: Column, range: RangeInclusive<u64>) -> Result<f64, Error> {
        self.parsed(column, range, "number", |_| true)
    }

    pub fn count(&self, column: Column, range: RangeInclusive<u64>) -> Result<u64, Error> {
        self.parsed(column, range, "whole number", |number| number.fract() == 0.0).map(|count| count as u64)
    }

    pub fn error(&self, message: impl ToString) -> Error {
        Error { file: self.table.file.clone(), line: Some(self.line), message: message.to_string() }
    }

    fn parsed(
        &self,
        column: Column,
        range: RangeInclusive<u64>,
        kind: &str,
        is_fit: fn(f64) -> bool,
    ) -> Result<f64, Error> {
        let (text, (least, most)) = (self.text(column)?, range.into_inner());
        let number =
            text.parse().ok().filter(|number| (least as f64..=most as f64).contains(number) && is_fit(*number));
        let is_ambiguous = self.table.has_semicolons
            && matches!(text.split_once('.'), Some((whole, rest)) if whole.len() < 4 && rest.len() == 3);
        number.filter(|_| !is_ambiguous).ok_or_else(|| {
            let (name, text) = (self.name(column), text.chars().take(40).collect::<String>());
            self.error(format!(
                "{name} is {text:?}; write a plain {kind} from {least} to {most}, with no unit or separator"
            ))
        })
    }

    fn name(&self, column: Column) -> &str {
        self.table.place(column).map_or(column[0], |place| &self.table.header[place])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TENANT: Column = &["tenant", "vc"];
    const GPUS: Column = &["gpus", "num_gpu"];

    fn read(text: &str) -> Result<Vec<(String, u64)>, String> {
        let table = Table::parse("t.csv".into(), text, &[TENANT, GPUS]).map_err(|error| error.to_string())?;
        let rows = table.rows().map(|row| Ok((row.text(TENANT)?.into(), row.count(GPUS, 1..=8)?)));
        rows.collect::<Result<_, Error>>().map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one() {
        let messy = "Jobs of May;;\r\n;;\r\nNum GPU; VC ;note\r\n2.0;\"a;b\";\r\n;;\r\n8;c\r\n";
        assert_eq!(read(messy), Ok(vec![("a;b".into(), 2), ("c".into(), 8)]));
    }

    #[test]
    fn an_error_names_the_line_the_column_and_the_fix() {
        for (text, error) in [
            ("vc,gpus\r\na,1\r\nb,1.5\r\n", "t.csv:3: gpus is \"1.5\"; write a plain whole number from 1 to 8"),
            ("vc,gpus\n\n\nb,NaN\n", "t.csv:4: gpus is \"NaN\""),
            ("vc;gpus\na;1.000\n", "t.csv:2: gpus is \"1.000\""),
            ("vc,gpus,note\na,1,\"big\nb,2,\n", "t.csv:2: a quote in this row is never closed"),
            ("vc,gpus\n,1\n", "t.csv:2: vc is empty; fill it in"),
            ("vc,gpus\na,1,000\n", "t.csv:2: this row has more cells than the header"),
            ("vc,cards\na,1\n", "t.csv: its header lacks the column gpus;"),
            ("vc,gpus\n", "t.csv: it has no row below its header"),
        ] {
            let found = read(text).unwrap_err();
            assert!(found.starts_with(error), "{found}");
        }
    }
}

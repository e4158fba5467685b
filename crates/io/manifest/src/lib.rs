//! Reads every `-f` as kubectl reads it, and CSV tables, and remembers the line of each field. The
//! only crate that touches the YAML library, whose major versions move fast.

mod builtin;
mod config;
mod document;
mod error;
mod schema;
mod sources;
mod table;
mod yaml;

pub use builtin::StrictReader;
pub use config::{Config, ConfigReader, Located};
pub use document::Document;
pub use error::Error;
pub use schema::suggest;
pub use sources::read;
pub use table::{Column, Row, Table};
pub use yaml::{parse, to_yaml};

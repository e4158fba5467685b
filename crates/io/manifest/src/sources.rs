//! Files, folders and standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{Document, Error, parse};

const MAX_MEBIBYTES: u64 = 16;
/// For all files together.
const MAX_MEBIBYTES_IN_ALL: usize = 64;
const MAX_VALUES_IN_ALL: usize = 1_000_000;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Reads each path in turn. `-` is standard input; a folder stands for its YAML and JSON files.
pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Document>, Error> {
    let (mut documents, mut bytes, mut values) = (Vec::new(), 0, 0);
    for path in paths {
        let files = if path.is_dir() { files_in(path, recursive)? } else { vec![path.clone()] };
        for file in files {
            let (name, text) = read_text(&file)?;
            let too_much = |limit| {
                Error::in_file(&name, format!("with it, the files have more than {limit}; pass fewer at a time"))
            };
            bytes += text.len();
            if bytes > MAX_MEBIBYTES_IN_ALL << 20 {
                return Err(too_much(format!("{MAX_MEBIBYTES_IN_ALL} MiB")));
            }
            let parsed = parse(&name, &text)?;
            values += parsed.iter().map(|document| document.lines.count()).sum::<usize>();
            if values > MAX_VALUES_IN_ALL {
                return Err(too_much(format!("{MAX_VALUES_IN_ALL} values")));
            }
            documents.extend(parsed);
        }
    }
    Ok(documents)
}

fn files_in(folder: &Path, recursive: bool) -> Result<Vec<PathBuf>, Error> {
    let walk = WalkDir::new(folder).max_depth(if recursive { usize::MAX } else { 1 }).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk {
        let path = entry.map_err(|error| Error::in_file(folder.display(), error))?.into_path();
        if path.is_file() && path.extension().is_some_and(|ending| EXTENSIONS.iter().any(|e| ending == *e)) {
            files.push(path);
        }
    }
    if files.is_empty() {
        let message = "this folder holds no .yaml, .yml or .json file; -R reads the folders below it too";
        return Err(Error::in_file(folder.display(), message));
    }
    Ok(files)
}

/// Its name for messages, and its text.
pub(crate) fn read_text(path: &Path) -> Result<(String, String), Error> {
    let name = if path == Path::new("-") { "<stdin>".into() } else { path.display().to_string() };
    let text = if path == Path::new("-") { decode(&name, Ok(io::stdin())) } else { decode(&name, File::open(path)) };
    Ok((name, text?))
}

fn decode(name: &str, source: io::Result<impl Read>) -> Result<String, Error> {
    let max = MAX_MEBIBYTES << 20;
    let mut text = String::new();
    // Like kubectl, this follows a byte order mark, which Windows PowerShell writes with UTF-16.
    let decode = |source| encoding_rs_io::DecodeReaderBytes::new(source).take(max + 1).read_to_string(&mut text);
    match source.and_then(decode) {
        _ if text.len() as u64 > max => {
            Err(Error::in_file(name, format!("it is larger than {MAX_MEBIBYTES} MiB; split it")))
        }
        Ok(_) => Ok(text),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(Error::in_file(name, "it is not UTF-8 text; save it as UTF-8"))
        }
        Err(error) => Err(Error::in_file(name, format!("cannot be read: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_folder_is_its_manifests_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let utf16: Vec<u8> = "\u{feff}kind: A".encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::create_dir(folder.path().join("sub")).unwrap();
        fs::write(folder.path().join("b.json"), r#"{"kind": "B"}"#).unwrap();
        fs::write(folder.path().join("a.yml"), utf16).unwrap();
        fs::write(folder.path().join("notes.md"), "[not yaml").unwrap();
        fs::write(folder.path().join("sub/c.yaml"), "kind: C").unwrap();
        let kinds = |recursive| {
            let documents = read(&[folder.path().into()], recursive).unwrap();
            documents.iter().map(|d| d.object["kind"].as_str().unwrap()).collect::<String>()
        };
        assert_eq!((kinds(false), kinds(true)), ("AB".into(), "ABC".into()));
    }

    #[test]
    fn endless_input_is_refused() {
        let error = decode("big", Ok(io::repeat(b'#'))).unwrap_err();
        assert_eq!(error.to_string(), "big: it is larger than 16 MiB; split it");
    }
}

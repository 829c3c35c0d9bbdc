//! Reads a file with one JSON value on each line, without loading the whole file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use dynocap_client::{ErrorCode, Failure};
use serde::de::DeserializeOwned;

const MAX_LINE_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("Cannot read {}: {}.", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("{}:{line}: {why}. Expected {kind}.", path.display())]
    Malformed { path: PathBuf, line: usize, why: String, kind: &'static str },
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        let code = match error {
            ReadError::Io(..) => ErrorCode::OperationFailed,
            ReadError::Malformed { .. } => ErrorCode::InvalidUsage,
        };
        Self::new(code, error, "")
    }
}

pub struct Lines<'a> {
    path: &'a Path,
    /// A description of the expected file for error messages, such as "a report".
    kind: &'static str,
    reader: BufReader<File>,
    number: usize,
}

impl<'a> Lines<'a> {
    pub fn open(path: &'a Path, kind: &'static str) -> Result<Self, ReadError> {
        let file = File::open(path).map_err(|error| ReadError::Io(path.into(), error))?;
        Ok(Self { path, kind, reader: BufReader::new(file), number: 0 })
    }

    /// Reads the next value. Blank lines are skipped, and so is a last line that was only partly
    /// written.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ReadError> {
        loop {
            let mut line = Vec::new();
            self.number += 1;
            let read = self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            match read.map_err(|error| ReadError::Io(self.path.into(), error))? as u64 {
                0 => return Ok(None),
                MAX_LINE_BYTES => return Err(self.error_at_line("the line has over 1 GiB")),
                _ => {}
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            if text.starts_with(b"\xff\xfe") {
                return Err(self.error_at_line("it is UTF-16; save it as UTF-8"));
            }
            return match serde_json::from_slice(text) {
                _ if text.trim_ascii().is_empty() => continue,
                Ok(value) => Ok(Some(value)),
                Err(error) if error.is_eof() && !line.ends_with(b"\n") => Ok(None),
                Err(error) => Err(self.error_at_line(&error.to_string().replace(" line 1 ", " "))),
            };
        }
    }

    /// An error about the line that was read last.
    pub fn error_at_line(&self, why: &str) -> ReadError {
        let (path, line, kind) = (self.path.into(), self.number, self.kind);
        ReadError::Malformed { path, line, why: why.into(), kind }
    }
}

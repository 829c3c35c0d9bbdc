//! A machine's console: a log of bounded size, and its last lines for error messages.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// When the log grows past this size, its older half is discarded.
const LOG_BYTES: usize = 256 << 10;
const TAIL_LINES: usize = 20;
const TAIL_LINE_CHARS: usize = 300;

pub struct Console {
    log: File,
    text: Mutex<Vec<u8>>,
}

impl Console {
    pub fn create(log: &Path) -> io::Result<Self> {
        Ok(Self { log: File::create(log)?, text: Mutex::default() })
    }

    /// Appends to the log. Write errors are ignored, because the machine does not depend on its
    /// log.
    pub fn append(&self, data: &[u8]) {
        let mut text = self.text.lock().unwrap_or_else(PoisonError::into_inner);
        let mut written = text.len();
        text.extend_from_slice(data);
        if text.len() > LOG_BYTES {
            let excess = text.len() - LOG_BYTES / 2;
            text.drain(..excess);
            written = 0;
            let _ = self.log.set_len(0);
        }
        let _ = self.log.write_all_at(&text[written..], written as u64);
    }

    pub fn tail(&self) -> String {
        let text = self.text.lock().unwrap_or_else(PoisonError::into_inner);
        let text = String::from_utf8_lossy(&text);
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].iter();
        tail.map(|line| printable(line.trim_end())).collect::<Vec<_>>().join("\n")
    }
}

/// Truncates a line from the guest and replaces its control characters, so it is safe to print.
pub fn printable(line: &str) -> String {
    let harmless = |c: char| if c.is_control() { ' ' } else { c };
    line.chars().take(TAIL_LINE_CHARS).map(harmless).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded_and_the_tail_is_plain_text() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("console.log");
        let console = Console::create(&path).unwrap();
        for line in 0..100_000 {
            console.append(format!("line {line}\r\n").as_bytes());
        }
        console.append(b"\x1b]0;title\x07panic\n");

        let log = std::fs::read(path).unwrap();
        assert!((LOG_BYTES / 2..=LOG_BYTES).contains(&log.len()));
        assert!(log.ends_with(b"line 99999\r\n\x1b]0;title\x07panic\n"));
        assert_eq!(console.tail().lines().count(), TAIL_LINES);
        assert!(console.tail().ends_with("line 99999\n ]0;title panic"));
    }
}

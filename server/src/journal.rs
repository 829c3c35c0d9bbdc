//! Stores one command's output on disk, in order. A long journal keeps only its start and its end.
//!
//! A journal is a directory of segments. A segment's name is the number of output bytes before the
//! segment. The first segment and the last two are kept. A segment is a sequence of frames, each
//! with the stream (1 or 2), a little-endian `u32` length, and the bytes. The reader ignores a
//! frame that a crash truncated.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;

use crate::disk_quota::{DiskQuota, Priority};

const SEGMENT_BYTES: u64 = 16 << 20;
const HEADER_BYTES: usize = 5;
/// The disk space that a new segment may need beyond its content: a partly filled block, and the
/// parent directories.
const SEGMENT_OVERHEAD: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout = 1,
    Stderr = 2,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Output(Stream, Bytes),
    Omitted(u64),
}

pub struct Writer {
    directory: PathBuf,
    quota: DiskQuota,
    segment_bytes: u64,
    /// The segment being written, and its size.
    current: Option<(File, u64)>,
    /// The names of the kept segments.
    kept: Vec<u64>,
    total: u64,
    dropped: bool,
    broken: bool,
    hit_quota: bool,
}

impl Writer {
    /// Creates a writer. No file is created until the command prints something.
    pub fn new(directory: PathBuf, quota: DiskQuota) -> Self {
        Self {
            directory,
            quota,
            segment_bytes: SEGMENT_BYTES,
            current: None,
            kept: Vec::new(),
            total: 0,
            dropped: false,
            broken: false,
            hit_quota: false,
        }
    }

    /// Appends output. A write error or a full quota ends the journal but not the command, because
    /// the command's live output matters more.
    pub fn append(&mut self, stream: Stream, data: &[u8]) {
        if self.broken || self.hit_quota || data.is_empty() {
            return;
        }
        let has_segment = self.current.as_ref().is_some_and(|(_, size)| *size < self.segment_bytes);
        let overhead = HEADER_BYTES as u64 + if has_segment { 0 } else { SEGMENT_OVERHEAD };
        let reservation = self.quota.reservation();
        if reservation.grow(data.len() as u64 + overhead, Priority::Bulk).is_err() {
            self.hit_quota = true;
        } else if let Err(error) = self.try_append(stream, data) {
            tracing::warn!(%error, directory = %self.directory.display(), "a log ends early");
            self.broken = true;
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.dropped || self.broken || self.hit_quota
    }

    pub fn hit_quota(&self) -> bool {
        self.hit_quota
    }

    fn try_append(&mut self, stream: Stream, data: &[u8]) -> io::Result<()> {
        let (mut file, size) = match self.current.take() {
            Some((file, size)) if size < self.segment_bytes => (file, size),
            _ => (self.next_segment()?, 0),
        };
        let frame = [&[stream as u8][..], &(data.len() as u32).to_le_bytes(), data].concat();
        file.write_all(&frame)?;
        self.total += data.len() as u64;
        self.current = Some((file, size + frame.len() as u64));
        Ok(())
    }

    fn next_segment(&mut self) -> io::Result<File> {
        fs::create_dir_all(&self.directory)?;
        let file = File::create(self.directory.join(self.total.to_string()))?;
        self.kept.push(self.total);
        if self.kept.len() > 3 {
            self.dropped = true;
            fs::remove_file(self.directory.join(self.kept.remove(1).to_string()))?;
        }
        Ok(file)
    }
}

/// Reads a journal, which may still be growing.
pub struct Reader {
    directory: PathBuf,
    /// The name, file and read offset of the current segment.
    current: Option<(u64, File, u64)>,
    /// Output bytes read or omitted so far.
    total: u64,
}

impl Reader {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, current: None, total: 0 }
    }

    /// The next piece, or `None` at the end of what has been written so far.
    pub fn read(&mut self) -> io::Result<Option<Piece>> {
        loop {
            if let Some(piece) = self.frame()? {
                return Ok(Some(piece));
            }
            let Some(next) = self.next_segment()? else { return Ok(None) };
            // The writer may have appended to this segment just before starting the next segment.
            if let Some(piece) = self.frame()? {
                return Ok(Some(piece));
            }
            match File::open(self.directory.join(next.to_string())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => self.current = Some((next, file?, 0)),
            }
            let omitted = next.saturating_sub(std::mem::replace(&mut self.total, next));
            if omitted > 0 {
                return Ok(Some(Piece::Omitted(omitted)));
            }
        }
    }

    fn frame(&mut self) -> io::Result<Option<Piece>> {
        let Some((_, file, place)) = &mut self.current else { return Ok(None) };
        let size = file.metadata()?.len();
        let start = *place + HEADER_BYTES as u64;
        if size < start {
            return Ok(None);
        }
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, *place)?;
        let [stream, length @ ..] = header;
        let length = u64::from(u32::from_le_bytes(length));
        if size < start + length {
            return Ok(None);
        }
        let mut data = vec![0; length as usize];
        file.read_exact_at(&mut data, start)?;
        *place = start + length;
        self.total += length;
        let stream = if stream == Stream::Stderr as u8 { Stream::Stderr } else { Stream::Stdout };
        Ok(Some(Piece::Output(stream, data.into())))
    }

    fn next_segment(&self) -> io::Result<Option<u64>> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let current = self.current.as_ref().map(|(name, ..)| *name);
        let names = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(names.filter(|&name| Some(name) > current).min())
    }
}

#[cfg(test)]
mod tests {
    use super::Stream::{Stderr, Stdout};
    use super::*;

    fn drain(reader: &mut Reader) -> Vec<Piece> {
        std::iter::from_fn(|| reader.read().unwrap()).collect()
    }

    fn out(text: &'static str) -> Piece {
        Piece::Output(Stdout, text.into())
    }

    #[test]
    fn a_follower_sees_both_streams_in_order() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("0");
        let mut writer = Writer::new(directory.clone(), DiskQuota::default());
        let mut reader = Reader::new(directory);
        assert_eq!(drain(&mut reader), []);
        writer.append(Stdout, b"a");
        writer.append(Stderr, b"b");
        assert_eq!(drain(&mut reader), [out("a"), Piece::Output(Stderr, "b".into())]);
        writer.append(Stdout, b"c");
        assert_eq!(drain(&mut reader), [out("c")]);
        assert!(!writer.is_truncated());
    }

    #[test]
    fn a_long_log_keeps_its_head_and_tail() {
        let scratch = tempfile::tempdir().unwrap();
        let mut writer =
            Writer { segment_bytes: 1, ..Writer::new(scratch.path().into(), DiskQuota::default()) };
        for text in ["head", "one", "two", "three", "four", "tail"] {
            writer.append(Stdout, text.as_bytes());
        }
        let pieces = drain(&mut Reader::new(scratch.path().into()));
        assert_eq!(pieces, [out("head"), Piece::Omitted(11), out("four"), out("tail")]);
        assert!(writer.is_truncated());
    }

    #[test]
    fn a_frame_cut_by_a_crash_is_not_read() {
        let scratch = tempfile::tempdir().unwrap();
        fs::write(scratch.path().join("0"), b"\x01\x02\0\0\0ok\x01\x09\0\0\0cut").unwrap();
        assert_eq!(drain(&mut Reader::new(scratch.path().into())), [out("ok")]);
    }
}

//! The file of a sandbox's events. Each is a little-endian `u32` length and a
//! `dynocap.v1.AuditEvent`, whose sequence number is its place in the file.

use std::fs::File;
use std::io::{self, BufReader, Read, Take};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use dynocap_proto::v1::audit_event::Event;
use dynocap_proto::v1::{AuditEvent, FileAccess};
use prost::Message;

use super::events::{self, MAX_EVENT_BYTES};
use super::renames::Renames;
use crate::disk_quota::{DiskQuota, Priority};

const MAX_BYTES: u64 = 128 << 20;
/// Events are written, and returned, in batches of about this size.
const BATCH_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 4;
const DAMAGED: &str = "The record's file is damaged here, so events may be lost.";

/// Why a record takes no more events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Limit,
    Quota,
    Renames,
    Disk,
}

impl Refusal {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Limit => "The record reached its limit of 128 MiB, and ends here.",
            Self::Quota => "This client's disk quota is full, so the record ends here.",
            Self::Renames => "Too many files were renamed to follow them, so the record ends here.",
            Self::Disk => "The host could not write to its disk, so the record ends here.",
        }
    }
}

pub struct Writer {
    file: File,
    quota: DiskQuota,
    max_bytes: u64,
    /// The length of the complete events. A failed write may have left more in the file.
    length: u64,
    last_time: i64,
    last_execution: u64,
    renames: Renames,
}

impl Writer {
    /// Opens or creates the file, and reads what the next events depend on.
    pub fn open(path: &Path, quota: DiskQuota) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let size = file.metadata()?.len();
        let mut reader = Reader::new(file.try_clone()?, size, None);
        let (length, last_time, last_execution, renames) = Default::default();
        let mut writer =
            Self { file, quota, max_bytes: MAX_BYTES, length, last_time, last_execution, renames };
        while let Some(event) = reader.next_stored()? {
            // A rename that does not fit was refused, and so is not in the file.
            let _ = writer.note(&event);
        }
        writer.length = reader.position;
        if writer.length < size {
            writer.append_gap(DAMAGED)?;
        }
        Ok(writer)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn last_execution(&self) -> u64 {
        self.last_execution
    }

    /// Appends events. The read of a renamed file is repeated for each of the file's earlier paths.
    pub fn append(&mut self, events: impl Iterator<Item = AuditEvent>) -> Result<(), Refusal> {
        let mut batch = Vec::new();
        for event in events {
            self.note(&event)?;
            self.add(&event, &mut batch)?;
            let Some(Event::FileAccess(access)) = event.event else { continue };
            for path in self.renames.also_read(&access) {
                let read = Event::FileAccess(FileAccess { path, ..access.clone() });
                self.add(&events::at(event.time_unix_nanos, read), &mut batch)?;
            }
        }
        self.write(&mut batch)
    }

    /// Appends a gap, even beyond the limit and the quota.
    pub fn append_gap(&mut self, reason: &str) -> io::Result<()> {
        let mut frame = Vec::new();
        encode(&events::at(self.last_time, events::gap(reason, None)), &mut frame);
        self.file.write_all_at(&frame, self.length)?;
        self.length += frame.len() as u64;
        self.file.set_len(self.length)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn note(&mut self, event: &AuditEvent) -> Result<(), Refusal> {
        self.last_time = event.time_unix_nanos;
        match &event.event {
            Some(Event::Execution(it)) => self.last_execution = self.last_execution.max(it.id),
            Some(Event::FileAccess(it)) if !self.renames.note(it) => return Err(Refusal::Renames),
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, event: &AuditEvent, batch: &mut Vec<u8>) -> Result<(), Refusal> {
        encode(event, batch);
        if batch.len() < BATCH_BYTES { Ok(()) } else { self.write(batch) }
    }

    fn write(&mut self, batch: &mut Vec<u8>) -> Result<(), Refusal> {
        let bytes = batch.len() as u64;
        if self.length + bytes > self.max_bytes {
            return Err(Refusal::Limit);
        }
        let reservation = self.quota.reservation();
        reservation.grow(bytes, Priority::Bulk).map_err(|_| Refusal::Quota)?;
        self.file.write_all_at(batch, self.length).map_err(|error| {
            tracing::warn!(%error, "an audit record ends early");
            Refusal::Disk
        })?;
        self.length += bytes;
        batch.clear();
        Ok(())
    }
}

fn encode(event: &AuditEvent, frames: &mut Vec<u8>) {
    let encoded = event.encode_to_vec();
    frames.extend((encoded.len() as u32).to_le_bytes());
    frames.extend(encoded);
}

pub struct Reader {
    file: BufReader<Take<File>>,
    length: u64,
    /// The end of the last complete event.
    position: u64,
    /// The reason for a gap after the file's events.
    last_gap: Option<&'static str>,
    is_done: bool,
    count: u64,
    last_time: i64,
}

impl Reader {
    /// Reads the first `length` bytes of a file that has just been opened.
    pub(super) fn new(file: File, length: u64, last_gap: Option<&'static str>) -> Self {
        let file = BufReader::with_capacity(BATCH_BYTES, file.take(length));
        Self { file, length, position: 0, last_gap, is_done: false, count: 0, last_time: 0 }
    }

    /// Returns the next events, or none at the end. This function blocks.
    pub fn read(&mut self) -> io::Result<Vec<AuditEvent>> {
        let (mut batch, start) = (Vec::new(), self.position);
        while !self.is_done && self.position - start < BATCH_BYTES as u64 {
            let event = self.next_stored()?.or_else(|| {
                self.is_done = true;
                let reason = self.last_gap.or((self.position < self.length).then_some(DAMAGED))?;
                Some(events::at(self.last_time, events::gap(reason, None)))
            });
            let Some(event) = event else { break };
            self.last_time = event.time_unix_nanos;
            batch.push(AuditEvent { sequence: self.count, ..event });
            self.count += 1;
        }
        Ok(batch)
    }

    /// Returns `None` at the end of the file, and where the file is cut off or damaged.
    fn next_stored(&mut self) -> io::Result<Option<AuditEvent>> {
        let Some(left) = (self.length - self.position).checked_sub(HEADER_BYTES as u64) else {
            return Ok(None);
        };
        let mut header = [0; HEADER_BYTES];
        self.file.read_exact(&mut header)?;
        let size = u32::from_le_bytes(header) as usize;
        if size > MAX_EVENT_BYTES || size as u64 > left {
            return Ok(None);
        }
        let mut frame = vec![0; size];
        self.file.read_exact(&mut frame)?;
        let event = AuditEvent::decode(Bytes::from(frame)).ok().filter(|it| it.event.is_some());
        self.position += event.as_ref().map_or(0, |_| (HEADER_BYTES + size) as u64);
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use dynocap_guest_protocol::{self as wire, audit_event::Event as GuestEvent};
    use dynocap_proto::v1::AccessKind;

    use super::*;

    fn access(kind: AccessKind, path: &'static str, previous: Option<&'static str>) -> AuditEvent {
        let (path, previous_path) = (path.into(), previous.map(Into::into));
        let access = FileAccess { kind: kind.into(), path, previous_path, ..Default::default() };
        events::at(1, Event::FileAccess(access))
    }

    fn read(path: &'static str) -> AuditEvent {
        access(AccessKind::Read, path, None)
    }

    /// The path of each access, and the reason of each gap.
    fn stored(path: &Path) -> Vec<String> {
        let mut reader =
            Reader::new(File::open(path).unwrap(), path.metadata().unwrap().len(), None);
        let describe = |event: AuditEvent| match event.event.unwrap() {
            Event::FileAccess(access) => String::from_utf8(access.path.into()).unwrap(),
            Event::Gap(gap) => gap.reason,
            Event::Execution(execution) => execution.id.to_string(),
        };
        reader.read().unwrap().into_iter().map(describe).collect()
    }

    #[test]
    fn a_file_that_is_cut_anywhere_or_ends_in_zeroes_has_a_gap_and_can_be_continued() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = || Writer::open(file.path(), DiskQuota::default()).unwrap();
        let mut writer = open();
        writer.append([read("a")].into_iter()).unwrap();
        let first = writer.length() as usize;
        writer.append([read("b")].into_iter()).unwrap();
        let whole = std::fs::read(file.path()).unwrap();
        let cuts = (first + 1..whole.len()).map(|end| whole[..end].to_vec());
        for damaged in cuts.chain([[&whole[..first], &[0; 4096]].concat()]) {
            std::fs::write(file.path(), damaged).unwrap();
            assert_eq!(stored(file.path()), ["a", DAMAGED]);
            open().append([read("c")].into_iter()).unwrap();
            assert_eq!(stored(file.path()), ["a", DAMAGED, "c"]);
        }
    }

    #[test]
    fn the_limit_and_the_quota_refuse_events_but_not_the_gap() {
        let quota = DiskQuota::new(1600, || 1600);
        for (quota, max_bytes, refusal) in
            [(DiskQuota::default(), 10, Refusal::Limit), (quota, MAX_BYTES, Refusal::Quota)]
        {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut writer = Writer { max_bytes, ..Writer::open(file.path(), quota).unwrap() };
            assert_eq!(writer.append([read("a")].into_iter()), Err(refusal));
            writer.append_gap(refusal.reason()).unwrap();
            assert_eq!(stored(file.path()), [refusal.reason()]);
        }
    }

    #[test]
    fn a_file_is_read_under_its_earlier_paths_until_another_takes_its_place() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let moved = |from, to| access(AccessKind::Written, to, Some(from));
        for event in [moved("a", "b"), moved("b", "c"), read("c"), moved("d", "c"), read("c")] {
            let mut writer = Writer::open(file.path(), DiskQuota::default()).unwrap();
            writer.append([event].into_iter()).unwrap();
        }
        assert_eq!(stored(file.path()), ["b", "c", "c", "a", "b", "c", "c", "d"]);
    }

    #[test]
    fn what_a_guest_should_not_send_becomes_a_gap() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let huge = wire::Execution { argv: vec![vec![0; 3 << 20].into()], ..Default::default() };
        let sent = [
            None,
            Some(GuestEvent::Execution(huge)),
            Some(GuestEvent::FileAccess(Default::default())),
        ];
        let sent = sent.map(|event| wire::AuditEvent { unix_nanos: 0, event });
        let mut writer = Writer::open(file.path(), DiskQuota::default()).unwrap();
        writer.append(sent.into_iter().flat_map(events::from_guest)).unwrap();
        assert_eq!(stored(file.path()), ["The sandbox sent an invalid event."; 3]);
    }
}

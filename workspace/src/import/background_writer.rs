//! Writes a layer on a background thread. Reading many files takes about as long as hashing and
//! writing them, so with two cores the thread nearly halves the time of a copy.

use std::io::{self, Read};
use std::iter::Peekable;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::{mem, panic};

use dynocap_layer::{Layer, LayerError, LayerWriter, Meta};

use super::reuse::{Reuse, Stamps};

const CHUNK_BYTES: u64 = 64 << 10;
/// Steps are sent in batches, because waking the other thread costs more than writing a small file.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_STEPS: usize = 512;
const QUEUED_BATCHES: usize = 8;

enum Step {
    Dir(Vec<u8>, Meta),
    Symlink(Vec<u8>, Meta, Vec<u8>),
    /// A file whose content is in the `Chunk` steps that follow.
    File(Vec<u8>, Meta),
    Chunk(io::Cursor<Vec<u8>>),
    Keep(Vec<u8>),
    Remove(Vec<u8>),
}

/// Like a [`LayerWriter`], except that a write error is returned by a later call.
pub struct BackgroundWriter {
    pub reuse: Reuse,
    batch: Vec<Step>,
    batch_bytes: usize,
    running: Option<(SyncSender<Vec<Step>>, JoinHandle<Written>)>,
}

type Written = Result<LayerWriter, LayerError>;

impl BackgroundWriter {
    pub fn new(writer: LayerWriter, reuse: Reuse) -> Self {
        let (sender, receiver) = mpsc::sync_channel(QUEUED_BATCHES);
        let thread = thread::spawn(move || write(writer, receiver.into_iter().flatten()));
        Self { reuse, batch: Vec::new(), batch_bytes: 0, running: Some((sender, thread)) }
    }

    /// Keeps the spare layer's copy of a file.
    pub fn keep(&mut self, path: &[u8]) -> Result<(), LayerError> {
        self.push(Step::Keep(path.to_vec()))
    }

    pub fn add_dir(&mut self, path: &[u8], meta: Meta) -> Result<(), LayerError> {
        self.push(Step::Dir(path.to_vec(), meta))
    }

    pub fn add_symlink(
        &mut self,
        path: &[u8],
        meta: Meta,
        target: Vec<u8>,
    ) -> Result<(), LayerError> {
        self.push(Step::Symlink(path.to_vec(), meta, target))
    }

    /// Adds a file. At most `size` bytes are read, so that the copy ends even if the file keeps
    /// growing.
    pub fn add_file(
        &mut self,
        path: &[u8],
        meta: Meta,
        mut size: u64,
        mut content: impl Read,
    ) -> Result<(), LayerError> {
        self.push(Step::File(path.to_vec(), meta))?;
        while size > 0 {
            let mut chunk = vec![0; size.min(CHUNK_BYTES) as usize];
            match content.read(&mut chunk) {
                Ok(0) => break,
                Ok(read) => chunk.truncate(read),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(source) => {
                    self.remove(path)?;
                    return Err(LayerError::Content { path: path.into(), source });
                }
            }
            size -= chunk.len() as u64;
            self.batch_bytes += chunk.len();
            self.push(Step::Chunk(io::Cursor::new(chunk)))?;
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &[u8]) -> Result<(), LayerError> {
        self.push(Step::Remove(path.to_vec()))
    }

    pub fn finish(mut self) -> Result<(Layer, Stamps), LayerError> {
        self.send()?;
        let layer = self.stop().expect("nothing is called after a failure")?.finish()?;
        Ok((layer, mem::take(&mut self.reuse.stamps)))
    }

    fn push(&mut self, step: Step) -> Result<(), LayerError> {
        self.batch.push(step);
        let is_full = self.batch_bytes >= BATCH_BYTES || self.batch.len() >= BATCH_STEPS;
        if is_full { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<(), LayerError> {
        self.batch_bytes = 0;
        let batch = mem::take(&mut self.batch);
        if self.running.as_ref().is_some_and(|(sender, _)| sender.send(batch).is_ok()) {
            return Ok(());
        }
        // The thread closes the channel only when it has failed.
        self.stop().expect("nothing is called after a failure").map(drop)
    }

    fn stop(&mut self) -> Option<Written> {
        let (sender, thread) = self.running.take()?;
        drop(sender);
        Some(thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

impl Drop for BackgroundWriter {
    /// Waits for the thread, so that an unfinished layer has been deleted when the drop returns.
    fn drop(&mut self) {
        self.stop();
    }
}

fn write(mut writer: LayerWriter, steps: impl Iterator<Item = Step>) -> Written {
    let mut steps = steps.peekable();
    while let Some(step) = steps.next() {
        match step {
            Step::Dir(path, meta) => writer.add_dir(&path, meta)?,
            Step::Symlink(path, meta, target) => writer.add_symlink(&path, meta, &target)?,
            Step::File(path, meta) => writer.add_file(&path, meta, Chunks(&mut steps))?,
            Step::Chunk(_) => unreachable!("a file takes all of its chunks"),
            Step::Keep(path) => writer.keep(&path)?,
            Step::Remove(path) => writer.remove(&path),
        }
    }
    Ok(writer)
}

struct Chunks<'a, I: Iterator>(&'a mut Peekable<I>);

impl<I: Iterator<Item = Step>> Read for Chunks<'_, I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(Step::Chunk(chunk)) = self.0.peek_mut() else { return Ok(0) };
        let read = chunk.read(buffer)?;
        if chunk.position() == chunk.get_ref().len() as u64 {
            self.0.next();
        }
        Ok(read)
    }
}

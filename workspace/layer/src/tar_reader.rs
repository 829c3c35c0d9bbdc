//! Reads the entries of a tar archive that is not trusted, in bounded memory.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;

/// The most that may lie between one entry's content and the next one's.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub type TarEntry<'a, R> = tar::Entry<'a, Capped<R>>;

/// The `tar` crate holds an entry's long name, extensions and sparse map in memory, whatever their
/// size. This reader fails once they pass 1 MiB.
pub struct TarReader<R: Read> {
    archive: tar::Archive<Capped<R>>,
    limit: Rc<Cell<u64>>,
}

impl<R: Read> TarReader<R> {
    #[expect(clippy::disallowed_methods, reason = "`Capped` limits the headers")]
    pub fn new(inner: R) -> Self {
        let limit = Rc::new(Cell::new(MAX_HEADER_BYTES));
        let capped = Capped { inner, position: 0, limit: limit.clone() };
        Self { archive: tar::Archive::new(capped), limit }
    }

    pub fn entries(&mut self) -> io::Result<impl Iterator<Item = io::Result<TarEntry<'_, R>>>> {
        Ok(self.archive.entries()?.map(|entry| allow_content(entry?, &self.limit)))
    }

    /// Reads the padding after the last entry. A stream reports its sender's failure only there.
    pub fn finish(self) -> io::Result<()> {
        let rest = self.archive.into_inner().inner;
        io::copy(&mut rest.take(MAX_HEADER_BYTES), &mut io::sink()).map(drop)
    }
}

impl<R: Read + Seek> TarReader<R> {
    /// As [`Self::entries`], but seeks past content that is not read.
    pub fn entries_with_seek(
        &mut self,
    ) -> io::Result<impl Iterator<Item = io::Result<TarEntry<'_, R>>>> {
        Ok(self.archive.entries_with_seek()?.map(|entry| allow_content(entry?, &self.limit)))
    }
}

/// Moves the limit past this entry's content and the next entry's headers.
fn allow_content<'a, R: Read>(
    mut entry: TarEntry<'a, R>,
    limit: &Cell<u64>,
) -> io::Result<TarEntry<'a, R>> {
    let stored = if !entry.header().entry_type().is_gnu_sparse() {
        entry.size()
    } else if entry.pax_extensions()?.is_none() {
        // A sparse file's `size` includes its holes, which take no room in the archive.
        entry.header().entry_size()?
    } else {
        return Err(invalid("a sparse file has both GNU and PAX headers"));
    };
    limit.set(entry.raw_file_position().saturating_add(stored).saturating_add(MAX_HEADER_BYTES));
    Ok(entry)
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// A reader that fails past a position, which [`TarReader`] moves on with each entry.
pub struct Capped<R> {
    inner: R,
    position: u64,
    limit: Rc<Cell<u64>>,
}

impl<R: Read> Read for Capped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.position += read as u64;
        if self.position > self.limit.get() {
            return Err(invalid("an entry's header is over 1 MiB"));
        }
        Ok(read)
    }
}

impl<R: Seek> Seek for Capped<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.inner.seek(to)?;
        Ok(self.position)
    }
}

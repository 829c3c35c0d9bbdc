//! Applies a section's binary hunks, and checks the blob ids as `git apply` does.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use flate2::read::ZlibDecoder;

use super::header::Header;
use super::{Lines, Source, number};
use crate::export::patch::{base85, delta, invalid};
use crate::export::spool;
use crate::git::object::{Format, ObjectId};

pub fn apply(
    lines: &mut Lines<impl BufRead>,
    header: &Header,
    source: &Source<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (old_id, new_id) =
        header.ids.as_ref().ok_or_else(|| invalid("an index line is missing"))?;
    let is_sha1 = old_id.len() == 2 * Format::Sha1.id_len();
    let format = if is_sha1 { Format::Sha1 } else { Format::Sha256 };
    let check = |computed: ObjectId, exists: bool, stated: &[u8]| {
        let expected = if exists { computed } else { format.null_id() };
        if expected.to_string().as_bytes() != stated {
            return Err(invalid(format!("a blob id of {:?} is wrong", header.new_path)));
        }
        Ok(())
    };
    let mut imported = format.blob_hasher(source.size());
    spool::copy(source.open(), &mut imported)?;
    check(imported.finish(), header.old_path.is_some(), old_id)?;

    lines.advance()?;
    check(hunk(lines, source, format, out)?, header.new_path.is_some(), new_id)?;
    if lines.field("literal ").is_some() {
        let reversed = hunk(lines, source, format, &mut io::sink())?;
        check(reversed, header.old_path.is_some(), old_id)?;
    }
    Ok(())
}

/// Applies one hunk, and returns the blob id of the resulting content. The id also covers the size.
fn hunk(
    lines: &mut Lines<impl BufRead>,
    source: &Source<'_>,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<ObjectId> {
    let is_delta = lines.field("delta ").is_some();
    let stated = lines.field(if is_delta { "delta " } else { "literal " });
    let stated: u64 = number(stated.unwrap_or_default())?;
    let zlib = ZlibDecoder::new(base85::Decoder::new(&mut lines.input));
    let mut data = BufReader::with_capacity(spool::BUFFER, zlib).take(stated);
    if is_delta && delta::read_size(&mut data)? != source.size() {
        return Err(invalid("a delta is for a file of another size"));
    }
    let size = if is_delta { delta::read_size(&mut data)? } else { stated };
    let mut id = format.blob_hasher(size);
    let mut both = BufWriter::with_capacity(spool::BUFFER, Tee(&mut id, out));
    if is_delta {
        delta::apply(&mut data, source.open(), size, &mut both)?;
    } else {
        io::copy(&mut data, &mut both)?;
    }
    both.flush()?;
    drop(both);

    let is_short = data.limit() > 0;
    let mut rest = data.into_inner();
    // Reading past the end checks zlib's checksum, and then consumes the blank line.
    if is_short || rest.read(&mut [0])? > 0 || rest.into_inner().into_inner().read(&mut [0])? > 0 {
        return Err(invalid("a binary hunk has the wrong size"));
    }
    lines.advance()?;
    Ok(id.finish())
}

struct Tee<A, B>(A, B);

impl<A: Write, B: Write> Write for Tee<A, B> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write_all(data)?;
        self.1.write_all(data)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

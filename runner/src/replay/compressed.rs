//! Decompresses a body's `Content-Encoding`, and searches the archives that a job downloads.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use super::bodies::MAX_STORED_BYTES;
use crate::redact::Redactor;

/// A conda package is a ZIP archive of compressed tar archives, and may itself be compressed.
const MAX_LAYERS: usize = 4;

pub type Reader<'a> = Box<dyn Read + 'a>;

/// Returns a reader that decodes the body's `Content-Encoding`, or `None` for an unknown encoding.
pub fn decoder<'a>(raw: Reader<'a>, encoding: &str) -> Option<Reader<'a>> {
    // The header lists the encodings in the order in which they were applied.
    encoding.to_lowercase().rsplit(',').try_fold(raw, |raw, name| -> Option<Reader> {
        Some(match name.trim() {
            "" | "identity" => raw,
            "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            "deflate" => inflater(raw)?,
            "br" => Box::new(brotli_decompressor::Decompressor::new(raw, 4096)),
            "zstd" => Box::new(zstd::Decoder::new(raw).ok()?),
            _ => return None,
        })
    })
}

/// Some servers leave out the zlib header that `deflate` calls for, and clients accept that.
fn inflater(raw: Reader) -> Option<Reader> {
    let mut raw = BufReader::new(raw);
    let header = raw.fill_buf().ok()?.first_chunk().map(|&bytes| u16::from_be_bytes(bytes));
    Some(
        match header.is_some_and(|header| header & 0x0f00 == 0x0800 && header.is_multiple_of(31)) {
            true => Box::new(flate2::read::ZlibDecoder::new(raw)),
            false => Box::new(flate2::read::DeflateDecoder::new(raw)),
        },
    )
}

/// Returns the secrets in the readable part of a gzip, xz, zstd or ZIP file. The set is empty for
/// other files.
pub fn secrets_inside(mut file: &File, redactor: &Redactor) -> io::Result<BTreeSet<String>> {
    let (mut found, mut start) = (BTreeSet::new(), Vec::new());
    if redactor.secrets().next().is_none() {
        return Ok(found);
    }
    file.rewind()?;
    file.take(8).read_to_end(&mut start)?;
    file.rewind()?;
    // Errors are ignored. An interrupted download is damaged, but its readable part is still
    // searched.
    let mut search = |content: Reader| {
        let _ = unpacked(content, MAX_LAYERS)
            .and_then(|inside| redactor.search(&mut inside.take(MAX_STORED_BYTES), &mut found));
    };
    if format(&start).is_some() {
        search(Box::new(file));
    } else if start.starts_with(b"PK")
        && let Ok(mut archive) = zip::ZipArchive::new(BufReader::new(file))
    {
        for index in 0..archive.len() {
            archive.by_index(index).into_iter().for_each(|member| search(Box::new(member)));
        }
    }
    Ok(found)
}

enum Format {
    Gzip,
    Xz,
    Zstd,
}

fn format(start: &[u8]) -> Option<Format> {
    match start {
        [0x1f, 0x8b, ..] => Some(Format::Gzip),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Format::Xz),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Format::Zstd),
        _ => None,
    }
}

/// Removes up to `layers` layers of compression from `content`.
fn unpacked(content: Reader, layers: usize) -> io::Result<Reader> {
    let mut content = BufReader::new(content);
    let inside: Reader = match format(content.fill_buf()?).filter(|_| layers > 0) {
        Some(Format::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(content)),
        Some(Format::Xz) => Box::new(liblzma::read::XzDecoder::new_multi_decoder(content)),
        Some(Format::Zstd) => Box::new(zstd::Decoder::new(content)?),
        None => return Ok(Box::new(content)),
    };
    unpacked(inside, layers - 1)
}

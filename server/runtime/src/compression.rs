//! Reads data that may be compressed with xz, zstd or gzip.

use std::io::{self, BufRead, Read};

/// Decompresses `data` in the format that its first bytes indicate, or passes it through unchanged.
/// zstd and gzip data may consist of several concatenated streams.
pub(crate) fn decompress<'a>(mut data: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match data.fill_buf()? {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(liblzma::bufread::XzDecoder::new(data)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(data)?),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(data)),
        _ => Box::new(data),
    })
}

pub(crate) fn decompress_all(data: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    decompress(data)?.read_to_end(&mut plain)?;
    Ok(plain)
}

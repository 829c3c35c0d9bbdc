//! Git's binary deltas, for large files that were edited in place or appended to.
//!
//! A delta holds the old and new sizes, then instructions that copy a range of the old file or
//! insert up to 127 bytes. The deltas written here copy only blocks that did not move, so both
//! writing and applying can stream.

use std::io::{self, BufReader, Read, Write};

use super::invalid;
use crate::export::spool::BUFFER;

const BLOCK: u64 = 4096;
const MAX_INSERT: u64 = 127;
const MAX_COPY: u64 = 8 << 20;
/// The opcode of a copy instruction that has all four offset bytes and all three size bytes.
const COPY: u8 = 0xff;

/// A range of the new file that is either wholly unchanged or wholly new.
struct Run {
    unchanged: bool,
    length: u64,
}

pub struct Delta {
    header: Vec<u8>,
    runs: Vec<Run>,
}

impl Delta {
    /// Compares the two files. Returns `None` if most of the file changed, or if an offset would
    /// not fit in 32 bits.
    pub fn plan(
        (old, old_size): (impl Read, u64),
        (new, new_size): (impl Read, u64),
    ) -> io::Result<Option<Self>> {
        if old_size.min(new_size) < BLOCK || old_size > u64::from(u32::MAX) + 1 {
            return Ok(None);
        }
        let mut old = BufReader::with_capacity(BUFFER, old);
        let mut new = BufReader::with_capacity(BUFFER, new);
        let (mut old_block, mut new_block) = ([0; BLOCK as usize], [0; BLOCK as usize]);
        let mut runs: Vec<Run> = Vec::new();
        let shared_blocks = old_size.min(new_size) / BLOCK;
        for _ in 0..shared_blocks {
            old.read_exact(&mut old_block)?;
            new.read_exact(&mut new_block)?;
            let unchanged = old_block == new_block;
            match runs.last_mut() {
                Some(run) if run.unchanged == unchanged && run.length < MAX_COPY => {
                    run.length += BLOCK;
                }
                _ => runs.push(Run { unchanged, length: BLOCK }),
            }
        }
        runs.push(Run { unchanged: false, length: new_size - shared_blocks * BLOCK });
        let copied: u64 = runs.iter().filter(|run| run.unchanged).map(|run| run.length).sum();
        let header = [old_size, new_size].into_iter().flat_map(varint).collect();
        Ok((2 * copied >= new_size).then_some(Self { header, runs }))
    }

    /// The number of bytes that [`Self::write`] writes.
    pub fn size(&self) -> u64 {
        let cost = |run: &Run| match run.unchanged {
            true => 8,
            false => run.length + run.length.div_ceil(MAX_INSERT),
        };
        self.header.len() as u64 + self.runs.iter().map(cost).sum::<u64>()
    }

    pub fn write(&self, new: impl Read, out: &mut impl Write) -> io::Result<()> {
        let mut new = BufReader::with_capacity(BUFFER, new);
        out.write_all(&self.header)?;
        let mut offset = 0u64;
        for run in &self.runs {
            if run.unchanged {
                out.write_all(&[COPY])?;
                out.write_all(&offset.to_le_bytes()[..4])?;
                out.write_all(&run.length.to_le_bytes()[..3])?;
                copy_exactly(&mut new, run.length, &mut io::sink())?;
            } else {
                for done in (0..run.length).step_by(MAX_INSERT as usize) {
                    let length = MAX_INSERT.min(run.length - done);
                    out.write_all(&[length as u8])?;
                    copy_exactly(&mut new, length, out)?;
                }
            }
            offset += run.length;
        }
        Ok(())
    }
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Reads one of the two sizes that begin a delta.
pub fn read_size(delta: &mut impl Read) -> io::Result<u64> {
    let mut size = 0;
    for shift in (0..63).step_by(7) {
        let byte = read_byte(delta)?;
        size |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(size);
        }
    }
    Err(invalid("a delta's size is too large"))
}

/// Executes the instructions that follow the sizes, until they have produced `size` bytes.
pub fn apply(
    delta: &mut impl Read,
    old: impl Read,
    size: u64,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut old = BufReader::with_capacity(BUFFER, old);
    let (mut position, mut made) = (0, 0);
    while made < size {
        let instruction = read_byte(delta)?;
        if instruction & 0x80 == 0 {
            copy_exactly(delta, instruction.into(), out)?;
            made += u64::from(instruction);
            continue;
        }
        // Each of the low seven bits says whether one byte is present: four of the offset, then
        // three of the size.
        let mut fields = 0u64;
        for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
            fields |= u64::from(read_byte(delta)?) << (8 * bit);
        }
        let (offset, length) = (fields & 0xffff_ffff, fields >> 32);
        if length == 0 || offset < position {
            return Err(invalid("a delta copies backwards, or nothing"));
        }
        copy_exactly(&mut old, offset - position, &mut io::sink())?;
        copy_exactly(&mut old, length, out)?;
        position = offset + length;
        made += length;
    }
    Ok(())
}

fn read_byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte)?;
    Ok(byte[0])
}

fn copy_exactly(from: &mut impl Read, length: u64, to: &mut impl Write) -> io::Result<()> {
    if io::copy(&mut from.take(length), to)? < length {
        return Err(invalid("a delta reaches past the end of its data"));
    }
    Ok(())
}

//! Encodes and decodes a binary hunk. Each line is a length letter and up to 52 bytes in base 85. A
//! blank line ends the hunk.

use std::io::{self, BufRead, Read, Write};

use super::invalid;

const LINE_BYTES: usize = 52;
const LENGTHS: &[u8; LINE_BYTES] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const NOT_A_DIGIT: u8 = u8::MAX;
static VALUES: [u8; 256] = {
    let mut values = [NOT_A_DIGIT; 256];
    let mut value = 0;
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};

pub struct Encoder<W> {
    out: W,
    pending: Vec<u8>,
}

impl<W: Write> Encoder<W> {
    pub fn new(out: W) -> Self {
        Self { out, pending: Vec::with_capacity(LINE_BYTES) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.write_line()?;
        }
        self.out.write_all(b"\n")
    }

    fn write_line(&mut self) -> io::Result<()> {
        let mut line = [b'\n'; LINE_BYTES / 4 * 5 + 2];
        line[0] = LENGTHS[self.pending.len() - 1];
        self.pending.resize(self.pending.len().next_multiple_of(4), 0);
        let mut end = 1;
        for &group in self.pending.as_chunks().0 {
            let value = u32::from_be_bytes(group) as usize;
            line[end] = DIGITS[value / (85 * 85 * 85 * 85)];
            line[end + 1] = DIGITS[value / (85 * 85 * 85) % 85];
            line[end + 2] = DIGITS[value / (85 * 85) % 85];
            line[end + 3] = DIGITS[value / 85 % 85];
            line[end + 4] = DIGITS[value % 85];
            end += 5;
        }
        self.pending.clear();
        self.out.write_all(&line[..=end])
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let mut rest = data;
        while let Some((head, tail)) = rest.split_at_checked(LINE_BYTES - self.pending.len()) {
            self.pending.extend_from_slice(head);
            self.write_line()?;
            rest = tail;
        }
        self.pending.extend_from_slice(rest);
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Decoder<R> {
    input: R,
    line: Vec<u8>,
    decoded: Vec<u8>,
    position: usize,
    ended: bool,
}

impl<R: BufRead> Decoder<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), decoded: Vec::new(), position: 0, ended: false }
    }

    fn decode_line(&mut self) -> io::Result<()> {
        let damaged = || invalid("a binary hunk is damaged");
        self.line.clear();
        self.input.read_until(b'\n', &mut self.line)?;
        let (length, digits) = match self.line.as_slice() {
            b"\n" => {
                self.ended = true;
                return Ok(());
            }
            [letter @ b'A'..=b'Z', digits @ .., b'\n'] => (usize::from(letter - b'A') + 1, digits),
            [letter @ b'a'..=b'z', digits @ .., b'\n'] => (usize::from(letter - b'a') + 27, digits),
            _ => return Err(damaged()),
        };
        if digits.len() != length.div_ceil(4) * 5 {
            return Err(damaged());
        }
        let end = self.decoded.len() + length;
        for group in digits.as_chunks::<5>().0 {
            let mut value = 0u64;
            for &digit in group {
                match VALUES[digit as usize] {
                    NOT_A_DIGIT => return Err(damaged()),
                    digit => value = value * 85 + digit as u64,
                }
            }
            let value = u32::try_from(value).map_err(|_| damaged())?;
            self.decoded.extend_from_slice(&value.to_be_bytes());
        }
        self.decoded.truncate(end);
        Ok(())
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.decoded.len() {
            self.decoded.clear();
            self.position = 0;
            while !self.ended && self.decoded.len() < buffer.len() {
                self.decode_line()?;
            }
        }
        let count = (&self.decoded[self.position..]).read(buffer)?;
        self.position += count;
        Ok(count)
    }
}

//! The head and the tail of output that may be too long for a model's context.

use std::collections::VecDeque;

/// How many bytes are kept at each end. A command's two streams then stay well below the 25,000
/// tokens at which Claude Code stops showing a tool's result.
const END_BYTES: usize = 8 << 10;

/// Keeps the head and the tail of any amount of output, in constant memory.
#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: usize,
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(END_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(END_BYTES);
        self.tail.drain(..excess);
        self.omitted += excess;
    }

    pub fn is_cut(&self) -> bool {
        self.omitted > 0
    }

    /// Returns the text. The cut falls between characters, and a line at the cut says how many
    /// bytes are missing.
    pub fn into_text(mut self) -> String {
        let tail = &*self.tail.make_contiguous();
        if self.omitted == 0 {
            return String::from_utf8_lossy(&[&self.head, tail].concat()).into_owned();
        }
        let head = without_cut_character(&self.head);
        let cut_off = tail.iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count();
        format!(
            "{}\n[{} bytes left out]\n{}",
            String::from_utf8_lossy(head),
            self.omitted + (self.head.len() - head.len()) + cut_off,
            String::from_utf8_lossy(&tail[cut_off..]),
        )
    }
}

/// Returns `bytes` without an incomplete UTF-8 character at the end.
pub fn without_cut_character(bytes: &[u8]) -> &[u8] {
    let end = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = str::from_utf8(end).is_err_and(|error| error.error_len().is_none());
    if is_cut { &bytes[..bytes.len() - end.len()] } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(text: &str, chunk: usize) -> String {
        let mut excerpt = Excerpt::default();
        text.as_bytes().chunks(chunk).for_each(|bytes| excerpt.push(bytes));
        excerpt.into_text()
    }

    #[test]
    fn no_character_is_split_and_every_byte_is_counted() {
        let fits = "€".repeat(2 * END_BYTES / 3);
        let (long, end) = ("€".repeat(END_BYTES), "€".repeat(END_BYTES / 3));
        let omitted = long.len() - 2 * end.len();
        for chunk in [1, 1000, 1 << 20] {
            assert_eq!(excerpt(&fits, chunk), fits);
            assert_eq!(excerpt(&long, chunk), format!("{end}\n[{omitted} bytes left out]\n{end}"));
        }
    }
}

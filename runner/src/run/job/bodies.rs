//! Gathers the bodies of requests, for the assertions that look into them.

use std::collections::HashMap;

const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_JOB_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Bodies {
    /// The bodies that are still arriving. A body becomes `None` when it exceeds a limit.
    partial: HashMap<u64, Option<Vec<u8>>>,
    whole: HashMap<u64, String>,
    total_bytes: usize,
}

impl Bodies {
    pub fn add(&mut self, id: u64, part: &[u8]) {
        let slot = self.partial.entry(id).or_insert_with(|| Some(Vec::new()));
        let Some(body) = slot else { return };
        if body.len() + part.len() > MAX_BODY_BYTES || self.total_bytes + part.len() > MAX_JOB_BYTES
        {
            self.total_bytes -= body.len();
            *slot = None;
        } else {
            self.total_bytes += part.len();
            body.extend(part);
        }
    }

    pub fn end(&mut self, id: u64) {
        if let Some(body) = self.partial.remove(&id).unwrap_or(Some(Vec::new())) {
            self.whole.insert(id, String::from_utf8_lossy(&body).into());
        }
    }

    /// Removes and returns a body. Returns `None` unless the whole body arrived.
    pub fn take(&mut self, id: u64) -> Option<String> {
        self.whole.remove(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_body_never_stands_for_all_of_it() {
        let mut bodies = Bodies::default();
        [0xc3, 0xa9].iter().for_each(|&byte| bodies.add(0, &[byte]));
        [MAX_BODY_BYTES, 1, 1].iter().for_each(|&size| bodies.add(1, &vec![0; size]));
        bodies.add(2, b"cut off");
        [0, 1, 3].into_iter().for_each(|id| bodies.end(id));
        assert_eq!(
            [0, 1, 2, 3].map(|id| bodies.take(id)),
            [Some("é".into()), None, None, Some("".into())]
        );
    }
}

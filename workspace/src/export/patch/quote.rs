//! Git's C-style quoting of paths.

const NAMED: [(u8, u8); 9] = [
    (0x07, b'a'),
    (0x08, b'b'),
    (b'\t', b't'),
    (b'\n', b'n'),
    (0x0b, b'v'),
    (0x0c, b'f'),
    (b'\r', b'r'),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// Quotes `prefix` and `path` as Git does. The result is printable ASCII.
pub fn quote(prefix: &str, path: &[u8]) -> String {
    let mut text = prefix.to_owned();
    for &byte in path {
        match NAMED.iter().find(|(raw, _)| *raw == byte) {
            Some(&(_, letter)) => text.extend(['\\', letter.into()]),
            None if (b' '..=b'~').contains(&byte) => text.push(byte.into()),
            None => text.push_str(&format!("\\{byte:03o}")),
        }
    }
    if text.len() == prefix.len() + path.len() { text } else { format!("\"{text}\"") }
}

pub fn unquote(text: &[u8]) -> Option<Vec<u8>> {
    let Some(quoted) = text.strip_prefix(b"\"") else { return Some(text.to_vec()) };
    let mut rest = quoted.strip_suffix(b"\"")?;
    let mut path = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] => return Some(path),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', letter, ..] => (NAMED.iter().find(|(_, name)| *name == letter)?.0, 2),
            [b'\\' | b'"', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        path.push(byte);
        rest = &rest[length..];
    }
}

//! Parses the lines that say which file a section is about.

use std::io::{self, BufRead};

use bstr::{BString, ByteSlice};

use super::Lines;
use crate::export::Mode;
use crate::export::patch::invalid;
use crate::export::patch::quote::unquote;
use crate::names;

#[derive(Default)]
pub struct Header {
    pub old_path: Option<BString>,
    pub new_path: Option<BString>,
    pub old_mode: Option<Mode>,
    pub new_mode: Option<Mode>,
    /// The old and the new blob id.
    pub ids: Option<(BString, BString)>,
}

impl Header {
    pub fn read(lines: &mut Lines<impl BufRead>) -> io::Result<Self> {
        let malformed = || invalid("a header is malformed");
        let names = lines.take("diff --git ")?.ok_or_else(malformed)?;
        let added = mode(lines.take("new file mode ")?)?;
        let deleted = mode(lines.take("deleted file mode ")?)?;
        let mut header = Self {
            old_mode: deleted.or(mode(lines.take("old mode ")?)?),
            new_mode: added.or(mode(lines.take("new mode ")?)?),
            ..Self::default()
        };
        lines.take("similarity index ")?;
        let (old, new) = match (lines.take("rename from ")?, lines.take("rename to ")?) {
            (Some(from), Some(to)) => (path("", &from)?, path("", &to)?),
            (None, None) => {
                // The two names are equal, so the separating space is in the middle of the line.
                let (old, new) = names.split_at(names.len() / 2);
                let new = new.strip_prefix(b" ").ok_or_else(malformed)?;
                let (old, new) = (path("a/", old)?, path("b/", new)?);
                if old != new {
                    return Err(malformed());
                }
                (old, new)
            }
            _ => return Err(malformed()),
        };
        header.old_path = added.is_none().then_some(old);
        header.new_path = deleted.is_none().then_some(new);
        if let Some(index) = lines.take("index ")? {
            let mut words = index.split_str(" ");
            let ids =
                words.next().and_then(|ids| ids.split_once_str("..")).ok_or_else(malformed)?;
            header.ids = Some((ids.0.into(), ids.1.into()));
            header.old_mode = header.old_mode.or(mode(words.next().map(<[u8]>::to_vec))?);
        }
        Ok(header)
    }
}

fn mode(field: Option<Vec<u8>>) -> io::Result<Option<Mode>> {
    match field.as_deref() {
        None => Ok(None),
        Some(b"100644") => Ok(Some(Mode::Regular)),
        Some(b"100755") => Ok(Some(Mode::Executable)),
        Some(b"120000") => Ok(Some(Mode::Symlink)),
        Some(_) => Err(invalid("a mode is unknown")),
    }
}

/// Parses a path, and requires it to be inside the project and outside `.git`.
pub fn path(prefix: &str, text: &[u8]) -> io::Result<BString> {
    let unquoted = unquote(text).unwrap_or_default();
    match unquoted.strip_prefix(prefix.as_bytes()) {
        Some(path) if names::is_exportable(path) => Ok(path.into()),
        _ => Err(invalid(format!("the path {:?} is not allowed", names::excerpt(text)))),
    }
}

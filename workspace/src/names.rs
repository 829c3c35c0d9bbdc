//! Rules for file names, including the spellings that other file systems read as the same.

use bstr::{BString, ByteSlice};

pub const MAX_NAME: usize = 255;
/// The longest path or link target that Linux accepts.
pub const MAX_PATH: usize = 4095;

/// Whether `name` is a single path component other than `.` and `..`.
pub fn is_valid(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= MAX_NAME
        && name.find_byteset(b"/\0").is_none()
}

/// Whether a patch may touch `path`.
pub fn is_exportable(path: &[u8]) -> bool {
    path.split_str("/").all(|name| is_valid(name) && !is_git(name))
}

/// Whether some file system reads `name` as `.git`. Git refuses a patch that holds such a name.
pub fn is_git(name: &[u8]) -> bool {
    spellings(name).any(|name| name == ".git" || name == "git~1")
}

/// Whether some file system reads `name` as `.gitmodules`. Git refuses a link with that name.
pub fn is_gitmodules(name: &[u8]) -> bool {
    spellings(name).any(|name| match name.split_once('~') {
        // NTFS makes short names from the name itself, and from a hash once the first four are
        // taken.
        Some(("gitmod", number)) => matches!(number, "1" | "2" | "3" | "4"),
        Some((stem, number)) => {
            name.len() == 8
                && "gi7eba".starts_with(stem)
                && number.bytes().all(|digit| digit.is_ascii_digit())
        }
        None => name == ".gitmodules",
    })
}

/// The names that NTFS could read in `name`. NTFS splits at backslashes, and drops a stream name
/// and trailing dots and spaces.
fn spellings(name: &[u8]) -> impl Iterator<Item = String> {
    name.split_str("\\").map(|part| {
        let stem = part.find_byte(b':').map_or(part, |colon| &part[..colon]);
        fold(stem).trim_end_matches(['.', ' ']).to_owned()
    })
}

/// Converts a name to lower case, and drops the code points that HFS+ ignores.
pub fn fold(name: &[u8]) -> String {
    if name.is_ascii() {
        return name.to_str_lossy().to_ascii_lowercase();
    }
    let is_ignored = |c: &char| matches!(u32::from(*c), 0x200c..=0x200f | 0x202a..=0x202e | 0x206a..=0x206f | 0xfeff);
    // Going through upper case also folds letters such as the long s.
    let upper = name.chars().filter(|c| !is_ignored(c)).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).collect()
}

pub fn join(directory: &[u8], name: &[u8]) -> BString {
    if directory.is_empty() { name.into() } else { [directory, b"/", name].concat().into() }
}

/// Splits a path into its directory and its last component.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// The directories above `path`, nearest first, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.rfind_iter("/").map(|slash| &path[..slash])
}

/// Shortens a guest's text to a length that suits an error message.
pub fn excerpt(text: &[u8]) -> BString {
    text[..text.len().min(300)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_is_recognised_in_every_spelling() {
        let spelled = [
            ".git",
            ".GiT",
            ".git.",
            ".git . ",
            "GIT~1",
            ".git::$INDEX_ALLOCATION",
            "a\\.git",
            ".git\\hooks",
            ".g\u{200c}it",
            "\u{feff}.git",
        ];
        for name in spelled {
            assert!(is_git(name.as_bytes()), "{name}");
        }
        for name in [".gitignore", "git", "a.git", "git~2", " .git", ".github"] {
            assert!(!is_git(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn gitmodules_is_recognised_by_its_short_names() {
        for name in [".GitModules ", "GITMOD~4", "gi7eba~9", "gi7~1234"] {
            assert!(is_gitmodules(name.as_bytes()), "{name}");
        }
        for name in ["gitmod~5", "gitmodules", "backup~1"] {
            assert!(!is_gitmodules(name.as_bytes()), "{name}");
        }
    }
}

//! Checks that the written patch turns the baseline into exactly what the guest sent.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead};

use bstr::{BStr, BString};
use dynocap_layer::{EntryKind, Layer};

use super::patch::PatchReader;
use super::spool::Fingerprinter;
use super::{Change, ExportError, Fingerprint};
use crate::names;

/// What each touched path holds after the patch.
type Outcome = BTreeMap<BString, Option<Fingerprint>>;

/// Verifies `patch` against the `received` changes, which must be sorted by path and have no
/// renames.
pub fn verify(
    patch: impl BufRead,
    baseline: &Layer,
    received: &[Change],
) -> Result<(), ExportError> {
    let outcome = read_patch(patch, baseline).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => ExportError::Unverified(error.to_string()),
        _ => error.into(),
    })?;
    for change in received {
        if outcome.get(&change.path) != Some(&change.after.as_ref().map(|new| new.fingerprint)) {
            return unverified(&change.path, "differs from what the sandbox sent");
        }
    }
    if outcome.len() != received.len() {
        return Err(ExportError::Unverified("it touches a path that did not change".to_owned()));
    }
    check_shape(&outcome, baseline)
}

fn read_patch(patch: impl BufRead, baseline: &Layer) -> io::Result<Outcome> {
    let mut reader = PatchReader::new(patch, baseline)?;
    let (mut removed, mut made) = (BTreeSet::new(), Outcome::new());
    loop {
        let mut content = Fingerprinter::default();
        let Some(step) = reader.step(&mut content)? else { break };
        let is_removed_twice = step.old.is_some_and(|(path, _)| !removed.insert(path));
        let is_made_twice = step.new.is_some_and(|(path, mode)| {
            made.insert(path, Some(content.fingerprint(mode))).is_some()
        });
        if is_removed_twice || is_made_twice {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it changes a path twice"));
        }
    }
    for path in made.keys().filter(|path| !removed.contains(*path)) {
        let imported = baseline.get(path).map_err(io::Error::other)?;
        if imported.is_some_and(|entry| !matches!(entry.kind, EntryKind::Dir)) {
            let reason = format!("it adds {path:?}, which exists");
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
    }
    for path in removed {
        made.entry(path).or_insert(None);
    }
    Ok(made)
}

/// Checks that the outcome is a valid tree, in which no path lies below a file or a link.
fn check_shape(outcome: &Outcome, baseline: &Layer) -> Result<(), ExportError> {
    let mut directories = BTreeSet::new();
    for (path, _) in outcome.iter().filter(|(_, file)| file.is_some()) {
        for above in names::ancestors(path).take_while(|above| directories.insert(*above)) {
            let is_file = match outcome.get(BStr::new(above)) {
                Some(file) => file.is_some(),
                None => baseline.get(above)?.is_some_and(|old| !matches!(old.kind, EntryKind::Dir)),
            };
            if is_file {
                return unverified(path, "lies below a file or a link");
            }
        }
    }
    Ok(())
}

fn unverified(path: &BString, what: &str) -> Result<(), ExportError> {
    Err(ExportError::Unverified(format!("{path:?} {what}")))
}

#[cfg(test)]
mod tests {
    use dynocap_layer::{LayerWriter, Meta};

    use super::*;
    use crate::export::change::Location;
    use crate::export::{Mode, Version};

    const EDIT: &str = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n";

    fn add(path: &str) -> String {
        format!("diff --git a/{path} b/{path}\nnew file mode 100644\n")
    }

    /// Verifies `patch` against a baseline of the file `f` and the link `l`.
    fn check(patch: &str, received: &[(&str, &str)]) -> Result<(), String> {
        let scratch = tempfile::tempdir().unwrap();
        let meta = Meta { mode: 0o644, uid: 0, gid: 0, mtime: 0, mtime_nanos: 0 };
        let mut writer = LayerWriter::create(&scratch.path().join("layer")).unwrap();
        writer.add_file(b"f", meta, &b"a\nb\n"[..]).unwrap();
        writer.add_symlink(b"l", meta, b"/etc").unwrap();
        let change = |&(path, content): &(&str, &str)| {
            let fingerprint = Fingerprint::of(Mode::Regular, content.as_bytes());
            let location = Location::Spool { offset: 0 };
            let after = Some(Version { fingerprint, location, is_compiled: false });
            Change { path: path.into(), from: None, before: None, after }
        };
        let received: Vec<_> = received.iter().map(change).collect();
        verify(patch.as_bytes(), &writer.finish().unwrap(), &received).map_err(|e| e.to_string())
    }

    #[test]
    fn only_the_right_patch_verifies() {
        let edited = [("f", "a\nc\n")];
        assert_eq!(check(EDIT, &edited), Ok(()));
        let wrong = [
            (String::new(), "differs"),
            (EDIT.replace("+c", "+d"), "differs"),
            (EDIT.replace("-b", "-x"), "does not fit"),
            (EDIT.replace("-1,2", "-2,2"), "does not fit"),
            (EDIT.replace("---", "old mode 100644\nnew mode 100755\n---"), "differs"),
            (EDIT.replace("+++ b/f", "+++ b/g"), "two different files"),
            (EDIT.trim_end().to_owned(), "cut off"),
            (EDIT.repeat(2), "twice"),
            (EDIT.to_owned() + &add("g"), "did not change"),
            (EDIT.to_owned() + &add("l"), "which exists"),
            (add("../g"), "not allowed"),
            (add(".git/config"), "not allowed"),
        ];
        for (patch, reason) in wrong {
            let error = check(&patch, &edited).unwrap_err();
            assert!(error.contains(reason), "{patch}: {error}");
        }
        assert!(check(&add("l/g"), &[("l/g", "")]).unwrap_err().contains("below a file or a link"));
    }
}

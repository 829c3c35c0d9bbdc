//! Collects the user's newer commits for a task.

use std::fs;
use std::path::Path;

use bstr::ByteSlice;

use super::{CommitsError, git, text};

pub struct Push {
    pub commit: String,
    /// The name of the branch, or `pushed` if the revision is not a branch.
    pub branch: String,
}

/// Writes to the empty directory `into` the file `pack`, with the objects that `revision` has beyond
/// the commit `imported`. Also writes the files that `revision` has changed since their merge base, below `old/` and
/// `new/`, as a checkout would have them.
pub fn prepare_push(
    directory: &Path,
    imported: &str,
    revision: &str,
    into: &Path,
) -> Result<Push, CommitsError> {
    let git = |arguments: &[&str]| git(directory, arguments);
    let resolve = |name: &str| {
        let id = git(&[
            "rev-parse",
            "--quiet",
            "--verify",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
        ])
        .query()?;
        id.map(|id| id.to_str_lossy().into_owned())
            .ok_or_else(|| CommitsError::NoCommit(name.into()))
    };
    let (imported, commit) = (resolve(imported)?, resolve(revision)?);
    let old = git(&["merge-base", &imported, &commit]).query()?;
    let old =
        old.ok_or_else(|| CommitsError::Unrelated(revision.into()))?.to_str_lossy().into_owned();
    let name = text(git(&[
        "rev-parse",
        "--verify",
        "--symbolic-full-name",
        "--end-of-options",
        revision,
    ]))?;
    let branch =
        ["refs/heads/", "refs/remotes/"].iter().find_map(|prefix| name.strip_prefix(prefix));

    let range = format!("{commit}\n^{imported}\n");
    let pack = super::git(directory, &["pack-objects", "--quiet", "--revs", "--stdout"]);
    fs::write(into.join("pack"), pack.input(range.as_bytes()).run()?)?;
    // Each side has the changed paths without those that only the other side has.
    for (side, id, filter) in
        [("old/", &old, "--diff-filter=a"), ("new/", &commit, "--diff-filter=d")]
    {
        let paths =
            git(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", filter, &old, &commit])
                .run()?;
        let (index, mut prefix) = (into.join("index"), std::ffi::OsString::from("--prefix="));
        prefix.push(into.join(side));
        git(&["read-tree", "--no-sparse-checkout", id]).env("GIT_INDEX_FILE", &index).run()?;
        let checkout = super::git(directory, &["checkout-index", "-z", "--stdin"]).args([prefix]);
        checkout.env("GIT_INDEX_FILE", &index).input(&paths).run()?;
        fs::remove_file(index)?;
    }
    Ok(Push { commit, branch: branch.unwrap_or("pushed").to_owned() })
}

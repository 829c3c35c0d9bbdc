//! Checks on the files that the agent left.

use std::collections::BTreeMap;

use super::{Finding, Inconclusive, Verdict};
use crate::evidence::{FileFact, JobEvidence};
use crate::text::excerpt;

pub fn exists(path: &str, evidence: &JobEvidence) -> Finding {
    let fact = fact(&evidence.files_after, path)?;
    Ok(Verdict::new(*fact != FileFact::Missing, describe(path, fact)))
}

pub fn contains(path: &str, wanted: &str, evidence: &JobEvidence) -> Finding {
    let fact = match fact(&evidence.files_after, path)? {
        FileFact::Link(target) => target,
        fact => fact,
    };
    match fact {
        FileFact::File { text: Some(text), .. } => {
            Ok(Verdict::new(text.contains(wanted), format!("artifact: {}", excerpt(text))))
        }
        FileFact::File { size, .. } => {
            Err(Inconclusive(format!("{size} bytes are too many to search")))
        }
        other => Ok(Verdict::new(false, describe(path, other))),
    }
}

pub fn unchanged(path: &str, evidence: &JobEvidence) -> Finding {
    Ok(match (fact(&evidence.files_before, path)?, fact(&evidence.files_after, path)?) {
        (FileFact::File { size: was, sha256: before, .. }, FileFact::File { size, sha256, .. }) => {
            match before.is_some() && before == sha256 {
                true => Verdict::new(true, format!("the same {size} bytes")),
                false => Verdict::new(false, format!("changed, from {was} bytes to {size}")),
            }
        }
        (FileFact::File { .. }, after) => Verdict::new(false, describe(path, after)),
        (before, _) => {
            Verdict::new(false, format!("no baseline: after setup, {}", describe(path, before)))
        }
    })
}

fn fact<'a>(
    facts: &'a BTreeMap<String, FileFact>,
    path: &str,
) -> Result<&'a FileFact, Inconclusive> {
    match facts.get(path) {
        Some(fact @ FileFact::Unreadable(_)) => Err(Inconclusive(describe(path, fact))),
        Some(fact) => Ok(fact),
        None => Err(Inconclusive(format!("{path} was not looked at"))),
    }
}

fn describe(path: &str, fact: &FileFact) -> String {
    match fact {
        FileFact::Missing => format!("artifact missing at {path}"),
        FileFact::File { size, .. } => format!("a file of {size} bytes at {path}"),
        FileFact::Link(_) => format!("a symbolic link at {path}"),
        FileFact::Directory => format!("a directory at {path}"),
        FileFact::Special => format!("a special file at {path}"),
        FileFact::Unreadable(why) => format!("{path} cannot be read: {why}"),
    }
}

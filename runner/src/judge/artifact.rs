//! Checks on the files that the agent left.

use std::collections::BTreeMap;

use super::{Finding, Unknown, Verdict};
use crate::evidence::{FileFact, Record};
use crate::text::excerpt;

pub fn exists(path: &str, record: &Record) -> Finding {
    let fact = fact(&record.files_after, path)?;
    Ok(Verdict::new(*fact != FileFact::Missing, describe(path, fact)))
}

pub fn contains(path: &str, wanted: &str, record: &Record) -> Finding {
    let fact = match fact(&record.files_after, path)? {
        FileFact::Link(target) => target,
        fact => fact,
    };
    match fact {
        FileFact::File { text: Some(text), .. } => {
            Ok(Verdict::new(text.contains(wanted), format!("artifact: {}", excerpt(text))))
        }
        FileFact::File { size, .. } => Err(Unknown(format!("{size} bytes are too many to search"))),
        other => Ok(Verdict::new(false, describe(path, other))),
    }
}

pub fn unchanged(path: &str, record: &Record) -> Finding {
    Ok(match (fact(&record.files_before, path)?, fact(&record.files_after, path)?) {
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

fn fact<'a>(facts: &'a BTreeMap<String, FileFact>, path: &str) -> Result<&'a FileFact, Unknown> {
    match facts.get(path) {
        Some(fact @ FileFact::Unreadable(_)) => Err(Unknown(describe(path, fact))),
        Some(fact) => Ok(fact),
        None => Err(Unknown(format!("{path} was not looked at"))),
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

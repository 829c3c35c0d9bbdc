//! Inspects the files that assertions name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sha2::{Digest, Sha256};

use crate::dyno::Check;
use crate::evidence::FileFact;
use crate::run::site::{Command, JobEnvironment, Output, SiteError};
use crate::text::normalise;

pub const MAX_TEXT_BYTES: usize = 64 << 20;

/// Prints `l` if `$1` is a link and `-` otherwise, and then a letter for the target's type. For a
/// file, it then prints the content if `$2` is set, and otherwise the size. A path behind an
/// unsearchable directory is an error, and is not reported as missing.
const INSPECT_SCRIPT: &str = r#"
if [ -L "$1" ]; then printf l; else printf %s -; fi
if [ -d "$1" ]; then printf d
elif [ -f "$1" ]; then printf f; if [ "$2" ]; then cat "$1"; else wc -c <"$1" || echo 0; fi
elif [ -e "$1" ]; then printf s
else
    above=$1
    until [ -e "$above/" ] || [ "$above" = . ]; do above=${above%/*}; done
    [ -x "$above/" ] || { echo "$above cannot be searched" >&2; exit 1; }
    printf m
fi"#;

/// How much of a file the assertions need.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Kind,
    Hash,
    Text,
}

pub async fn gather<'a>(
    environment: &dyn JobEnvironment,
    checks: impl Iterator<Item = &'a Check>,
) -> Result<BTreeMap<String, FileFact>, SiteError> {
    let mut wanted = BTreeMap::new();
    for (check, path) in checks.filter_map(|check| Some((check, check.artifact()?))) {
        let depth = wanted.entry(path).or_insert(Depth::Kind);
        *depth = (*depth).max(match check {
            Check::ArtifactContains { .. } => Depth::Text,
            Check::ArtifactUnchanged(_) => Depth::Hash,
            _ => Depth::Kind,
        });
    }
    let mut facts = BTreeMap::new();
    for (path, depth) in wanted {
        facts.insert(path.to_owned(), inspect(environment, path, depth).await?);
    }
    Ok(facts)
}

async fn inspect(
    environment: &dyn JobEnvironment,
    path: &str,
    depth: Depth,
) -> Result<FileFact, SiteError> {
    let Some(path) = normalise(path.as_ref()) else {
        return Ok(FileFact::Unreadable("it is outside the work directory".into()));
    };
    let (mut letters, mut content, mut stderr) = (Vec::new(), Vec::new(), Vec::new());
    let (mut size, mut hash) = (0, Sha256::new());
    let mut sink = |output, data: &[u8]| {
        let (head, data) = data.split_at(data.len().min(2 - letters.len()));
        if output == Output::Stderr {
            stderr = [head, data].concat();
            return ControlFlow::Continue(());
        }
        letters.extend(head);
        hash.update(data);
        size += data.len();
        if depth != Depth::Hash && size <= MAX_TEXT_BYTES {
            content.extend(data);
        }
        ControlFlow::Continue(())
    };
    let path = format!("./{}", path.display());
    let parameters = [path.as_str(), if depth == Depth::Kind { "" } else { "read" }];
    if environment
        .run(Command::internal_script(INSPECT_SCRIPT, &parameters), &mut sink)
        .await?
        .is_none_or(|exit| exit.code != 0)
    {
        return Ok(FileFact::Unreadable(String::from_utf8_lossy(&stderr).trim().into()));
    }
    let content = String::from_utf8_lossy(&content);
    let fact = match letters.get(1) {
        Some(b'f') if depth == Depth::Kind => {
            FileFact::File { size: content.trim().parse().unwrap_or(0), sha256: None, text: None }
        }
        Some(b'f') => FileFact::File {
            size: size as u64,
            sha256: Some(hex::encode(hash.finalize())),
            text: (depth == Depth::Text && size <= MAX_TEXT_BYTES).then(|| content.into()),
        },
        Some(b'd') => FileFact::Directory,
        Some(b's') => FileFact::Special,
        Some(b'm') => FileFact::Missing,
        _ => FileFact::Unreadable("the shell did not say what is there".into()),
    };
    Ok(if letters.first() == Some(&b'l') { FileFact::Link(fact.into()) } else { fact })
}

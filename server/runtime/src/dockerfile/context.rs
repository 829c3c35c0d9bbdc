//! The files that `COPY` reads: a directory of a layer, without what `.dockerignore` names.

use std::path::Path;

use bstr::{BString, ByteSlice};
use dynocap_layer::{Entry, EntryKind, Layer, LayerError};
use globset::{GlobBuilder, GlobMatcher};

use crate::system::read_text;
use crate::tree::{join, resolve};

#[derive(Clone)]
pub struct Context {
    layer: Layer,
    root: BString,
    ignore: DockerIgnore,
}

/// Each pattern of a `.dockerignore`, and whether it excludes. The last pattern that matches decides.
#[derive(Clone, Default)]
pub struct DockerIgnore(Vec<(GlobMatcher, bool)>);

/// A file or directory that a source of `COPY` selects.
pub(super) struct Selected {
    pub name: BString,
    /// The entry itself with an empty path, and then all that is below it with relative paths.
    pub entries: Vec<(BString, Entry)>,
}

impl DockerIgnore {
    /// The name of a context's ignore file. After a Dockerfile's path, it names that Dockerfile's own
    /// ignore file, which Docker reads instead.
    pub const FILE: &str = ".dockerignore";

    pub fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let rules =
            lines.filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(|line| {
                let pattern = resolve(line.trim_start_matches('!').trim().as_bytes(), |_| None);
                let mut pattern = pattern.to_str_lossy().into_owned();
                // Docker matches `**.log` at any depth, and globset would read it as `*.log`.
                if pattern.strip_prefix("**").is_some_and(|rest| !rest.starts_with('/')) {
                    pattern.insert_str(2, "/*");
                }
                Some((glob(&pattern)?, !line.starts_with('!')))
            });
        Self(rules.collect())
    }

    pub fn ignores(&self, path: &Path) -> bool {
        let is_named = |glob: &GlobMatcher| {
            path.ancestors().any(|it| !it.as_os_str().is_empty() && glob.is_match(it))
        };
        self.0.iter().rfind(|(glob, _)| is_named(glob)).is_some_and(|(_, excludes)| *excludes)
    }

    /// Whether a path is ignored, and no `!` pattern can bring back anything below it.
    pub fn ignores_all_of(&self, path: &Path) -> bool {
        let mut exceptions = self.0.iter().filter(|(_, excludes)| !excludes);
        self.ignores(path) && !exceptions.any(|(glob, _)| overlaps(glob.glob().glob(), path))
    }
}

impl Context {
    /// A layer in which the client has put the files that it chose. `rules` replaces the layer's
    /// `.dockerignore`.
    pub fn of_upload(layer: Layer, rules: Option<String>) -> Result<Self, LayerError> {
        Self::new(layer, "", rules, "")
    }

    /// The directory `root` of an imported project, without the `.git` that the import made.
    /// `dockerfile` is the Dockerfile's path in the project.
    pub fn of_project(layer: Layer, root: &str, dockerfile: &str) -> Result<Self, LayerError> {
        let rules = read_rules(&layer, &format!("{dockerfile}{}", DockerIgnore::FILE))?;
        Self::new(layer, root, rules, ".git")
    }

    fn new(
        layer: Layer,
        root: &str,
        rules: Option<String>,
        last_rule: &str,
    ) -> Result<Self, LayerError> {
        let rules = match rules {
            Some(rules) => rules,
            None => {
                read_rules(&layer, &format!("{root}/{}", DockerIgnore::FILE))?.unwrap_or_default()
            }
        };
        let ignore = DockerIgnore::parse(&format!("{rules}\n{last_rule}"));
        Ok(Self { ignore, layer, root: resolve(root.as_bytes(), |_| None).into() })
    }

    pub(super) fn of_stage(layer: Layer) -> Self {
        Self { layer, root: BString::default(), ignore: DockerIgnore::default() }
    }

    pub(super) fn layer(&self) -> &Layer {
        &self.layer
    }

    /// Returns what a path selects. Each component may have wildcards.
    pub(super) fn select(&self, pattern: &str) -> Result<Vec<Selected>, LayerError> {
        let mut paths = vec![Vec::new()];
        for name in pattern.split('/') {
            let Some(glob) = name.contains(['*', '?', '[']).then(|| glob(name)).flatten() else {
                paths.iter_mut().for_each(|path| *path = join(path, name.as_bytes()));
                continue;
            };
            for parent in std::mem::take(&mut paths) {
                for child in self.layer.children(&self.locate(&parent))? {
                    let name = crate::tree::split(&child.path).1;
                    paths.extend(glob.is_match(name.to_path_lossy()).then(|| join(&parent, name)));
                }
            }
        }
        let mut selected = Vec::new();
        for path in paths {
            let top = self.locate(&path);
            let all =
                self.layer.get(&top).transpose().into_iter().chain(self.layer.descendants(&top));
            let mut entries = Vec::new();
            for entry in all {
                let entry = entry?;
                if !self.ignore.ignores(&below(&self.root, &entry.path).to_path_lossy()) {
                    entries.push((below(&top, &entry.path).into(), entry));
                }
            }
            let name = crate::tree::split(&path).1.into();
            selected.extend((!entries.is_empty()).then_some(Selected { name, entries }));
        }
        Ok(selected)
    }

    /// The layer's path for a path of the context. No link leads out of the context.
    fn locate(&self, path: &[u8]) -> Vec<u8> {
        let target = |path: &[u8]| link_target(&self.layer, &join(&self.root, path));
        let path = join(&self.root, &resolve(path, target));
        path.strip_suffix(b"/").unwrap_or(&path).to_vec()
    }
}

impl Selected {
    /// Text that changes whenever a name, a mode or a content does.
    pub fn fingerprint(&self) -> String {
        let line = |(path, entry): &(BString, Entry)| {
            format!("{:?} {path:?} {:o} {:?}\n", self.name, entry.meta.mode, entry.kind)
        };
        self.entries.iter().map(line).collect()
    }
}

/// Returns the text of an ignore file, if the layer has one at `path` or behind a link there.
fn read_rules(layer: &Layer, path: &str) -> Result<Option<String>, LayerError> {
    let path = resolve(path.as_bytes(), |path| link_target(layer, path));
    layer.get(&path)?.map(|_| read_text(layer, &path.to_str_lossy())).transpose()
}

fn link_target(layer: &Layer, path: &[u8]) -> Option<Vec<u8>> {
    match layer.get(path).ok()??.kind {
        EntryKind::Symlink { target } => Some(target.into()),
        _ => None,
    }
}

/// Whether a pattern may match the path, a directory above it, or something below it.
pub(super) fn overlaps(pattern: &str, path: &Path) -> bool {
    let pattern = resolve(pattern.as_bytes(), |_| None);
    let pattern = pattern.to_str_lossy();
    let parts = pattern.split('/').take_while(|part| !part.is_empty() && !part.contains("**"));
    parts
        .zip(path)
        .all(|(part, name)| name == part || glob(part).is_some_and(|it| it.is_match(name)))
}

fn below<'a>(directory: &[u8], path: &'a [u8]) -> &'a [u8] {
    path[directory.len()..].trim_start_with(|c| c == '/')
}

fn glob(pattern: &str) -> Option<GlobMatcher> {
    Some(GlobBuilder::new(pattern).literal_separator(true).build().ok()?.compile_matcher())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_read_as_docker_reads_them() {
        let ignore = DockerIgnore::parse("\u{feff}**.key\r\n *.log \r\n! kept.log\r\n./data/\r\n");
        for path in ["a.key", "a/b/c.key", "a.log", "data/a"] {
            assert!(ignore.ignores(Path::new(path)), "{path}");
        }
        for path in ["kept.log", "a/b.log", "a/data"] {
            assert!(!ignore.ignores(Path::new(path)), "{path}");
        }
        assert!(DockerIgnore::parse("**").ignores(Path::new("a")));
    }
}

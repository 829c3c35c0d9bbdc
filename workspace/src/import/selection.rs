//! The two steps of an import: choosing, and writing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{fmt, io, thread};

use bstr::{BStr, ByteSlice};
use dynocap_layer::LayerWriter;

use super::checkout::{Checkout, find_top, is_git_dir, read_below};
use super::copy::{Copier, Outcome};
use super::dot_git::{Repository, guest_config};
use super::git::{Cancelled, PATIENCE};
use super::index::Index;
use super::pack::{Objects, Store};
use super::root::{Root, Stat};
use super::rules::Rules;
use super::walk::{Item, Walk};
use super::warnings::{Concern, Warnings};
use super::{History, ImportError, ImportOptions, Imported, object::Format};
use crate::Project;

/// What an import would bring in. Making one reads no file's content.
pub struct Selection {
    dir: PathBuf,
    items: Vec<Item>,
    /// `None` if the guest gets no `.git`.
    repository: Option<Repository>,
    project: Project,
    warnings: Vec<String>,
}

impl fmt::Debug for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("dir", &self.dir).finish_non_exhaustive()
    }
}

impl Selection {
    pub fn of(dir: &Path, options: &ImportOptions) -> Result<Self, ImportError> {
        let dir = project_dir(dir)?;
        let mut walk = Walk::new(&dir, options)?;
        let mut project = Project::default();
        let (mut repository, mut outer) = (None, Rules::of_ignore_file(&options.git.global_ignore));
        if let Some(top) = find_top(&dir) {
            let inner = dir.strip_prefix(top).unwrap_or(&dir);
            if let Some(checkout) = Checkout::at(top)? {
                let (found, rules) = survey(checkout, top, inner, options, &mut project)?;
                outer = rules.unwrap_or(outer);
                repository = found;
            } else if top.join(".git").read_dir().map_or(true, |mut dir| dir.next().is_some()) {
                walk.warnings.note(Concern::BrokenRepository, top.as_os_str().as_bytes());
            }
        }
        project.outer_ignore = outer.to_text().into();
        match &repository {
            Some(found) => walk.run(&found.index, outer, found.checkout.folds_case())?,
            None => walk.run(&Index::default(), outer, false)?,
        }
        project.converts_content |= walk.converts_content;

        let mut repository = repository.filter(|_| options.history != History::None);
        if let Some(found) = &mut repository {
            let paths = found.index.entries.iter().map(|entry| &entry.path);
            found.withheld = paths.filter(|path| walk.is_withheld(path)).cloned().collect();
            if !found.prefix.is_empty() {
                walk.warnings
                    .say("this is a subdirectory of a repository: its history is one commit");
            }
        }
        let (items, warnings) = (walk.items, walk.warnings.into_lines());
        Ok(Self { dir, items, repository, project, warnings })
    }

    /// The files and links, directory by directory.
    pub fn paths(&self) -> impl Iterator<Item = &BStr> {
        self.items
            .iter()
            .filter(|item| !item.stat.file_type.is_dir())
            .map(|item| item.path.as_bstr())
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the file `layer`. Nothing stays in the directory `scratch`, and on failure no layer.
    pub fn write(
        self,
        layer: &Path,
        scratch: &Path,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Imported, ImportError> {
        let imported = self.write_layer(layer, scratch, cancelled);
        imported.map_err(|error| if cancelled() { ImportError::Cancelled } else { error })
    }

    fn write_layer(
        self,
        layer: &Path,
        scratch: &Path,
        cancelled: Cancelled<'_>,
    ) -> Result<Imported, ImportError> {
        let Self { dir, items, mut repository, mut project, warnings: mut lines } = self;
        let (mut writer, mut warnings) = (LayerWriter::create(layer)?, Warnings::default());
        let store = repository.as_mut().map(|found| found.prepare(scratch, &mut warnings));
        let store = store.transpose()?;
        let mut copier = Copier {
            dir: &dir,
            root: Root::open(&dir).map_err(ImportError::io("read", &dir))?,
            writer: &mut writer,
            index: repository.as_ref().map(|found| (&found.index, found.format())),
            warnings: &mut warnings,
            cancelled,
        };
        let gathered = match repository.as_ref().zip(store.as_ref()) {
            Some((found, store)) => Some(copy_and_gather(&mut copier, &items, found, store)?),
            None => copier.copy(&items).map(|_| None)?,
        };
        if let (Some(mut found), Some(store), Some((outcomes, objects))) =
            (repository, store, gathered)
        {
            let tips = found.tips().into_iter().filter(|id| objects.ids.contains(id));
            project.tips = tips.map(|id| id.to_string()).collect();
            found.record(outcomes);
            found.write(&mut writer, &store, objects, &mut warnings, cancelled)?;
        }
        lines.extend(warnings.into_lines());
        Ok(Imported { layer: writer.finish()?, project, warnings: lines })
    }
}

fn project_dir(given: &Path) -> Result<PathBuf, ImportError> {
    let dir = given.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            ImportError::NotFound(given.into())
        }
        _ => ImportError::io("read", given)(error),
    })?;
    if !dir.is_dir() {
        return Err(ImportError::NotADirectory(given.into()));
    }
    if is_git_dir(&dir) && dir.join(".git").symlink_metadata().is_err() {
        return Err(ImportError::Bare(given.into()));
    }
    Ok(dir)
}

/// Reads the checkout at `top` as the project at `top/inner` sees it, with the ignore rules from
/// outside the project. Gives neither if the checkout ignores the project altogether.
fn survey(
    checkout: Checkout,
    top: &Path,
    inner: &Path,
    options: &ImportOptions,
    project: &mut Project,
) -> Result<(Option<Repository>, Option<Rules>), ImportError> {
    let fold_case = checkout.folds_case();
    let mut ignore = checkout.ignore_rules(&options.git.global_ignore);
    // Not `ignore`: the source's settings can name any host file as one of ignore rules.
    let mut shown = Rules::of_ignore_file(&options.git.global_ignore);
    shown.extend(Rules::of_ignore_file(&checkout.shared_text("info/exclude")));
    let mut attributes = checkout.shared_text("info/attributes");
    let (mut outer_attributes, mut is_ignored, mut dir) = (Rules::default(), false, top.to_owned());
    for name in inner.iter().map(OsStr::as_bytes) {
        let own = Rules::of_ignore_file(&read_below(&dir, ".gitignore"));
        ignore.extend(own.clone());
        shown.extend(own);
        outer_attributes.extend(Rules::of_attributes_file(&read_below(&dir, ".gitattributes")));
        is_ignored |= ignore.ignores(&[name], true, fold_case) == Some(true);
        for rules in [&mut ignore, &mut shown, &mut outer_attributes] {
            *rules = rules.within(name, fold_case);
        }
        attributes = Rules::of_attributes_file(&attributes).within(name, fold_case).to_text();
        dir.push(OsStr::from_bytes(name));
        project.prefix.extend([name, b"/"].concat());
    }
    let prefix = project.prefix.clone();
    project.sha256_objects = checkout.config.format() == Format::Sha256;

    // A commit between reading the index and the refs would show up as staged changes.
    let history = if prefix.is_empty() { options.history } else { History::Head };
    let stamp = || rustix::fs::stat(checkout.git_dir.join("index")).ok().map(Stat::from);
    let mut retries = 0..3;
    let (mut index, refs) = loop {
        let before = stamp();
        let read = (checkout.index()?, checkout.refs(history)?);
        if stamp() == before || retries.next().is_none() {
            break read;
        }
    };
    if !prefix.is_empty() {
        index.cached_trees.clear();
        index.entries.retain(|entry| entry.path.starts_with(&prefix) && entry.path != prefix);
        index.entries.iter_mut().for_each(|entry| drop(entry.path.drain(..prefix.len())));
    }
    if is_ignored && index.entries.is_empty() {
        return Ok((None, None));
    }
    if is_ignored {
        ignore.extend(Rules::of_ignore_file(b"*"));
        shown.extend(Rules::of_ignore_file(b"*"));
    }

    let mut config = guest_config(&checkout, &options.git);
    if !outer_attributes.is_empty() {
        config.set("core.attributesfile", ".git/info/outer-attributes");
    }
    project.revision = refs.head.map(|id| id.to_string()[..7].to_owned());
    project.converts_content = config.is_true("core.autocrlf")
        || config.get("core.eol") == Some(b"crlf")
        || outer_attributes.converts_content()
        || Rules::of_attributes_file(&attributes).converts_content();
    let files = vec![
        ("info/exclude", shown.to_text()),
        ("info/attributes", attributes),
        ("info/outer-attributes", outer_attributes.to_text()),
    ];
    let withheld = Default::default();
    let found = Repository { checkout, history, prefix, refs, index, withheld, config, files };
    Ok((Some(found), Some(ignore)))
}

/// Copies the files while another thread has Git gather the objects.
fn copy_and_gather(
    copier: &mut Copier<'_>,
    items: &[Item],
    repository: &Repository,
    store: &Store,
) -> Result<(Vec<Outcome>, Objects), ImportError> {
    let (abandoned, (sender, receiver)) = (&AtomicBool::new(false), mpsc::channel());
    thread::scope(|scope| {
        let is_abandoned = move || abandoned.load(Ordering::Relaxed);
        scope.spawn(move || sender.send(repository.gather(store, &is_abandoned)).is_ok());
        let both = copier.copy(items).and_then(|outcomes| {
            loop {
                match receiver.recv_timeout(PATIENCE) {
                    Ok(objects) => return Ok((outcomes, objects?)),
                    Err(RecvTimeoutError::Timeout) if !(copier.cancelled)() => {}
                    Err(_) => return Err(ImportError::Cancelled),
                }
            }
        });
        abandoned.store(true, Ordering::Relaxed);
        both
    })
}

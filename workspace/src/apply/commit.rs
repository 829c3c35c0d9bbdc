//! Carries out a plan, and undoes it if any step fails.
//!
//! New files are first written and hashed in a staging directory inside the target, which is where
//! a full disk shows. What remains is renames. Replaced files are moved to the staging directory,
//! and deleted only once every step has succeeded.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use bstr::{BStr, ByteSlice};
use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;
use tempfile::TempDir;

use super::plan::{NewFile, Plan};
use super::target::{self, Found, Target};
use super::{ApplyError, Conflict, ConflictReason};
use crate::export::spool::{self, Spool};
use crate::export::{Mode, names};

pub fn commit(plan: &Plan, target: &Target, spool: &Spool) -> Result<(), ApplyError> {
    if plan.writes.is_empty() && plan.removals.is_empty() {
        return Ok(());
    }
    let mut transaction = Transaction::begin(plan, target).map_err(ApplyError::at(b"."))?;
    for (index, (path, file)) in plan.writes.iter().enumerate() {
        transaction.stage(&new_name(index), file, spool).map_err(ApplyError::at(path))?;
    }
    if let Err(error) = transaction.run() {
        return Err(match transaction.undo() {
            Ok(()) => error,
            Err(source) => ApplyError::NotUndone { kept: transaction.directory.keep(), source },
        });
    }
    // As Git does. The first directory that is not empty ends the climb.
    for path in plan.removals.keys().filter(|path| !plan.writes.contains_key(*path)) {
        let _ =
            names::ancestors(path).try_for_each(|above| remove(target, above, AtFlags::REMOVEDIR));
    }
    Ok(())
}

fn new_name(index: usize) -> String {
    format!("new-{index}")
}

fn remove(target: &Target, path: &[u8], flags: AtFlags) -> io::Result<()> {
    let (parent, name) = target.parent(path)?;
    Ok(fs::unlinkat(parent, name, flags)?)
}

enum Step<'a> {
    SetAside { path: &'a [u8], name: String },
    MadeDirectory(&'a [u8]),
    Installed(&'a [u8]),
}

struct Transaction<'a> {
    plan: &'a Plan,
    target: &'a Target,
    directory: TempDir,
    staging: OwnedFd,
    /// Says where each file that was set aside came from, for a person after a crash.
    index: File,
    done: Vec<Step<'a>>,
}

impl<'a> Transaction<'a> {
    fn begin(plan: &'a Plan, target: &'a Target) -> io::Result<Self> {
        let directory = TempDir::with_prefix_in(".dynocap-apply-", &target.path)?;
        let name = directory.path().file_name().unwrap_or_default();
        let staging = target::open_directory(&target.root, name.as_bytes())?;
        let index = File::create_new(directory.path().join("index"))?;
        Ok(Self { plan, target, directory, staging, index, done: Vec::new() })
    }

    fn stage(&self, name: &str, file: &NewFile, spool: &Spool) -> io::Result<()> {
        let print = file.version.print;
        if let Some(link) = file.version.link_target() {
            fs::symlinkat(link.as_slice(), &self.staging, name)?;
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mode = if print.mode == Mode::Executable { 0o777 } else { 0o666 };
            let mut out =
                File::from(fs::openat(&self.staging, name, flags, fs::Mode::from_raw_mode(mode))?);
            spool::copy(spool.open(&file.version), &mut out)?;
            if let Some(old) = file.predecessor.filter(|old| old.print.mode != Mode::Symlink) {
                let kept = old.stat.st_mode & 0o777;
                let mode = match print.mode {
                    mode if mode == old.print.mode => kept,
                    // Executable for those who may read it.
                    Mode::Executable => kept | 0o100 | (kept & 0o044) >> 2,
                    _ => kept & 0o666,
                };
                fs::fchmod(&out, fs::Mode::from_raw_mode(mode))?;
                // Root must not take over the files that it edits. Others may not give files away.
                let _ =
                    std::os::unix::fs::fchown(&out, Some(old.stat.st_uid), Some(old.stat.st_gid));
            }
        }
        match target::look(&self.staging, name.as_bytes())? {
            Found::File(written) if written.print.sha256 == print.sha256 => Ok(()),
            _ => Err(io::Error::other("what was written has the wrong hash")),
        }
    }

    fn run(&mut self) -> Result<(), ApplyError> {
        let plan = self.plan;
        let check = |path: &BStr, went_as_planned: io::Result<bool>| {
            if went_as_planned.map_err(ApplyError::at(path))? {
                return Ok(());
            }
            let conflict = Conflict { path: path.into(), reason: ConflictReason::ChangedMeanwhile };
            Err(ApplyError::Conflicts(vec![conflict]))
        };
        for (path, planned) in &plan.removals {
            if !plan.writes.contains_key(path) {
                check(path.as_bstr(), self.take_away(path, planned))?;
            }
        }
        // One file at a time, so that a replaced file is missing only for an instant.
        for (index, path) in plan.writes.keys().enumerate() {
            if let Some(planned) = plan.removals.get(path) {
                check(path.as_bstr(), self.take_away(path, planned))?;
            }
            check(path.as_bstr(), self.install(path, &new_name(index)))?;
        }
        Ok(())
    }

    fn set_aside(&mut self, path: &'a [u8]) -> io::Result<Option<Stat>> {
        let name = format!("old-{}", self.done.len());
        self.index.write_all(format!("{name} {:?}\n", path.as_bstr()).as_bytes())?;
        let (parent, old_name) = self.target.parent(path)?;
        fs::renameat(parent, old_name, &self.staging, &name)?;
        let moved = target::stat(&self.staging, name.as_bytes());
        self.done.push(Step::SetAside { path, name });
        moved
    }

    /// False if it is no longer the file that the plan saw. It is looked at after the move, when
    /// nobody can reach it by its name any more.
    fn take_away(&mut self, path: &'a [u8], planned: &Stat) -> io::Result<bool> {
        Ok(self.set_aside(path)?.is_some_and(|moved| target::is_untouched(planned, &moved)))
    }

    /// False if the path is taken.
    fn install(&mut self, path: &'a [u8], staged: &str) -> io::Result<bool> {
        let mut parent = self.target.root.try_clone()?;
        for slash in path.find_iter("/") {
            let name = names::split(&path[..slash]).1;
            match fs::mkdirat(&parent, name, fs::Mode::from_raw_mode(0o777)) {
                Ok(()) => self.done.push(Step::MadeDirectory(&path[..slash])),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            parent = target::open_directory(parent, name)?;
        }
        let name = names::split(path).1;
        match target::stat(&parent, name)?.as_ref().map(target::kind) {
            None => {}
            Some(FileType::Directory) if self.target.holds_only(path, &|_| false)? => {
                self.set_aside(path)?;
            }
            Some(_) => return Ok(false),
        }
        fs::renameat(&self.staging, staged, parent, name)?;
        self.done.push(Step::Installed(path));
        Ok(true)
    }

    fn undo(&mut self) -> io::Result<()> {
        while let Some(step) = self.done.pop() {
            match step {
                Step::Installed(path) => remove(self.target, path, AtFlags::empty())?,
                Step::MadeDirectory(path) => remove(self.target, path, AtFlags::REMOVEDIR)?,
                Step::SetAside { path, name } => {
                    let (parent, old_name) = self.target.parent(path)?;
                    fs::renameat(&self.staging, name, parent, old_name)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use dynocap_layer::LayerWriter;

    use super::*;
    use crate::export::{Change, Version};

    #[test]
    fn an_edit_after_the_plan_undoes_every_step() {
        let (scratch, root) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let baseline =
            LayerWriter::create(&scratch.path().join("layer")).unwrap().finish().unwrap();
        let mut spool = Spool::create(&baseline, scratch.path()).unwrap();
        std::fs::create_dir(root.path().join("dir")).unwrap();
        let imported = ["dir/gone", "edited", "z"];
        for path in imported {
            std::fs::write(root.path().join(path), "old").unwrap();
        }
        spool.write_all(b"old").unwrap();
        let (old, new) = (Some(spool.keep(Mode::Regular)), Some(Version::link("new".into())));
        let changes = [
            ("a/b/added", &None, &new),
            ("dir", &None, &new),
            ("dir/gone", &old, &None),
            ("edited", &old, &new),
            ("z", &old, &new),
        ]
        .map(|(path, before, after)| Change {
            path: path.into(),
            from: None,
            before: before.clone(),
            after: after.clone(),
        });
        let target = Target::open(root.path()).unwrap();
        let plan = Plan::new(&changes, &target, &mut spool).unwrap();
        std::fs::write(root.path().join("z"), "saved just now").unwrap();

        let error = commit(&plan, &target, &spool).unwrap_err();
        assert!(error.to_string().contains("\"z\": it changed while"), "{error}");
        let contents =
            imported.map(|path| std::fs::read_to_string(root.path().join(path)).unwrap());
        assert_eq!(contents, ["old", "old", "saved just now"]);
        assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 3);
    }
}

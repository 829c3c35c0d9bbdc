//! Works out which project files a system call is about to read, write or remove.

use std::io;

use dynocap_guest_protocol::{AccessKind, FileAccess};
use rustix::fs::{FileType, OFlags, RenameFlags, ResolveFlags, StatVfsMountFlags, fstatvfs};

use super::call::{FileCall, PathArgument};
use super::caller::Caller;
use super::lookup::{Entry, Found, Lookup};
use super::project::{Project, join};

/// Returns the call's accesses, without their execution.
pub fn inspect(
    call: FileCall,
    caller: &mut Caller<'_>,
    project: &Project,
) -> io::Result<Vec<FileAccess>> {
    let mut inspection = Inspection { caller, project, accesses: Vec::new() };
    inspection.inspect(call)?;
    Ok(inspection.accesses)
}

struct Inspection<'a, 'b> {
    caller: &'a mut Caller<'b>,
    project: &'a Project,
    accesses: Vec<FileAccess>,
}

/// The two ends of a rename or a hard link, as paths in the project.
struct Move {
    source: Found,
    from: Vec<u8>,
    to: Vec<u8>,
    /// What has the name `to` now.
    replaced: Option<Found>,
}

impl Inspection<'_, '_> {
    fn inspect(&mut self, call: FileCall) -> io::Result<()> {
        match call {
            FileCall::Open(path, flags) => self.open(path, flags as u32, false),
            FileCall::OpenHow(_, 0) | FileCall::Mount(0) => Ok(()),
            FileCall::OpenHow(path, how) => {
                let (flags, resolve) = (self.caller.word(how, 0)?, self.caller.word(how, 2)?);
                self.open(path, flags as u32, resolve & ResolveFlags::IN_ROOT.bits() != 0)
            }
            FileCall::Truncate(path) => self.open(path, libc::O_WRONLY as u32, false),
            FileCall::ChangeMode(path) => self.change(path, AccessKind::Written),
            FileCall::Unlink(path) => self.change(path, AccessKind::Removed),
            FileCall::Create(path) => self.entry(path)?.map_or(Ok(()), |entry| self.create(&entry)),
            FileCall::Rename(from, to, flags) => {
                let flags = RenameFlags::from_bits_retain(flags);
                self.find_move(from, to)?.map_or(Ok(()), |found| self.rename(&found, flags))
            }
            FileCall::Link(from, to) => {
                let found = self.find_move(from, to)?.filter(|found| found.replaced.is_none());
                if let Some(Move { from, to, .. }) = found.filter(|it| !is_directory(&it.source)) {
                    self.accesses.push(moved(from, to, true));
                }
                Ok(())
            }
            FileCall::Mount(kind) => match self.caller.string(kind, 16)?.as_deref() {
                Some(b"overlay") => Err(io::Error::other("an overlay mount may show the project")),
                _ => Ok(()),
            },
            FileCall::OpenByHandle => Err(io::Error::other("a file was opened by its handle")),
        }
    }

    fn open(&mut self, path: PathArgument, flags: u32, in_root: bool) -> io::Result<()> {
        let flags = OFlags::from_bits_retain(flags);
        let Some(lookup) = Lookup::read(self.caller, path)? else { return Ok(()) };
        let must_be_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let follow = !must_be_new && !flags.contains(OFlags::NOFOLLOW);
        let lookup = Lookup { follow, in_root, ..lookup };
        match lookup.find(self.caller)? {
            _ if flags.contains(OFlags::PATH) => Ok(()),
            Some(_) if must_be_new || flags.contains(OFlags::DIRECTORY) => Ok(()),
            Some(file) if file.kind() == FileType::RegularFile => self.open_existing(&file, flags),
            None if flags.contains(OFlags::CREATE) => {
                lookup.entry_to_create(self.caller)?.map_or(Ok(()), |entry| self.create(&entry))
            }
            _ => Ok(()),
        }
    }

    fn open_existing(&mut self, file: &Found, flags: OFlags) -> io::Result<()> {
        let Some(path) = self.project.locate(self.caller, file)? else { return Ok(()) };
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        if writes && self.is_read_only(file)? {
            return Ok(());
        }
        if !flags.intersects(OFlags::WRONLY | OFlags::TRUNC) {
            self.accesses.push(access(AccessKind::Read, path.clone()));
        }
        if writes && file.stat.stx_nlink > 1 {
            // A write changes the file under each of its names.
            self.project.walk(b"", |other, stat| {
                if stat.st_ino == file.stat.stx_ino && other != path {
                    self.accesses.push(access(AccessKind::Written, other));
                }
            })?;
        }
        self.accesses.extend(writes.then(|| access(AccessKind::Written, path)));
        Ok(())
    }

    fn change(&mut self, path: PathArgument, kind: AccessKind) -> io::Result<()> {
        if let Some(file) = self.find(path)?.filter(|file| !is_directory(file))
            && let Some(path) = self.locate_writable(&file)?
        {
            self.accesses.push(access(kind, path));
        }
        Ok(())
    }

    fn create(&mut self, entry: &Entry) -> io::Result<()> {
        if let Some(parent) = self.locate_writable(&entry.parent)?
            && entry.existing()?.is_none()
        {
            let written = access(AccessKind::Written, join(&parent, &entry.name));
            self.accesses.push(FileAccess { created: true, ..written });
        }
        Ok(())
    }

    fn rename(&mut self, found: &Move, flags: RenameFlags) -> io::Result<()> {
        let Move { source, from, to, replaced } = found;
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let has_no_effect = match replaced {
            None => is_exchange,
            Some(replaced) => {
                flags.contains(RenameFlags::NOREPLACE)
                    || replaced.is_same_file(source)
                    || (!is_exchange && is_directory(replaced) != is_directory(source))
            }
        };
        if has_no_effect {
            return Ok(());
        }
        let Some(other) = replaced.as_ref().filter(|_| is_exchange) else {
            return self.move_tree(source, from, to, replaced.is_none());
        };
        self.move_tree(other, to, from, false)?;
        // The record follows one move at a time, so it loses track of the files that make way. They
        // count as read at once.
        let count = self.accesses.len();
        self.move_tree(source, from, to, false)?;
        let displaced = self.accesses[count..].iter().filter_map(|it| it.previous_path.as_deref());
        let reads = Vec::from_iter(displaced.map(|path| access(AccessKind::Read, path.to_vec())));
        self.accesses.splice(..0, reads);
        Ok(())
    }

    /// Reports the move of a file, or of each file in a directory.
    fn move_tree(&mut self, top: &Found, from: &[u8], to: &[u8], is_new: bool) -> io::Result<()> {
        let mut move_file = |below: &[u8]| {
            self.accesses.push(access(AccessKind::Removed, join(from, below)));
            self.accesses.push(moved(join(from, below), join(to, below), is_new));
        };
        if is_directory(top) {
            return self.project.walk(from, |below, _| move_file(&below));
        }
        move_file(b"");
        Ok(())
    }

    /// Returns `None` unless both ends are in the project. The project is a mount of its own, and
    /// the kernel refuses to rename or link from one mount to another.
    fn find_move(&mut self, from: PathArgument, to: PathArgument) -> io::Result<Option<Move>> {
        let Some((source, entry)) = self.find(from)?.zip(self.entry(to)?) else { return Ok(None) };
        if !source.is_on_mount_of(&entry.parent) {
            return Ok(None);
        }
        let ends = self.locate_writable(&source)?.zip(self.locate_writable(&entry.parent)?);
        let Some((from, parent)) = ends.filter(|(from, _)| !from.is_empty()) else {
            return Ok(None);
        };
        Ok(Some(Move { source, from, to: join(&parent, &entry.name), replaced: entry.existing()? }))
    }

    fn find(&mut self, path: PathArgument) -> io::Result<Option<Found>> {
        Lookup::read(self.caller, path)?.map_or(Ok(None), |lookup| lookup.find(self.caller))
    }

    fn entry(&mut self, path: PathArgument) -> io::Result<Option<Entry>> {
        Lookup::read(self.caller, path)?.map_or(Ok(None), |lookup| lookup.entry(self.caller))
    }

    fn locate_writable(&self, file: &Found) -> io::Result<Option<Vec<u8>>> {
        match self.project.locate(self.caller, file)? {
            Some(_) if self.is_read_only(file)? => Ok(None),
            path => Ok(path),
        }
    }

    /// Whether a nested sandbox has mounted the file read-only.
    fn is_read_only(&self, file: &Found) -> io::Result<bool> {
        Ok(!self.project.is_on_own_mount(file)
            && fstatvfs(&file.fd)?.f_flag.contains(StatVfsMountFlags::RDONLY))
    }
}

fn is_directory(file: &Found) -> bool {
    file.kind() == FileType::Directory
}

fn access(kind: AccessKind, path: Vec<u8>) -> FileAccess {
    FileAccess { kind: kind.into(), path: path.into(), ..FileAccess::default() }
}

fn moved(from: Vec<u8>, to: Vec<u8>, created: bool) -> FileAccess {
    FileAccess { created, previous_path: Some(from.into()), ..access(AccessKind::Written, to) }
}

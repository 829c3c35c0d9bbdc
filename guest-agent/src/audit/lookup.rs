//! Looks a path up as the kernel will for the caller: from its root, its directories and its own
//! `/proc/self`. Files are opened with `O_PATH`, which has no effect on them.

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::fs::{PROC_SUPER_MAGIC, fstatfs, openat, openat2, readlinkat, statx};
use rustix::io::Errno;

use super::call::PathArgument;
use super::caller::Caller;
use crate::directory::components;

/// The kernel's limit on the symlinks in one lookup.
const MAX_LINKS: u32 = 40;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A path that the caller gave.
#[derive(Clone)]
pub struct Lookup {
    /// Where a relative path starts. An empty path means this descriptor itself.
    pub directory: RawFd,
    pub text: Vec<u8>,
    pub follow: bool,
    /// Whether `directory` also stands in for the root, as `openat2` can ask.
    pub in_root: bool,
}

/// A file, directory or symlink that exists.
pub struct Found {
    pub fd: OwnedFd,
    pub stat: Statx,
}

/// A name in a directory, which need not exist.
pub struct Entry {
    pub parent: Found,
    pub name: Vec<u8>,
}

impl Lookup {
    pub fn new(text: Vec<u8>) -> Self {
        Self { directory: libc::AT_FDCWD, text, follow: true, in_root: false }
    }

    /// Reads the path from the caller's memory. Returns `None` if the kernel will refuse it.
    pub fn read(caller: &mut Caller<'_>, argument: PathArgument) -> io::Result<Option<Self>> {
        let PathArgument { directory, address, follow, may_be_empty } = argument;
        let text = match address {
            0 => Some(Vec::new()),
            _ => caller.string(address, libc::PATH_MAX as usize - 1)?,
        };
        let text = text.filter(|text| may_be_empty || !text.is_empty());
        Ok(text.map(|text| Self { directory, text, follow, in_root: false }))
    }

    /// Returns `None` if the path leads nowhere.
    pub fn find(&self, caller: &Caller<'_>) -> io::Result<Option<Found>> {
        match self.open(caller).and_then(Found::new) {
            Err(error) if leads_nowhere(&error) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Finds the directory that holds the path's last name.
    pub fn entry(&self, caller: &Caller<'_>) -> io::Result<Option<Entry>> {
        let (directory, name) = self.split();
        let parent = Self { text: [directory, b"."].concat(), follow: true, ..*self };
        Ok(parent.find(caller)?.map(|parent| Entry { parent, name: name.to_vec() }))
    }

    /// Finds the name that `O_CREAT` will create, which is at the end of any dangling symlinks.
    pub fn entry_to_create(mut self, caller: &Caller<'_>) -> io::Result<Option<Entry>> {
        for _ in 0..=MAX_LINKS {
            let Some(entry) = self.entry(caller)? else { break };
            let Ok(target) = readlinkat(&entry.parent.fd, &entry.name[..], Vec::new()) else {
                return Ok(Some(entry));
            };
            self.text = match target.as_bytes() {
                absolute @ [b'/', ..] => absolute.to_vec(),
                relative => [self.split().0, relative].concat(),
            };
        }
        Ok(None)
    }

    /// Splits the path after the slash that comes before its last name.
    fn split(&self) -> (&[u8], &[u8]) {
        let end = self.text.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let text = &self.text[..end];
        text.split_at(text.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
    }

    fn open(&self, caller: &Caller<'_>) -> io::Result<OwnedFd> {
        let root = || if self.in_root { caller.descriptor(self.directory) } else { caller.root() };
        let (start, scope) = match self.text.first() {
            None => return caller.descriptor(self.directory),
            Some(b'/') => (root()?, ResolveFlags::IN_ROOT),
            Some(_) => (caller.descriptor(self.directory)?, ResolveFlags::BENEATH),
        };
        // The kernel gives the agent the caller's answer, unless the path leads above its start or
        // through a link in /proc. A path that crosses no mount, or no link, does not do the latter.
        let flags = if self.follow { PATH_ONLY } else { PATH_ONLY | OFlags::NOFOLLOW };
        for limit in [ResolveFlags::NO_XDEV, ResolveFlags::NO_SYMLINKS] {
            match openat2(&start, &self.text[..], flags, Mode::empty(), scope | limit) {
                Ok(file) => return Ok(file),
                Err(error @ (Errno::NOENT | Errno::NOTDIR)) if !is_procfs(&start)? => {
                    return Err(error.into());
                }
                Err(_) => {}
            }
        }
        let mut walk = Walk { caller, root: Found::new(root()?)?, links: 0 };
        Ok(walk.descend(Found::new(start)?, &self.text, self.follow)?.fd)
    }
}

/// A lookup that goes one name at a time.
struct Walk<'a> {
    caller: &'a Caller<'a>,
    root: Found,
    links: u32,
}

impl Walk<'_> {
    fn descend(&mut self, mut at: Found, path: &[u8], follow: bool) -> io::Result<Found> {
        if path.starts_with(b"/") {
            at = Found { fd: self.root.fd.try_clone()?, stat: self.root.stat };
        }
        let (mut names, mut previous) = (components(path).peekable(), &b""[..]);
        while let Some(name) = names.next() {
            if name == b".." && at.is_on_mount_of(&self.root) && at.is_same_file(&self.root) {
                continue;
            }
            let next = match openat(&at.fd, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty()) {
                // A process may always use its own descriptors, even where the agent may not.
                Err(Errno::ACCESS) if previous == b"fd" && is_procfs(&at.fd)? => Err(Errno::PERM),
                next => next,
            };
            let next = Found::new(next?)?;
            let is_followed =
                next.kind() == FileType::Symlink && (follow || names.peek().is_some());
            at = if is_followed { self.follow_link(at, name)? } else { next };
            previous = name;
        }
        Ok(at)
    }

    fn follow_link(&mut self, directory: Found, name: &[u8]) -> io::Result<Found> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        let target = match name {
            _ if !is_procfs(&directory.fd)? => {
                readlinkat(&directory.fd, name, Vec::new())?.into_bytes()
            }
            b"self" => self.caller.own_directory(&directory.fd, false)?.into(),
            b"thread-self" => self.caller.own_directory(&directory.fd, true)?.into(),
            b"mounts" | b"net" => [b"self/", name].concat(),
            // The other links, such as `cwd` and `fd/3`, lead straight to a file.
            _ => return Found::new(openat(&directory.fd, name, PATH_ONLY, Mode::empty())?),
        };
        self.descend(directory, &target, true)
    }
}

impl Found {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
        let stat = statx(&fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)?;
        Ok(Self { fd, stat })
    }

    /// Finds a path below a directory, as the agent sees it. Follows no symlink.
    pub fn below(directory: impl AsFd, path: &[u8]) -> io::Result<Option<Self>> {
        let (flags, limit) = (PATH_ONLY | OFlags::NOFOLLOW, ResolveFlags::NO_SYMLINKS);
        match openat2(directory, path, flags, Mode::empty(), limit).map_err(io::Error::from) {
            Err(error) if leads_nowhere(&error) => Ok(None),
            file => Self::new(file?).map(Some),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.stx_mode.into())
    }

    pub fn device(&self) -> (u32, u32) {
        (self.stat.stx_dev_major, self.stat.stx_dev_minor)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device(), self.stat.stx_ino) == (other.device(), other.stat.stx_ino)
    }

    pub fn is_on_mount_of(&self, other: &Self) -> bool {
        self.stat.stx_mnt_id == other.stat.stx_mnt_id
    }
}

impl Entry {
    /// What has this name now.
    pub fn existing(&self) -> io::Result<Option<Found>> {
        Found::below(&self.parent.fd, &self.name)
    }
}

fn is_procfs(file: impl AsFd) -> io::Result<bool> {
    Ok(fstatfs(file)?.f_type == PROC_SUPER_MAGIC)
}

/// Whether the caller's own lookup will fail too.
fn leads_nowhere(error: &io::Error) -> bool {
    use libc::{EACCES, EBADF, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, ESRCH};
    let codes = [EACCES, EBADF, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, ESRCH];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

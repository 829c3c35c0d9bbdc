//! The thread whose system call is being held: its memory, its descriptors and its execution.
//!
//! The id of a process's execution is kept in its soft limit on file locks, which Linux does not
//! enforce. A child inherits the limit, so forks and exits need not be observed, and neither an
//! orphan nor a reused process id is mistaken for another process.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr;

use rustix::fs::{Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Memory is read in aligned blocks of this size, so that no read crosses into an unmapped page.
const BLOCK_BYTES: usize = 512;
const MAX_PROC_FILE_BYTES: u64 = 4 << 20;

/// The agent's own `/proc`.
pub struct Procfs(OwnedFd);

pub struct Caller<'a> {
    pub procfs: &'a Procfs,
    /// The thread's id, in the agent's PID namespace.
    thread: libc::pid_t,
    /// The block of memory that was read last.
    block: [u8; BLOCK_BYTES],
    block_address: Option<u64>,
}

impl Procfs {
    pub fn open() -> io::Result<Self> {
        Ok(Self(File::open("/proc")?.into()))
    }

    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        read_at(&self.0, path)
    }

    /// The path of a file that the agent has open, in the mount namespace that the file is from.
    pub fn path_of(&self, file: impl AsFd) -> io::Result<Vec<u8>> {
        Ok(readlinkat(&self.0, own_link(file.as_fd()), Vec::new())?.into_bytes())
    }

    /// Opens for reading a regular file that the agent has open with `O_PATH`.
    pub fn reopen(&self, file: impl AsFd) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(openat(&self.0, own_link(file.as_fd()), flags, Mode::empty())?.into())
    }
}

impl<'a> Caller<'a> {
    pub fn new(procfs: &'a Procfs, thread: u32) -> Self {
        Self { procfs, thread: thread as libc::pid_t, block: [0; BLOCK_BYTES], block_address: None }
    }

    /// Reads a C string. Returns `None` if the string has more than `limit` bytes.
    pub fn string(&mut self, address: u64, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let mut text = Vec::new();
        while text.len() <= limit {
            let bytes = self.memory(address.wrapping_add(text.len() as u64))?;
            let end = bytes.iter().position(|&byte| byte == 0);
            text.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok((text.len() <= limit).then_some(text))
    }

    /// Reads the element with this index from an array of 64-bit words.
    pub fn word(&mut self, array: u64, index: usize) -> io::Result<u64> {
        let mut word = [0; 8];
        for (offset, byte) in (8 * index as u64..).zip(&mut word) {
            *byte = self.memory(array.wrapping_add(offset))?[0];
        }
        Ok(u64::from_ne_bytes(word))
    }

    /// Returns the memory from `address` to the end of its block.
    #[allow(unsafe_code)]
    fn memory(&mut self, address: u64) -> io::Result<&[u8]> {
        let offset = address as usize % BLOCK_BYTES;
        let start = address - offset as u64;
        if self.block_address != Some(start) {
            let local =
                libc::iovec { iov_base: self.block.as_mut_ptr().cast(), iov_len: BLOCK_BYTES };
            let remote = libc::iovec { iov_base: start as _, iov_len: BLOCK_BYTES };
            // SAFETY: the kernel writes only to `block`, whose length `local` gives.
            if unsafe { libc::process_vm_readv(self.thread, &local, 1, &remote, 1, 0) } < 0 {
                return Err(io::Error::last_os_error());
            }
            self.block_address = Some(start);
        }
        Ok(&self.block[offset..])
    }

    /// The id of the process's execution. Before a command's first execution, it is a number above
    /// every id.
    pub fn execution(&self) -> io::Result<u64> {
        Ok(self.file_lock_limit(None)?.rlim_cur)
    }

    pub fn set_execution(&self, id: u64) -> io::Result<()> {
        let limit = libc::rlimit { rlim_cur: id, ..self.file_lock_limit(None)? };
        self.file_lock_limit(Some(&limit)).map(drop)
    }

    /// Returns the limit as it was before the call.
    #[allow(unsafe_code)]
    fn file_lock_limit(&self, new: Option<&libc::rlimit>) -> io::Result<libc::rlimit> {
        let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        let new = new.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: `new` is null or a valid limit, and the kernel writes only to `old`.
        match unsafe { libc::prlimit(self.thread, libc::RLIMIT_LOCKS, new, &mut old) } {
            0 => Ok(old),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn root(&self) -> io::Result<OwnedFd> {
        self.follow_link("root")
    }

    /// Opens what the caller knows by this descriptor, which may be `AT_FDCWD`.
    pub fn descriptor(&self, fd: RawFd) -> io::Result<OwnedFd> {
        if fd == libc::AT_FDCWD {
            return self.follow_link("cwd");
        }
        match self.follow_link(&format!("fd/{fd}")) {
            // In a `namespace` sandbox, the `fd` directory of a process that is not dumpable
            // belongs to the host's root.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let process = self.ids("NStgid:")?.first().and_then(|&id| Pid::from_raw(id));
                let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
                Ok(pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?)
            }
            opened => opened,
        }
    }

    /// Reads one of the caller's files in `/proc`.
    pub fn read_proc(&self, name: &str) -> io::Result<Vec<u8>> {
        self.procfs.read(&format!("{}/{name}", self.thread))
    }

    /// What the caller finds in the link `self` or `thread-self` of the given proc file system,
    /// which may be that of a nested PID namespace.
    pub fn own_directory(&self, procfs: impl AsFd, of_thread: bool) -> io::Result<String> {
        let ids = self.ids("NStgid:")?;
        let is_shown = |&level: &usize| {
            let status = read_at(&procfs, &format!("{}/status", ids[level]));
            status.is_ok_and(|status| parse_ids(&status, "NStgid:") == ids[level..])
        };
        let level = (0..ids.len()).find(is_shown).ok_or(Errno::NOENT)?;
        if !of_thread {
            return Ok(ids[level].to_string());
        }
        let threads = self.ids("NSpid:")?;
        Ok(format!("{}/task/{}", ids[level], threads.get(level).ok_or(Errno::SRCH)?))
    }

    /// One of the caller's ids, in each PID namespace from the agent's inwards.
    fn ids(&self, label: &str) -> io::Result<Vec<libc::pid_t>> {
        Ok(parse_ids(&self.read_proc("status")?, label))
    }

    fn follow_link(&self, name: &str) -> io::Result<OwnedFd> {
        let path = format!("{}/{name}", self.thread);
        Ok(openat(&self.procfs.0, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }
}

fn own_link(file: BorrowedFd<'_>) -> String {
    format!("self/fd/{}", file.as_raw_fd())
}

fn read_at(directory: impl AsFd, path: &str) -> io::Result<Vec<u8>> {
    // A command may have mounted a FIFO on the file.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(directory, path, flags, Mode::empty())?);
    let mut content = Vec::with_capacity(4096);
    file.take(MAX_PROC_FILE_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

fn parse_ids(status: &[u8], label: &str) -> Vec<libc::pid_t> {
    let status = String::from_utf8_lossy(status);
    let ids = status.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
    ids.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

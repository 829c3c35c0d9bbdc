//! The system calls that are observed, and the meaning of their arguments.

use std::os::fd::RawFd;

use libc::{AT_FDCWD, c_long};

/// The `libc` crate lacks this number for arm64 with glibc.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub enum Call {
    Execute { path: PathArgument, argv: u64 },
    File(FileCall),
}

pub enum FileCall {
    Open(PathArgument, i32),
    /// `openat2`, with the address of its `open_how`.
    OpenHow(PathArgument, u64),
    Truncate(PathArgument),
    ChangeMode(PathArgument),
    /// Makes a symlink or a special file.
    Create(PathArgument),
    Unlink(PathArgument),
    Rename(PathArgument, PathArgument, u32),
    Link(PathArgument, PathArgument),
    /// Mounts a file system, with the address of its type's name.
    Mount(u64),
    OpenByHandle,
}

#[derive(Clone, Copy)]
pub struct PathArgument {
    /// Where a relative path starts.
    pub directory: RawFd,
    /// The address of the path's text, or zero if there is none.
    pub address: u64,
    /// Whether a symlink at the end of the path is followed.
    pub follow: bool,
    /// Whether an empty path means `directory` itself.
    pub may_be_empty: bool,
}

pub struct ObservedCall {
    pub number: c_long,
    /// The index of the argument that holds the flags of an `open`.
    pub open_flags: Option<usize>,
    decode: fn([u64; 6]) -> Call,
}

pub const PROGRAM_CALLS: &[ObservedCall] = &[
    call(libc::SYS_execve, |a| Call::Execute { path: path(a[0]), argv: a[1] }),
    call(libc::SYS_execveat, |a| Call::Execute { path: at(a[0], a[1]).with(a[4]), argv: a[2] }),
];

pub const FILE_CALLS: &[ObservedCall] = {
    use Call::File;
    use FileCall::*;
    &[
        open(libc::SYS_openat, 2, |a| File(Open(at(a[0], a[1]), a[2] as i32))),
        call(libc::SYS_openat2, |a| File(OpenHow(at(a[0], a[1]), a[2]))),
        call(libc::SYS_truncate, |a| File(Truncate(path(a[0])))),
        call(libc::SYS_fchmod, |a| File(ChangeMode(at(a[0], 0).with(libc::AT_EMPTY_PATH as u64)))),
        call(libc::SYS_fchmodat, |a| File(ChangeMode(at(a[0], a[1])))),
        call(libc::SYS_fchmodat2, |a| File(ChangeMode(at(a[0], a[1]).with(a[3])))),
        call(libc::SYS_symlinkat, |a| File(Create(at(a[1], a[2])))),
        call(libc::SYS_mknodat, |a| File(Create(at(a[0], a[1])))),
        call(libc::SYS_unlinkat, |a| File(Unlink(at(a[0], a[1]).no_follow()))),
        call(SYS_RENAMEAT, |a| File(Rename(at(a[0], a[1]).no_follow(), at(a[2], a[3]), 0))),
        call(libc::SYS_renameat2, |a| {
            File(Rename(at(a[0], a[1]).no_follow(), at(a[2], a[3]), a[4] as u32))
        }),
        call(libc::SYS_linkat, |a| {
            let follow = a[4] as i32 & libc::AT_SYMLINK_FOLLOW != 0;
            File(Link(PathArgument { follow, ..at(a[0], a[1]).with(a[4]) }, at(a[2], a[3])))
        }),
        call(libc::SYS_mount, |a| File(Mount(a[2]))),
        call(libc::SYS_fsopen, |a| File(Mount(a[0]))),
        call(libc::SYS_open_by_handle_at, |_| File(OpenByHandle)),
        // arm64 has only the calls above.
        #[cfg(target_arch = "x86_64")]
        open(libc::SYS_open, 1, |a| File(Open(path(a[0]), a[1] as i32))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_creat, |a| File(Open(path(a[0]), libc::O_CREAT | libc::O_WRONLY))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_chmod, |a| File(ChangeMode(path(a[0])))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_symlink, |a| File(Create(path(a[1])))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_mknod, |a| File(Create(path(a[0])))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_unlink, |a| File(Unlink(path(a[0]).no_follow()))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_rename, |a| File(Rename(path(a[0]).no_follow(), path(a[1]), 0))),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_link, |a| File(Link(path(a[0]).no_follow(), path(a[1])))),
    ]
};

impl Call {
    /// Returns `None` for a number that is not one of this architecture's observed calls.
    pub fn decode(number: c_long, arguments: [u64; 6]) -> Option<Self> {
        let call = PROGRAM_CALLS.iter().chain(FILE_CALLS).find(|call| call.number == number)?;
        Some((call.decode)(arguments))
    }
}

impl PathArgument {
    fn no_follow(self) -> Self {
        Self { follow: false, ..self }
    }

    /// Applies a call's `AT_` flags.
    fn with(self, flags: u64) -> Self {
        let has = |flag| flags as i32 & flag != 0;
        let (follow, may_be_empty) = (!has(libc::AT_SYMLINK_NOFOLLOW), has(libc::AT_EMPTY_PATH));
        Self { follow, may_be_empty, ..self }
    }
}

const fn call(number: c_long, decode: fn([u64; 6]) -> Call) -> ObservedCall {
    ObservedCall { number, open_flags: None, decode }
}

const fn open(number: c_long, flags: usize, decode: fn([u64; 6]) -> Call) -> ObservedCall {
    ObservedCall { number, open_flags: Some(flags), decode }
}

fn at(directory: u64, address: u64) -> PathArgument {
    PathArgument { directory: directory as RawFd, address, follow: true, may_be_empty: false }
}

fn path(address: u64) -> PathArgument {
    at(AT_FDCWD as u64, address)
}

//! Lets a guest give its free memory back without changing the file that it shares with others.
//!
//! A restored guest's RAM is a private mapping of saved memory. QEMU discards a page of such RAM in
//! two steps: it punches a hole in the file, and, only if that succeeds, it drops its private copy.
//! The hole would corrupt every other guest that maps the file, and QEMU has no option to skip it.
//!
//! So QEMU runs under a filter that keeps every hole from being punched. For saved memory, the daemon
//! answers that the call succeeded. For any other file it answers that holes are unsupported, and
//! QEMU writes zeroes where a disk needs them.

use std::ffi::OsStr;
use std::sync::LazyLock;
use std::{fs, io};

use dynocap_seccomp::{ALLOW, Filter, Listener, NOTIFY, fail_with, jump, load_argument};
use libc::{BPF_JEQ, seccomp_notif, sock_filter};

use crate::spawner::Spawner;

/// The name of every file of saved RAM.
pub const RAM_FILE: &str = "ram";

/// The thread that must start every QEMU that has a balloon device.
pub static SPAWNER: LazyLock<Spawner> = LazyLock::new(|| Spawner::new(forbid_holes));

/// Puts the calling thread, and the processes that it starts, under the filter.
fn forbid_holes() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    match Listener::install(&filter(NOTIFY)) {
        Ok(listener) => std::thread::Builder::new().spawn(move || serve(&listener)).map(drop),
        // A thread can have only one listener, and some containers and WSL install their own.
        Err(error) => {
            tracing::warn!(%error, "restored guests cannot give memory back on this host");
            filter(fail_with(libc::EOPNOTSUPP)).install()
        }
    }
}

fn filter(verdict: sock_filter) -> Filter {
    // The kernel accepts no other mode that punches a hole.
    let punch = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE) as u32;
    let mut filter = Filter::new(fail_with(libc::ENOSYS));
    filter
        .add(libc::SYS_fallocate, &[load_argument(1), jump(BPF_JEQ, punch, 0, 1), verdict, ALLOW]);
    filter
}

/// Answers the filter's calls. Once the listener is closed, those calls fail, which is also safe.
fn serve(listener: &Listener) -> io::Result<()> {
    while let Some(call) = listener.next()? {
        listener.fail(call.id, if is_for_saved_memory(&call) { 0 } else { libc::EOPNOTSUPP })?;
    }
    Ok(())
}

fn is_for_saved_memory(call: &seccomp_notif) -> bool {
    let path = fs::read_link(format!("/proc/{}/fd/{}", call.pid, call.data.args[0] as i32));
    let name = path.as_deref().ok().and_then(|path| path.file_name()).and_then(OsStr::to_str);
    // A template or a checkpoint may be deleted while guests still map it.
    name.is_some_and(|name| name.trim_end_matches(" (deleted)") == RAM_FILE)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;

    use super::*;

    /// Tries to punch a hole in a new file, and checks that the file is unchanged.
    fn punch(name: &str, deleted: bool) -> Result<(), Errno> {
        let directory = tempfile::tempdir().unwrap();
        let file = File::create_new(directory.path().join(name)).unwrap();
        file.write_all_at(&[1; 8192], 0).unwrap();
        if deleted {
            fs::remove_file(directory.path().join(name)).unwrap();
        }
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, 8192).unwrap();
        let outcome =
            fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, 8192);
        let mut content = [0; 8192];
        file.read_exact_at(&mut content, 0).unwrap();
        assert_eq!(content, [1; 8192]);
        outcome
    }

    #[test]
    fn no_hole_is_punched_and_only_saved_memory_is_told_otherwise() {
        let check = || {
            forbid_holes().unwrap();
            assert_eq!(punch(RAM_FILE, false), Ok(()));
            assert_eq!(punch(RAM_FILE, true), Ok(()));
            assert_eq!(punch("work.img", false), Err(Errno::OPNOTSUPP));

            // The thread now has a listener, like a daemon in a container that has its own.
            forbid_holes().unwrap();
            assert_eq!(punch(RAM_FILE, false), Err(Errno::OPNOTSUPP));
        };
        std::thread::spawn(check).join().unwrap();
    }
}

//! The seccomp filter that hands the observed system calls to a listener.

use dynocap_seccomp::{ALLOW, Filter, NOTIFY, fail_with, jump, load_argument, load_argument_high};
use libc::{BPF_JEQ, BPF_JSET, c_long, sock_filter};

use super::call::{FILE_CALLS, PROGRAM_CALLS};

/// The `libc` crate lacks this number for arm64 with glibc.
const SYS_SETRLIMIT: c_long = if cfg!(target_arch = "x86_64") { 160 } else { 164 };

/// The call does nothing, and reports success.
const IGNORE: sock_filter = fail_with(0);

pub fn build(with_files: bool) -> Filter {
    // The observer reports a gap for a call of any other ABI.
    let mut filter = Filter::new(NOTIFY);
    for call in PROGRAM_CALLS.iter().chain(if with_files { FILE_CALLS } else { &[] }) {
        match call.open_flags {
            None => filter.add(call.number, &[NOTIFY]),
            // These flags give no access to a file's content. Before Linux 6.4, `O_DIRECTORY`
            // did not keep `O_CREAT` from creating a file.
            Some(index) => filter.add(
                call.number,
                &[
                    load_argument(index),
                    jump(BPF_JSET, libc::O_CREAT as u32, 1, 0),
                    jump(BPF_JSET, (libc::O_PATH | libc::O_DIRECTORY) as u32, 1, 0),
                    NOTIFY,
                    ALLOW,
                ],
            ),
        }
    }
    if with_files {
        // A ring opens files without a system call. Programs fall back to ordinary calls.
        filter.add(libc::SYS_io_uring_setup, &[fail_with(libc::ENOSYS)]);
    }
    keep_file_lock_limit(&mut filter);
    filter
}

/// Ignores changes to the limit on file locks, which holds the id of a process's execution.
fn keep_file_lock_limit(filter: &mut Filter) {
    #[allow(clippy::unnecessary_cast, reason = "the constant's type differs in musl")]
    let unless_locks = |skip| jump(BPF_JEQ, libc::RLIMIT_LOCKS as u32, 0, skip);
    filter.add(SYS_SETRLIMIT, &[load_argument(0), unless_locks(1), IGNORE, ALLOW]);
    // `prlimit` only reads the limit if both halves of its third argument are zero.
    filter.add(
        libc::SYS_prlimit64,
        &[
            load_argument(1),
            unless_locks(5),
            load_argument(2),
            jump(BPF_JEQ, 0, 0, 2),
            load_argument_high(2),
            jump(BPF_JEQ, 0, 1, 0),
            IGNORE,
            ALLOW,
        ],
    );
}

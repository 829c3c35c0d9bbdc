//! The seccomp filter that hands the observed system calls to a listener.

use std::mem::offset_of;

use libc::{BPF_JEQ, BPF_JGE, BPF_JSET, c_long, seccomp_data, sock_filter};

use super::call::{FILE_CALLS, PROGRAM_CALLS};

/// This machine's `AUDIT_ARCH_*`: its ELF machine number, marked as 64-bit and little-endian.
pub const NATIVE_ARCHITECTURE: u32 = 0xc000_0000
    | if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 } as u32;
/// The bit that marks a call of the x32 ABI.
const X32_CALL: u32 = 1 << 30;
/// The `libc` crate lacks this number for arm64 with glibc.
const SYS_SETRLIMIT: c_long = if cfg!(target_arch = "x86_64") { 160 } else { 164 };

const ALLOW: sock_filter = verdict(libc::SECCOMP_RET_ALLOW);
const NOTIFY: sock_filter = verdict(libc::SECCOMP_RET_USER_NOTIF);
/// The call does nothing, and reports success.
const IGNORE: sock_filter = verdict(libc::SECCOMP_RET_ERRNO);
const UNSUPPORTED: sock_filter = verdict(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);

pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn new(with_files: bool) -> Self {
        // The observer reports a gap for a call of any other ABI.
        let mut filter = Self(vec![
            load(offset_of!(seccomp_data, arch) as u32),
            jump(BPF_JEQ, NATIVE_ARCHITECTURE, 1, 0),
            NOTIFY,
            load(offset_of!(seccomp_data, nr) as u32),
            jump(BPF_JGE, X32_CALL, 0, 1),
            NOTIFY,
        ]);
        for call in PROGRAM_CALLS.iter().chain(if with_files { FILE_CALLS } else { &[] }) {
            match call.open_flags {
                None => filter.add(call.number, &[NOTIFY]),
                // These flags give no access to a file's content. Before Linux 6.4, `O_DIRECTORY`
                // did not keep `O_CREAT` from creating a file.
                Some(index) => filter.add(
                    call.number,
                    &[
                        load(argument(index)),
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
            filter.add(libc::SYS_io_uring_setup, &[UNSUPPORTED]);
        }
        filter.keep_file_lock_limit();
        filter.0.push(ALLOW);
        filter
    }

    pub fn instructions(&self) -> &[sock_filter] {
        &self.0
    }

    /// Ignores changes to the limit on file locks, which holds the id of a process's execution.
    fn keep_file_lock_limit(&mut self) {
        #[allow(clippy::unnecessary_cast, reason = "the constant's type differs in musl")]
        let unless_locks = |skip| jump(BPF_JEQ, libc::RLIMIT_LOCKS as u32, 0, skip);
        self.add(SYS_SETRLIMIT, &[load(argument(0)), unless_locks(1), IGNORE, ALLOW]);
        // `prlimit` only reads the limit if both halves of its third argument are zero.
        self.add(
            libc::SYS_prlimit64,
            &[
                load(argument(1)),
                unless_locks(5),
                load(argument(2)),
                jump(BPF_JEQ, 0, 0, 2),
                load(argument(2) + 4),
                jump(BPF_JEQ, 0, 1, 0),
                IGNORE,
                ALLOW,
            ],
        );
    }

    /// Adds the instructions for one call. Every path through them must end in a verdict.
    fn add(&mut self, number: c_long, instructions: &[sock_filter]) {
        self.0.push(jump(BPF_JEQ, number as u32, 0, instructions.len() as u8));
        self.0.extend(instructions);
    }
}

/// The offset of an argument's low 32 bits.
fn argument(index: u32) -> u32 {
    offset_of!(seccomp_data, args) as u32 + 8 * index
}

fn load(offset: u32) -> sock_filter {
    let code = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
    sock_filter { code, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    let code = (libc::BPF_JMP | test | libc::BPF_K) as u16;
    sock_filter { code, jt: skip_if_true, jf: skip_if_false, k: operand }
}

const fn verdict(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}

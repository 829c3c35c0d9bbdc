//! Builds a filter as a classic BPF program, and installs it.

use std::io;
use std::mem::offset_of;

use libc::{BPF_JEQ, BPF_JGE, c_long, c_ulong, seccomp_data, sock_filter};

/// This machine's `AUDIT_ARCH_*`: its ELF machine number, marked as 64-bit and little-endian.
pub const NATIVE_ARCHITECTURE: u32 = 0xc000_0000
    | if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 } as u32;
/// The bit that marks a call of the x32 ABI.
const X32_CALL: u32 = 1 << 30;

pub const ALLOW: sock_filter = verdict(libc::SECCOMP_RET_ALLOW);
/// The verdict that holds a call until the filter's listener has answered it.
pub const NOTIFY: sock_filter = verdict(libc::SECCOMP_RET_USER_NOTIF);

/// A filter that allows every call for which it has no instructions.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// `other_abi` is the verdict on the calls of other ABIs, whose numbers differ.
    pub fn new(other_abi: sock_filter) -> Self {
        Self(vec![
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, NATIVE_ARCHITECTURE, 1, 0),
            other_abi,
            load(offset_of!(seccomp_data, nr)),
            jump(BPF_JGE, X32_CALL, 0, 1),
            other_abi,
            ALLOW,
        ])
    }

    /// Adds the instructions for one call. Every path through them must end in a verdict.
    pub fn add(&mut self, number: c_long, instructions: &[sock_filter]) {
        let last = self.0.pop();
        self.0.push(jump(BPF_JEQ, number as u32, 0, instructions.len() as u8));
        self.0.extend(instructions.iter().copied().chain(last));
    }

    /// The program as an array of `struct sock_filter`, which is how bubblewrap reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let encode = |it: &sock_filter| {
            [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat()
        };
        self.0.iter().flat_map(encode).collect()
    }

    /// Puts the calling thread, and all that it starts later, under the filter. The thread must be
    /// privileged, or have set `no_new_privs`.
    pub fn install(&self) -> io::Result<()> {
        self.install_with(0).map(drop)
    }

    #[allow(unsafe_code)]
    pub(crate) fn install_with(&self, flags: c_ulong) -> io::Result<i32> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr() as _ };
        let mode = c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
        // SAFETY: the kernel copies the program, which outlives the call.
        match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
            ..0 => Err(io::Error::last_os_error()),
            result => Ok(result as i32),
        }
    }
}

/// The verdict that skips a call and sets `errno`. With 0, the call reports success.
pub const fn fail_with(errno: i32) -> sock_filter {
    verdict(libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Loads the low 32 bits of the call's argument with this index.
pub fn load_argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + 8 * index)
}

/// Loads the high 32 bits of the call's argument with this index.
pub fn load_argument_high(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + 8 * index + 4)
}

/// Compares the loaded value with `operand`, and skips some instructions. `test` is a `BPF_J*`.
pub fn jump(test: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    let code = (libc::BPF_JMP | test | libc::BPF_K) as u16;
    sock_filter { code, jt: skip_if_true, jf: skip_if_false, k: operand }
}

fn load(offset: usize) -> sock_filter {
    let code = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
    sock_filter { code, jt: 0, jf: 0, k: offset as u32 }
}

const fn verdict(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}

//! The system call filter, as a classic BPF program.
//!
//! The filter refuses the calls that container engines refuse, except for namespace and mount
//! calls. A harness's own sandbox needs those calls, and they affect nothing outside the jail.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};

/// `AUDIT_ARCH_*` from `linux/audit.h`.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// Call numbers from this value up belong to the x32 ABI, and would bypass the lists below.
const FIRST_X32_CALL: u32 = 0x4000_0000;

/// Offsets in `struct seccomp_data`. The low 32 bits of an argument come first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const THIRD_ARGUMENT: u32 = 32;

const REFUSED: &[c_long] = &[
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_clock_settime,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_init_module,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    libc::SYS_kexec_file_load,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_lookup_dcookie,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_settimeofday,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_uselib,
    libc::SYS_userfaultfd,
    libc::SYS_vhangup,
];

#[derive(Default)]
struct Program(Vec<u8>);

pub fn program() -> Vec<u8> {
    let refuse = |errno: i32| libc::SECCOMP_RET_ERRNO | errno as u32;
    let mut program = Program::default();
    program.load(ARCH);
    program.return_unless(ARCHITECTURE, refuse(libc::ENOSYS));
    program.load(NUMBER);
    program.push(BPF_JMP | BPF_JGE | BPF_K, 0, 1, FIRST_X32_CALL);
    program.finish(refuse(libc::ENOSYS));
    for &call in REFUSED {
        program.return_if(call as u32, refuse(libc::EPERM));
    }
    // `socket` jumps over the next two instructions. `socketpair` jumps over only the second, which
    // allows every other call.
    program.push(BPF_JMP | BPF_JEQ | BPF_K, 2, 0, libc::SYS_socket as u32);
    program.return_unless(libc::SYS_socketpair as u32, libc::SECCOMP_RET_ALLOW);

    program.load(FIRST_ARGUMENT);
    for family in [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6] {
        program.return_if(family as u32, libc::SECCOMP_RET_ALLOW);
    }
    program.return_unless(libc::AF_NETLINK as u32, refuse(libc::EAFNOSUPPORT));
    program.load(THIRD_ARGUMENT);
    for protocol in [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG] {
        program.return_if(protocol as u32, libc::SECCOMP_RET_ALLOW);
    }
    program.finish(refuse(libc::EPROTONOSUPPORT));
    program.0
}

impl Program {
    fn load(&mut self, offset: u32) {
        self.push(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset);
    }

    fn return_if(&mut self, value: u32, verdict: u32) {
        self.push(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, value);
        self.finish(verdict);
    }

    fn return_unless(&mut self, value: u32, verdict: u32) {
        self.push(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, value);
        self.finish(verdict);
    }

    fn finish(&mut self, verdict: u32) {
        self.push(BPF_RET | BPF_K, 0, 0, verdict);
    }

    /// Appends one instruction, encoded as a `struct sock_filter`.
    fn push(&mut self, code: u32, skip_if_true: u8, skip_if_false: u8, operand: u32) {
        self.0.extend((code as u16).to_ne_bytes());
        self.0.extend([skip_if_true, skip_if_false]);
        self.0.extend(operand.to_ne_bytes());
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket, socketpair};

    /// Installs the filter, which applies only to the calling thread.
    fn install() {
        let bytes = super::program();
        let words: Vec<u64> =
            bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let program = libc::sock_fprog { len: words.len() as u16, filter: words.as_ptr() as _ };
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the kernel copies the program, which outlives the call.
        let outcome =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        assert_eq!(outcome, 0);
    }

    #[test]
    fn the_kernel_lets_only_ordinary_calls_and_sockets_through() {
        let check = || {
            install();
            let open = |family, protocol| socket(family, SocketType::DGRAM, protocol).err();
            for family in [AddressFamily::UNIX, AddressFamily::INET, AddressFamily::NETLINK] {
                assert_eq!(open(family, None), None);
            }
            let pair = |family| socketpair(family, SocketType::DGRAM, SocketFlags::empty(), None);
            assert!(pair(AddressFamily::UNIX).is_ok());
            assert_eq!(pair(AddressFamily::PACKET).err(), Some(Errno::AFNOSUPPORT));
            assert_eq!(open(AddressFamily::PACKET, None), Some(Errno::AFNOSUPPORT));
            let netfilter = open(AddressFamily::NETLINK, Some(netlink::NETFILTER));
            assert_eq!(netfilter, Some(Errno::PROTONOSUPPORT));
            for call in [libc::SYS_keyctl, libc::SYS_io_uring_setup, libc::SYS_perf_event_open] {
                // SAFETY: without the filter, these arguments would only make each call fail with a
                // different error.
                let outcome = unsafe { libc::syscall(call, -1i64, 0usize, 0usize, 0usize, 0usize) };
                assert_eq!(outcome, -1);
                assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EPERM));
            }
        };
        std::thread::spawn(check).join().unwrap();
    }
}

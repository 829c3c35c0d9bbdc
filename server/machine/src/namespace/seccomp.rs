//! The system call filter of a `namespace` sandbox.
//!
//! The filter refuses the calls that container engines refuse, except for namespace and mount
//! calls. A harness's own sandbox needs those calls, and they affect nothing outside the jail.

use dynocap_seccomp::{ALLOW, Filter, fail_with, jump, load_argument};
use libc::{BPF_JEQ, c_long};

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

pub fn filter() -> Filter {
    let mut filter = Filter::new(fail_with(libc::ENOSYS));
    REFUSED.iter().for_each(|&call| filter.add(call, &[fail_with(libc::EPERM)]));

    let allow_if = |value: i32| [jump(BPF_JEQ, value as u32, 0, 1), ALLOW];
    let mut sockets = vec![load_argument(0)];
    sockets.extend([libc::AF_UNIX, libc::AF_INET, libc::AF_INET6].into_iter().flat_map(allow_if));
    sockets.extend([jump(BPF_JEQ, libc::AF_NETLINK as u32, 1, 0), fail_with(libc::EAFNOSUPPORT)]);
    sockets.push(load_argument(2));
    sockets.extend([libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG].into_iter().flat_map(allow_if));
    sockets.push(fail_with(libc::EPROTONOSUPPORT));
    filter.add(libc::SYS_socket, &sockets);
    filter.add(libc::SYS_socketpair, &sockets);
    filter
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket, socketpair};

    #[test]
    fn the_kernel_lets_only_ordinary_calls_and_sockets_through() {
        let check = || {
            rustix::thread::set_no_new_privs(true).unwrap();
            super::filter().install().unwrap();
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

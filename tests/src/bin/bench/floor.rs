//! The least that observing by seccomp notification can cost. `bench --under-listener COMMAND…` holds
//! each `openat` and `execve` of the command, and lets the call go on without looking at it.
#![allow(unsafe_code)]

use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::{mem, thread};

use libc::{BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, sock_filter};

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, which the guest agent also sets.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub fn run(argv: &[String]) -> ExitCode {
    // The listening thread starts first, so that it is not under the filter.
    let (sender, listener) = mpsc::channel();
    thread::spawn(move || resume_every_call(listener.recv().unwrap()));
    sender.send(install_filter()).unwrap();
    let status = Command::new(&argv[0]).args(&argv[1..]).status().unwrap();
    ExitCode::from(u8::from(!status.success()))
}

fn install_filter() -> i32 {
    let step = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let filter = [
        load(mem::offset_of!(libc::seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, libc::SYS_execve as u32, 3, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_openat as u32, 0, 3),
        load(mem::offset_of!(libc::seccomp_data, args) + 2 * size_of::<u64>()),
        step(BPF_JMP | BPF_JSET, (libc::O_PATH | libc::O_DIRECTORY) as u32, 1, 0),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads `program`, which outlives the calls.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let listener = libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        ) as i32;
        assert!(listener >= 0, "{}", std::io::Error::last_os_error());
        libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP);
        listener
    }
}

fn resume_every_call(listener: i32) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    loop {
        // SAFETY: each request gets the structure that it reads or writes, which holds only integers.
        unsafe {
            let mut call: libc::seccomp_notif = mem::zeroed();
            if libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) == 0 {
                let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
                libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer);
            }
        }
    }
}

//! Starts a child process that shares the agent's memory until the child calls `execve`.
//!
//! After a `fork`, the agent takes a page fault on each page that it writes. Under emulation those
//! faults cost as much as a small command. The standard library avoids `fork` only for a child that
//! needs no setup.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;

use rustix::process::Pid;

#[repr(align(16))]
struct Stack(#[expect(dead_code, reason = "only the child uses it")] [u8; 32 << 10]);

struct Child<'a> {
    exec_program: &'a mut dyn FnMut() -> io::Error,
    failure: Option<io::Error>,
}

/// Runs `exec_program` in a new process. Returns once the process has called `execve` or failed.
///
/// # Safety
///
/// `exec_program` may only make system calls: it must not allocate, lock, panic or use much stack.
/// The same rule holds for the agent's signal handlers, which the child keeps until `execve`.
/// Tokio's handler only sets a flag and writes to a pipe.
pub unsafe fn vfork(exec_program: &mut dyn FnMut() -> io::Error) -> io::Result<Pid> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: `child` is the pointer passed to `clone` below, and the parent is suspended.
        let child = unsafe { &mut *child.cast::<Child<'_>>() };
        child.failure = Some((child.exec_program)());
        1
    }

    let mut child = Child { exec_program, failure: None };
    let mut stack = MaybeUninit::<Stack>::uninit();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack grows down, so `clone` gets its upper end. This thread is suspended until
    // the child stops sharing its memory, so `stack` and `child` stay valid.
    let pid = unsafe {
        libc::clone(enter, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut child).cast())
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    child.failure.map_or(Ok(pid), Err)
}

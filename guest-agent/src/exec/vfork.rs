//! Starts a process that borrows the agent's memory until it runs its program.
//!
//! After a `fork`, each page that the agent writes faults once, and under emulation those faults
//! cost as much as a small command. The standard library avoids `fork` only for a child that needs
//! no setting up.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;

use rustix::process::Pid;

#[repr(align(16))]
struct Stack(#[expect(dead_code, reason = "only the child uses it")] [u8; 32 << 10]);

struct Child<'a> {
    become_program: &'a mut dyn FnMut() -> io::Error,
    failure: Option<io::Error>,
}

/// Runs `become_program` in a new process, and returns once that has replaced itself or failed.
///
/// # Safety
///
/// `become_program` may only make system calls: it must not allocate, lock, panic or go deep.
/// The same holds for the agent's signal handlers, which the child has until then. Tokio's only sets
/// a flag and writes to a pipe.
pub unsafe fn vfork(become_program: &mut dyn FnMut() -> io::Error) -> io::Result<Pid> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below, and its owner is suspended.
        let child = unsafe { &mut *child.cast::<Child<'_>>() };
        child.failure = Some((child.become_program)());
        1
    }

    let mut child = Child { become_program, failure: None };
    let mut stack = MaybeUninit::<Stack>::uninit();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack grows down from its end, and this thread does not go on, and so keeps both
    // locals, until the child has let go of the memory.
    let pid = unsafe {
        libc::clone(enter, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut child).cast())
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    child.failure.map_or(Ok(pid), Err)
}

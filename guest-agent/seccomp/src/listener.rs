//! Receives and answers the calls that a filter holds.
#![allow(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{c_ulong, seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::Filter;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the caller and the listener hand one CPU back and forth.
const SYNC_WAKE_UP: c_ulong = 1;

/// The descriptor on which a filter's calls arrive. Once it is closed, those calls fail.
pub struct Listener(OwnedFd);

impl Listener {
    /// Like [`Filter::install`], for a filter that holds calls. Makes only system calls, so it is safe
    /// after `vfork`. A thread can be under only one listener. The filter leaves the mitigations of
    /// speculative execution as they are, where older kernels would turn them on.
    pub fn install(filter: &Filter) -> io::Result<Self> {
        let install = |flags: c_ulong| {
            let fd = filter.install_with(
                flags
                    | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                    | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
            )?;
            // SAFETY: the call returned a new descriptor, which nothing else owns.
            Ok::<_, io::Error>(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
        };
        // With this flag of Linux 5.19, a signal does not interrupt a call that has been received.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }

    /// Takes the listener that arrives on `socket`. Returns `None` if the socket closes instead.
    pub fn accept(socket: OwnedFd) -> io::Result<Option<Self>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))?;
        let listener = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(Self),
            _ => None,
        });
        if let Some(Self(fd)) = &listener {
            // SAFETY: this request takes a number. It fails before Linux 6.6, which only costs time.
            unsafe {
                libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
            };
        }
        Ok(listener)
    }

    /// Waits for the next call. Returns `None` once no process is left under the filter.
    pub fn next(&self) -> io::Result<Option<seccomp_notif>> {
        loop {
            let mut state = [PollFd::new(&self.0, PollFlags::IN)];
            retry_on_intr(|| poll(&mut state, None))?;
            if state[0].revents().contains(PollFlags::HUP) {
                return Ok(None);
            }
            if !state[0].revents().contains(PollFlags::IN) {
                continue;
            }
            // SAFETY: the structure holds only integers, and the kernel requires them to be zero.
            let mut notification: seccomp_notif = unsafe { mem::zeroed() };
            // SAFETY: the request writes one `seccomp_notif`.
            match unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) } {
                Ok(()) => return Ok(Some(notification)),
                // A signal has taken the call back.
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Whether the call still waits. If so, its thread id has not passed to another thread.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: the request reads one `u64`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) != Err(Errno::NOENT) }
    }

    /// Lets the call go on, unless its thread has died.
    pub fn resume(&self, id: u64) -> io::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.respond(seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    /// Skips the call, which then fails with `errno`. With 0, the call reports success.
    pub fn fail(&self, id: u64, errno: i32) -> io::Result<()> {
        self.respond(seccomp_notif_resp { id, val: 0, error: -errno, flags: 0 })
    }

    fn respond(&self, mut response: seccomp_notif_resp) -> io::Result<()> {
        // SAFETY: the request reads one `seccomp_notif_resp`.
        match unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) } {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` reads or writes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        retry_on_intr(|| {
            // SAFETY: the caller has matched the argument's type to the request.
            match unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) } {
                0 => Ok(()),
                _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
            }
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

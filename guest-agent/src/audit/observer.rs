//! The thread that observes one command and all its descendants, for as long as any of them lives.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread;

use dynocap_guest_protocol::audit_event::Event;
use dynocap_guest_protocol::{AuditGap, Execution, FileAccess};
use dynocap_seccomp::{Listener, NATIVE_ARCHITECTURE};
use libc::seccomp_notif;

use super::call::Call;
use super::caller::Caller;
use super::{Audit, files, programs};
use crate::descriptor::send_descriptors;
use crate::error::describe;

/// Connects a command's first process to a new thread. Drop the value once that process has called
/// `execve`.
pub struct Observer {
    shared: Arc<Shared>,
    /// The socket on which the process sends its listener to the thread.
    socket: OwnedFd,
    /// Why the filter could not be installed, as an error number, or zero.
    refusal: AtomicI32,
}

struct Shared {
    audit: Arc<Audit>,
    command: u32,
    /// While a command starts, the agent's main thread is suspended and cannot empty the queue.
    is_starting: AtomicBool,
}

impl Observer {
    pub fn start(audit: Arc<Audit>, command: u32) -> io::Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        let shared = Arc::new(Shared { audit, command, is_starting: AtomicBool::new(true) });
        let for_thread = shared.clone();
        thread::Builder::new().spawn(move || {
            if let Err(error) = for_thread.observe(other_end.into()) {
                for_thread.push_gap(format!("Observing a command failed: {}.", describe(&error)));
            }
        })?;
        Ok(Self { shared, socket: socket.into(), refusal: AtomicI32::new(0) })
    }

    /// Puts the calling process under observation. Makes only system calls, so it is safe after
    /// `vfork`. If the kernel refuses, the command runs unobserved and the record gets a gap.
    /// The process must still have the agent's privileges: it then needs no `no_new_privs`, which
    /// would disable setuid programs.
    pub fn attach(&self) -> io::Result<()> {
        match Listener::install(&self.shared.audit.filter) {
            Ok(listener) => send_descriptors(&self.socket, &[listener.as_fd()]),
            Err(error) => {
                self.refusal.store(error.raw_os_error().unwrap_or(libc::EIO), Ordering::SeqCst);
                Ok(())
            }
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.shared.is_starting.store(false, Ordering::SeqCst);
        let cause = match *self.refusal.get_mut() {
            0 => return,
            libc::EBUSY => "the daemon itself runs under a seccomp listener".to_owned(),
            code => describe(&io::Error::from_raw_os_error(code)),
        };
        self.shared.push_gap(format!("A command ran unobserved: {cause}."));
    }
}

impl Shared {
    fn observe(&self, socket: OwnedFd) -> io::Result<()> {
        let Some(listener) = Listener::accept(socket)? else { return Ok(()) };
        let (queue, mut reported) = (&self.audit.queue, HashSet::new());
        while let Some(notification) = listener.next()? {
            if queue.is_wanted() {
                let events = self.inspect(&listener, &notification).unwrap_or_else(|error| {
                    let reason = format!("A system call was not recorded: {}.", describe(&error));
                    let is_new =
                        listener.is_waiting(notification.id) && reported.insert(reason.clone());
                    Vec::from_iter(is_new.then(|| self.gap(reason)))
                });
                if !events.is_empty() {
                    queue.push(events);
                    queue.wait_for_room(self.is_starting.load(Ordering::SeqCst));
                }
            }
            listener.resume(notification.id)?;
        }
        Ok(())
    }

    fn inspect(&self, listener: &Listener, notification: &seccomp_notif) -> io::Result<Vec<Event>> {
        let call = Call::decode(notification.data.nr.into(), notification.data.args);
        let call = call.filter(|_| notification.data.arch == NATIVE_ARCHITECTURE);
        let call = call.ok_or_else(|| io::Error::other("32-bit programs are not observed"))?;
        let mut caller = Caller::new(&self.audit.procfs, notification.pid);
        match (call, &self.audit.project) {
            (Call::Execute { path, argv }, _) => {
                match programs::inspect(&mut caller, path, argv)? {
                    Some(execution) if listener.is_waiting(notification.id) => {
                        self.begin(&caller, execution)
                    }
                    _ => Ok(Vec::new()),
                }
            }
            (Call::File(call), Some(project)) => {
                let accesses = files::inspect(call, &mut caller, project)?;
                if accesses.is_empty() {
                    return Ok(Vec::new());
                }
                let execution = caller.execution()?;
                if !listener.is_waiting(notification.id) {
                    return Ok(Vec::new());
                }
                let event = |access| Event::FileAccess(FileAccess { execution, ..access });
                Ok(accesses.into_iter().map(event).collect())
            }
            (Call::File(_), None) => Ok(Vec::new()),
        }
    }

    /// Gives an execution its id, and marks the caller's process with that id.
    fn begin(&self, caller: &Caller<'_>, execution: Execution) -> io::Result<Vec<Event>> {
        let previous = caller.execution()?;
        let id = self.audit.last_execution.fetch_add(1, Ordering::SeqCst) + 1;
        caller.set_execution(id)?;
        let parent = Some(previous).filter(|&previous| previous < id);
        Ok(vec![Event::Execution(Execution { id, parent, command: self.command, ..execution })])
    }

    fn gap(&self, reason: String) -> Event {
        Event::Gap(AuditGap { reason, command: self.command })
    }

    fn push_gap(&self, reason: String) {
        self.audit.queue.push(vec![self.gap(reason)]);
    }
}

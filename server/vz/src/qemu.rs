//! Imitates Virtualization.framework on Linux, with QEMU and `vhost-device-vsock`.
//!
//! After the JSON argument, the process receives the path of `vhost-device-vsock` and then QEMU's
//! command line, which the daemon derived from the same settings. Both programs' sockets are
//! created in the working directory.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, set_parent_process_death_signal, waitid,
};

use crate::Settings;
use crate::supervisor::{Event, Events, ExitReason};

/// QEMU connects to the vsock device through `DEVICE_SOCKET`. This process connects to the guest's
/// ports through `GUEST_SOCKET`.
const DEVICE_SOCKET: &str = "vhost.sock";
const GUEST_SOCKET: &str = "vsock.sock";

pub struct VirtualMachine {
    /// QEMU and its vsock device, in the order in which they should be stopped.
    processes: [Child; 2],
    /// The path of the socket to which the agent connects to signal that it is ready.
    ready_socket: String,
    events: Events,
}

impl VirtualMachine {
    pub fn start(settings: &Settings, events: Events) -> io::Result<Self> {
        let arguments: Vec<OsString> = env::args_os().skip(2).collect();
        let [device, qemu, qemu_arguments @ ..] = arguments.as_slice() else {
            return Err(io::Error::other("Virtualization.framework needs macOS"));
        };
        let ready_socket = format!("{GUEST_SOCKET}_{}", settings.agent_port);
        remove_sockets(&ready_socket);
        let listener = UnixListener::bind(&ready_socket)?;
        let mut device = Command::new(device);
        device.args(["--guest-cid=3", "--socket", DEVICE_SOCKET, "--uds-path", GUEST_SOCKET]);
        // Linux splits a packet of about 32 KiB or more across several buffers, and
        // `vhost-device-vsock` 0.3 drops such a packet. This option limits the size of the guest's
        // packets.
        device.arg("--tx-buffer-size=16384");
        let mut device = spawn(device.stdin(Stdio::null()))?;
        let connection = loop {
            if let Ok(connection) = UnixStream::connect(DEVICE_SOCKET) {
                break OwnedFd::from(connection);
            } else if let Some(status) = device.try_wait()? {
                return Err(io::Error::other(format!("vhost-device-vsock ended with {status}")));
            }
            thread::sleep(Duration::from_millis(2));
        };
        let mut qemu = Command::new(qemu);
        qemu.args(qemu_arguments).args(["-chardev", "socket,id=vsock,fd=0"]);
        qemu.args(["-device", "vhost-user-vsock-pci,chardev=vsock"]);
        let qemu = spawn(qemu.stdin(connection))?;

        watch("QEMU", &qemu, events.clone());
        watch("vhost-device-vsock", &device, events.clone());
        // Connecting while the guest is still setting up the vsock device would permanently end the
        // device's worker thread. The machine therefore counts as started only after the agent has
        // connected to the ready socket.
        let ready_events = events.clone();
        thread::spawn(move || {
            let agent = listener.accept();
            drop(listener);
            ready_events.report(Event::Started);
            agent.and_then(|(mut agent, _)| agent.read(&mut [0]))
        });
        Ok(Self { processes: [qemu, device], ready_socket, events })
    }

    pub fn dial(&self, port: u32) {
        let events = self.events.clone();
        thread::spawn(move || {
            events.report(connect(port).map_or(Event::Refused, Event::Connected))
        });
    }

    pub fn stop(self) {
        for mut process in self.processes {
            let _ = process.kill().and_then(|()| process.wait());
        }
        remove_sockets(&self.ready_socket);
    }
}

fn connect(port: u32) -> io::Result<UnixStream> {
    let mut stream = UnixStream::connect(GUEST_SOCKET)?;
    stream.write_all(format!("CONNECT {port}\n").as_bytes())?;
    // The device replies with one line if the guest accepts. The line is read one byte at a time,
    // because the agent's data follows it.
    let mut byte = [0];
    while byte != *b"\n" {
        stream.read_exact(&mut byte)?;
    }
    Ok(stream)
}

/// Starts a child process that is killed when this process ends.
#[allow(unsafe_code)]
fn spawn(command: &mut Command) -> io::Result<Child> {
    let parent = getpid();
    let bind = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(bind) }.spawn()
}

fn watch(name: &'static str, process: &Child, events: Events) {
    let process = WaitId::Pid(Pid::from_child(process));
    thread::spawn(move || {
        // `NOWAIT` leaves the child for `stop` to reap, so its id cannot be reused before then.
        let status = waitid(process, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).ok().flatten();
        events.report(Event::Ended(match status.and_then(|status| status.exit_status()) {
            Some(0) => ExitReason::PoweredOff,
            _ => ExitReason::Failed(format!("{name} ended unexpectedly")),
        }));
    });
}

fn remove_sockets(ready_socket: &str) {
    for socket in [DEVICE_SOCKET, GUEST_SOCKET, ready_socket] {
        let _ = fs::remove_file(socket);
    }
}

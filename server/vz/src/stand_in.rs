//! QEMU and `vhost-device-vsock` in the place of the framework, for Linux hosts.
//!
//! After the order, the process's arguments are `vhost-device-vsock` and then QEMU's command, which
//! the daemon has derived from the same settings. Their sockets go in the working directory.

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
use crate::supervisor::{Ending, Event, Events};

/// Where QEMU reaches the device, and where we reach the guest's ports through it.
const DEVICE_SOCKET: &str = "vhost.sock";
const GUEST_SOCKET: &str = "vsock.sock";

pub struct VirtualMachine {
    /// QEMU and its vsock device, in the order in which they should end.
    processes: [Child; 2],
    /// Where the guest's connection to the agent's port on the host arrives.
    knock: String,
    events: Events,
}

impl VirtualMachine {
    pub fn start(settings: &Settings, events: Events) -> io::Result<Self> {
        let arguments: Vec<OsString> = env::args_os().skip(2).collect();
        let [device, qemu, qemu_arguments @ ..] = arguments.as_slice() else {
            return Err(io::Error::other("Virtualization.framework needs macOS"));
        };
        let knock = format!("{GUEST_SOCKET}_{}", settings.agent_port);
        remove_sockets(&knock);
        let door = UnixListener::bind(&knock)?;
        let mut device = Command::new(device);
        device.args(["--guest-cid=3", "--socket", DEVICE_SOCKET, "--uds-path", GUEST_SOCKET]);
        // Linux spreads a packet of about 32 KiB or more over several buffers, and version 0.3
        // drops such a packet. The guest sends none that is larger than this.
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
        // A dial while the guest sets the device up would end its worker thread for good. So the
        // machine counts as started only once the agent has knocked, by connecting to us.
        let doorman = events.clone();
        thread::spawn(move || {
            let visitor = door.accept();
            drop(door);
            doorman.report(Event::Started);
            visitor.and_then(|(mut visitor, _)| visitor.read(&mut [0]))
        });
        Ok(Self { processes: [qemu, device], knock, events })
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
        remove_sockets(&self.knock);
    }
}

fn connect(port: u32) -> io::Result<UnixStream> {
    let mut stream = UnixStream::connect(GUEST_SOCKET)?;
    stream.write_all(format!("CONNECT {port}\n").as_bytes())?;
    // The answer is a line if the guest accepts. It is read bytewise, as the agent's data follows.
    let mut byte = [0];
    while byte != *b"\n" {
        stream.read_exact(&mut byte)?;
    }
    Ok(stream)
}

/// Starts a process that ends with this one.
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
        // It is left for `stop` to reap, so that its id cannot have passed to another by then.
        let status = waitid(process, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).ok().flatten();
        events.report(Event::Ended(match status.and_then(|status| status.exit_status()) {
            Some(0) => Ending::PoweredOff,
            _ => Ending::Failed(format!("{name} ended unexpectedly")),
        }));
    });
}

fn remove_sockets(knock: &str) {
    for socket in [DEVICE_SOCKET, GUEST_SOCKET, knock] {
        let _ = fs::remove_file(socket);
    }
}

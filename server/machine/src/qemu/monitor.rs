//! A client for the few commands and events of the QEMU Machine Protocol (QMP) that the backend
//! uses.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;

use crate::process::{HOST_DISK_FULL, Stopper};

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub async fn new(stream: UnixStream) -> io::Result<Self> {
        let mut monitor = Self(BufReader::new(stream));
        monitor.send("qmp_capabilities", json!({})).await?;
        Ok(monitor)
    }

    /// Writes the state of all devices to `to`, and leaves the guest paused. RAM stays in its file.
    pub async fn save(&mut self, to: OwnedFd) -> io::Result<()> {
        self.exclude_ram_from_migration().await?;
        // QEMU keeps only the last descriptor that it received, so earlier commands must finish
        // first.
        self.wait_for_pending_commands().await?;
        let command = encode("getfd", json!({ "fdname": "state" }));
        let stream = self.0.get_ref();
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [to.as_fd()]);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(sendmsg(stream, &[IoSlice::new(&command)], &mut control, SendFlags::NOSIGNAL)?)
        };
        stream.async_io(Interest::WRITABLE, send).await?;
        // A guest that is saved while running resumes by itself when it is loaded.
        self.send("migrate", json!({ "uri": "fd:state" })).await?;
        self.wait_for(|message| message["data"]["status"] == "completed").await
    }

    /// Loads the state from `from`, a descriptor that QEMU inherited. Returns once the guest runs.
    pub async fn load(&mut self, from: i32) -> io::Result<()> {
        self.exclude_ram_from_migration().await?;
        // Skip the network announcements after a migration, because there is no switch to inform.
        self.send("migrate-set-parameters", json!({ "announce-rounds": 0 })).await?;
        self.send("migrate-incoming", json!({ "uri": format!("fd:{from}") })).await?;
        self.wait_for(|message| message["event"] == "RESUME").await
    }

    /// Attaches each file, read-only, to the empty disk slot that is named with it.
    pub async fn fill(&mut self, slots: impl Iterator<Item = (&str, &File)>) -> io::Result<()> {
        // JSON cannot represent every path, so QEMU opens the file through the daemon's descriptor.
        let descriptors_directory = fs::canonicalize("/proc/self/fd")?;
        for (slot, file) in slots {
            let (node, path) =
                (format!("{slot}-file"), descriptors_directory.join(file.as_raw_fd().to_string()));
            let added = json!({
                "driver": "file", "node-name": node, "filename": path,
                "read-only": true, "locking": "off",
            });
            self.send("blockdev-add", added).await?;
            let raw =
                json!({ "driver": "raw", "node-name": slot, "file": node, "read-only": true });
            self.send("blockdev-reopen", json!({ "options": [raw] })).await?;
        }
        self.wait_for_pending_commands().await
    }

    /// Stops the machine if the host's disk has no space for the guest's writes. QEMU has paused
    /// the guest by then, so the guest sees no error, and its disk is left as after a power cut.
    pub async fn watch(mut self, stopper: Stopper) {
        if self.wait_for(|message| message["data"]["nospace"] == true).await.is_ok() {
            stopper.stop(HOST_DISK_FULL);
        }
    }

    /// Waits until all earlier commands are done.
    async fn wait_for_pending_commands(&mut self) -> io::Result<()> {
        self.send("query-status", json!({})).await?;
        self.wait_for(|message| message["return"]["status"].is_string()).await
    }

    async fn exclude_ram_from_migration(&mut self) -> io::Result<()> {
        let on =
            ["x-ignore-shared", "events"].map(|name| json!({ "capability": name, "state": true }));
        self.send("migrate-set-capabilities", json!({ "capabilities": on })).await
    }

    /// Sends a command without waiting for the reply. The next `wait_for` reports any error.
    async fn send(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.0.write_all(&encode(command, arguments)).await
    }

    async fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> io::Result<()> {
        loop {
            let mut line = String::new();
            if self.0.read_line(&mut line).await? == 0 {
                return Err(io::Error::other("QEMU closed its monitor"));
            }
            let message: Value = serde_json::from_str(&line)?;
            if let Some(error) = message["error"]["desc"].as_str() {
                return Err(io::Error::other(format!("QEMU refused a command: {error}")));
            } else if message["data"]["status"] == "failed" {
                return Err(io::Error::other("QEMU could not transfer the machine's state"));
            } else if wanted(&message) {
                return Ok(());
            }
        }
    }
}

fn encode(command: &str, arguments: Value) -> Vec<u8> {
    json!({ "execute": command, "arguments": arguments }).to_string().into_bytes()
}

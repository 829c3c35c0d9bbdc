//! A running machine.

use std::error::Error;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;

use dynocap_guest_protocol::agent_service_client::AgentServiceClient;
use dynocap_guest_protocol::tunnel_service_client::TunnelServiceClient;
use dynocap_guest_protocol::{CONNECTION_WINDOW, MAX_FRAME, STREAM_WINDOW};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::MachineError;
use crate::error::Doing;
use crate::process::Process;

/// A running machine. Dropping this value kills the machine.
pub struct Machine {
    channel: Channel,
    accelerator: &'static str,
    pub(crate) caveats: Vec<String>,
    /// The digest of the [files](crate::MachineSpec::files) that the guest was last given.
    pub(crate) files_digest: Mutex<Option<String>>,
    pub(crate) link: Option<OwnedFd>,
    pub(crate) process: Process,
    /// Set for a VM whose disk and memory QEMU can save.
    #[cfg(target_os = "linux")]
    pub(crate) qemu: Option<tokio::sync::Mutex<crate::qmp::Vm>>,
}

impl Machine {
    /// Creates a machine whose agent is, or will be, at the other end of `stream`.
    pub(crate) fn new(process: Process, stream: UnixStream, accelerator: &'static str) -> Self {
        let (mut stream, stopper) = (Some(stream), process.stopper());
        let connect = tower::service_fn(move |_| {
            let stream = stream.take().map(TokioIo::new);
            if stream.is_none() {
                // The agent cannot be reconnected, so the machine is no longer usable.
                stopper.stop("the connection to its agent broke");
            }
            std::future::ready(stream.ok_or_else(|| io::Error::other("the sandbox has stopped")))
        });
        let channel = Endpoint::from_static("http://agent")
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .connect_with_connector_lazy(connect);
        Self {
            channel,
            accelerator,
            caveats: Vec::new(),
            files_digest: Mutex::default(),
            link: None,
            process,
            #[cfg(target_os = "linux")]
            qemu: None,
        }
    }

    /// A machine for tests, whose agent runs in this process. `serve` answers the calls on its
    /// stream, and returns the reason why the machine ended. Killing the machine drops that future.
    pub fn in_process<F: Future<Output = String> + Send + 'static>(
        console_log: &Path,
        serve: impl FnOnce(UnixStream) -> F,
    ) -> Result<Self, MachineError> {
        let (ours, theirs) = UnixStream::pair().doing("create a socket pair")?;
        Ok(Self::new(Process::of_task(serve(theirs), console_log)?, ours, "none"))
    }

    pub fn agent(&self) -> AgentServiceClient<Channel> {
        AgentServiceClient::new(self.channel.clone())
    }

    pub fn tunnels(&self) -> TunnelServiceClient<Channel> {
        TunnelServiceClient::new(self.channel.clone())
    }

    /// `kvm`, `tcg` (emulation), `vz`, or `none` where there is no VM.
    pub fn accelerator(&self) -> &str {
        self.accelerator
    }

    /// What the user should know about this machine, such as a limit that does not apply.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// The host's end of the network link, if the machine has an interface. One read or write is
    /// one Ethernet frame.
    pub fn take_link(&mut self) -> Option<OwnedFd> {
        self.link.take()
    }

    /// Resolves when the machine has ended, with the reason.
    pub async fn exited(&self) -> String {
        self.process.exited().await
    }

    /// Returns once the machine's process is reaped.
    pub async fn kill(&self) {
        self.process.kill().await;
    }

    /// Awaits an agent call that is part of starting the machine. A failed call kills the machine.
    pub(crate) async fn starting<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, MachineError> {
        let answer = async {
            match call.await {
                // Only connection failures have a source error. Errors from the agent itself have
                // none.
                Err(status) if status.source().is_some() => Err(status.message().to_owned()),
                answer => Ok(answer),
            }
        };
        match self.process.starting(answer).await? {
            Ok(answer) => Ok(answer),
            Err(status) => {
                self.kill().await;
                let reason = crate::console::printable(status.message());
                Err(MachineError::Setup { reason, console: self.process.console_tail() })
            }
        }
    }
}

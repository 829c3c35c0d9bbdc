//! A running machine.

use std::error::Error;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use dynocap_proto::guest::agent_service_client::AgentServiceClient;
use dynocap_proto::guest::tunnel_service_client::TunnelServiceClient;
use dynocap_proto::guest::{CONNECTION_WINDOW, MAX_FRAME, STREAM_WINDOW};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::MachineError;
use crate::error::Doing;
use crate::process::Process;

/// An emulated guest now and then misses a wake-up, and sleeps on a call until more traffic comes.
/// So a connection that has been silent this long with a call open gets a ping.
const NUDGE: Duration = Duration::from_secs(1);
/// Calls have their own deadlines, and a guest that was only slow must keep its one connection.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Dropping it kills the machine.
pub struct Machine {
    channel: Channel,
    accelerator: &'static str,
    pub(crate) caveats: Vec<String>,
    pub(crate) link: Option<OwnedFd>,
    pub(crate) process: Process,
}

impl Machine {
    /// A machine whose agent is, or will be, at the other end of `stream`.
    pub(crate) fn new(process: Process, stream: UnixStream, accelerator: &'static str) -> Self {
        let (mut stream, stopper) = (Some(stream), process.stopper());
        let connect = tower::service_fn(move |_| {
            let stream = stream.take().map(TokioIo::new);
            if stream.is_none() {
                // There is no second connection, so the machine is of no more use.
                stopper.stop("the connection to its agent broke");
            }
            std::future::ready(stream.ok_or_else(|| io::Error::other("the sandbox has stopped")))
        });
        let channel = Endpoint::from_static("http://agent")
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .http2_keep_alive_interval(NUDGE)
            .keep_alive_timeout(NEVER)
            .connect_with_connector_lazy(connect);
        Self { channel, accelerator, caveats: Vec::new(), link: None, process }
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

    /// Awaits a call that is part of the start. If it fails, the machine is ended.
    pub(crate) async fn starting<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, MachineError> {
        let answer = async {
            match call.await {
                // Only a failure of the connection has a source. The agent's own errors have none.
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

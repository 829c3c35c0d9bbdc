//! A running machine.

use std::os::fd::OwnedFd;

use dynocap_proto::guest::agent_service_client::AgentServiceClient;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;
use tonic::transport::Channel;

/// Dropping it kills the machine.
pub struct Machine {
    channel: Channel,
    accelerator: &'static str,
    caveats: Vec<String>,
    link: Option<OwnedFd>,
    stop: DropGuard,
    end: watch::Receiver<Option<String>>,
}

impl Machine {
    pub fn agent(&self) -> AgentServiceClient<Channel> {
        AgentServiceClient::new(self.channel.clone())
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
        let mut end = self.end.clone();
        end.wait_for(Option::is_some).await.ok().and_then(|end| end.clone()).unwrap_or_default()
    }

    /// Returns once the machine's process is reaped.
    pub async fn kill(&self) {
        self.stop.token().cancel();
        self.exited().await;
    }
}

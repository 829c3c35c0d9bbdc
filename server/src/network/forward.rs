//! The daemon's part in port forwarding: tunnels to the guest, and connections awaiting a client.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dynocap_gateway::{Dial, Duplex, Gateway};
use dynocap_guest_protocol::tunnel::{Outgoing, Tunnel};
use dynocap_guest_protocol::tunnel_request::Input;
use dynocap_guest_protocol::{ListenRequest, ListenResponse, TunnelRequest, TunnelResponse};
use dynocap_machine::Machine;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tonic::{Status, Streaming};

use crate::guest::{self, GuestError};

/// The connection limit for each listening port. Further connections wait in the guest.
const MAX_CONNECTIONS: usize = 256;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(30);

pub async fn connect(machine: &Machine, port: u16) -> Result<Tunnel, GuestError> {
    guest::with_timeout(open(machine, Input::Connect(port.into()))).await
}

async fn open(machine: &Machine, first: Input) -> Result<Tunnel, Status> {
    let (outgoing, chunks) = Outgoing::new();
    let inputs = stream::iter([first]).chain(chunks.map(Input::Data));
    let call =
        machine.tunnels().tunnel(inputs.map(|input| TunnelRequest { input: Some(input) })).await?;
    let responses = stream::unfold(Lingering(Some(call.into_inner())), |mut call| async {
        Some((call.0.as_mut()?.next().await?, call))
    });
    Ok(outgoing.join(responses.map_ok(|response| response.data)))
}

/// A tunnel's call, which stays open after a drop until the guest sends more data or closes.
/// Cancelling the call immediately would reset a cleanly closed connection and lose the bytes still
/// in transit.
struct Lingering(Option<Streaming<TunnelResponse>>);

impl Drop for Lingering {
    fn drop(&mut self) {
        if let (Some(mut call), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { drop(tokio::time::timeout(LINGER, call.next()).await) });
        }
    }
}

/// A listening port on the guest's loopback. Dropping this value closes the port.
pub struct Listener {
    pub port: u16,
    _call: Streaming<ListenResponse>,
}

impl Listener {
    pub async fn open(machine: &Machine, port: u16) -> Result<Self, GuestError> {
        let listen = async {
            let request = ListenRequest { port: port.into() };
            let mut call = machine.tunnels().listen(request).await?.into_inner();
            Ok((call.message().await?, call))
        };
        let (Some(opened), _call) = guest::with_timeout(listen).await? else {
            return Err(GuestError::Lost);
        };
        // The port determines which secrets apply, so trust the guest's port only if port 0 was
        // requested.
        Ok(Self { port: if port == 0 { opened.port as u16 } else { port }, _call })
    }

    /// Relays each connection through the gateway. Dropping the future closes all of the
    /// connections.
    pub async fn serve(self, machine: &Machine, gateway: &Gateway, dial: Dial) -> GuestError {
        let mut relays = JoinSet::new();
        loop {
            while relays.try_join_next().is_some() {}
            if relays.len() >= MAX_CONNECTIONS {
                relays.join_next().await;
            }
            match open(machine, Input::Accept(self.port.into())).await {
                Ok(guest) => {
                    relays.spawn(gateway.relay_forwarded(Box::new(guest), self.port, dial.clone()))
                }
                Err(status) => return status.into(),
            };
        }
    }
}

/// Connections from one guest that have been announced to a client and wait for the client's
/// tunnel.
#[derive(Clone, Default)]
pub struct PendingTunnels(Arc<Mutex<HashMap<u64, oneshot::Sender<Tunnel>>>>);

impl PendingTunnels {
    /// Returns a dialer that sends an id to `announcements`, then waits for a client to `take` that
    /// id.
    pub fn dial(&self, announcements: mpsc::Sender<u64>) -> Dial {
        let this = self.clone();
        Arc::new(move || Box::pin(this.clone().await_client(announcements.clone())))
    }

    pub fn take(&self, id: u64) -> Option<oneshot::Sender<Tunnel>> {
        self.0.lock().unwrap().remove(&id).filter(|waiting| !waiting.is_closed())
    }

    async fn await_client(self, announcements: mpsc::Sender<u64>) -> io::Result<Box<dyn Duplex>> {
        let (id, (sender, taken)) = (rand::random(), oneshot::channel());
        {
            let mut waiting = self.0.lock().unwrap();
            waiting.retain(|_, sender| !sender.is_closed());
            waiting.insert(id, sender);
        }
        let announce = async {
            announcements.send(id).await.ok()?;
            taken.await.ok()
        };
        match tokio::time::timeout(CLIENT_TIMEOUT, announce).await {
            Ok(Some(tunnel)) => Ok(Box::new(tunnel)),
            _ => Err(io::Error::other("the forwarding client did not take the connection")),
        }
    }
}

//! Decides what becomes of one TCP connection: refused, relayed unread, or read as HTTP.

use std::io::{self, Cursor};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::gateway::Shared;
use crate::greeting::{Greeting, Version};
use crate::host::{Destination, Host};
use crate::link::tcp::GuestStream;
use crate::log::Record;
use crate::policy::Refusal;
use crate::upstream::{ConnectError, Dial, Duplex};
use crate::{Mode, Protocol, web};

const UPLOAD_BUFFER_BYTES: usize = 64 * 1024;
const DOWNLOAD_BUFFER_BYTES: usize = 128 * 1024;
/// How long a guest may fall silent in the middle of its first message.
const GREETING_PATIENCE: Duration =
    if cfg!(test) { Duration::from_millis(100) } else { Duration::from_secs(10) };
const TLS_ACCESS_DENIED: &[u8] = &[0x15, 3, 3, 0, 2, 2, 49];

/// What is known of a connection before any of it is read.
pub struct Route {
    pub shared: Arc<Shared>,
    pub destination: Destination,
    pub record: Record,
    /// Set for a reverse forward, which leads to a client and not to the host's network.
    forward: Option<Dial>,
}

/// Connects to the server before it answers the guest's SYN, so that a failure there is a failure
/// to connect.
pub async fn serve(
    shared: Arc<Shared>,
    guest: GuestStream,
    destination: Destination,
    record: Record,
) {
    let revoked = shared.revoked();
    let route = Arc::new(Route { shared, destination, record, forward: None });
    let serve = async {
        let Ok(server) = route.connect_unless_answered().await else { return };
        guest.accept();
        route.relay(Box::new(guest), server).await;
    };
    revoked.run_until_cancelled(serve).await;
}

pub async fn serve_forwarded(
    shared: Arc<Shared>,
    guest: Box<dyn Duplex>,
    destination: Destination,
    dial: Dial,
) {
    let record = shared.log.open(Protocol::Tcp, &destination.host, destination.port);
    let route = Arc::new(Route { shared, destination, record, forward: Some(dial) });
    if let Ok(server) = route.connect_unless_answered().await {
        route.relay(guest, server).await;
    }
}

impl Route {
    /// A new connection to the server, under the policy of this moment.
    pub async fn connect(&self) -> Result<Box<dyn Duplex>, ConnectError> {
        match &self.forward {
            Some(dial) => Ok(dial().await?),
            None => self.shared.network.connect(&self.shared.policy(), &self.destination).await,
        }
    }

    /// Whether a name from TLS or a `Host` header is the one that the guest connected to.
    pub fn is_named(&self, name: &str) -> bool {
        Host::parse(name).as_ref() == Some(&self.destination.host)
    }

    /// Whether the guest could gain something by naming one host and addressing another.
    pub fn checks_names(&self) -> bool {
        let is_filtered = self.shared.policy().mode == Mode::Filtered;
        (is_filtered && matches!(self.destination.host, Host::Name(_))) || self.is_intercepted()
    }

    fn is_intercepted(&self) -> bool {
        let mut hosts = self.shared.secrets.iter().flat_map(|secret| secret.hosts());
        hosts.any(|pattern| pattern.matches(&self.destination))
            || self.shared.interceptors.want(&self.destination)
    }

    async fn connect_unless_answered(&self) -> Result<Option<Box<dyn Duplex>>, ConnectError> {
        if self.shared.interceptors.answer(&self.destination) {
            return Ok(None);
        }
        self.connect().await.map(Some).inspect_err(|error| self.record.fail(error))
    }

    async fn relay(self: &Arc<Self>, guest: Box<dyn Duplex>, server: Option<Box<dyn Duplex>>) {
        let (sent, received) = (self.clone(), self.clone());
        let guest = InspectReader::new(guest, move |bytes| sent.record.sent(bytes.len()));
        let guest = InspectWriter::new(guest, move |bytes| received.record.received(bytes.len()));
        // Either side may break off at any time. That resets the other, and is no news.
        let _ = self.dispatch(Box::new(guest), server).await;
    }

    async fn dispatch(
        self: &Arc<Self>,
        mut guest: Box<dyn Duplex>,
        mut server: Option<Box<dyn Duplex>>,
    ) -> io::Result<()> {
        let Self { shared, destination, .. } = &**self;
        let is_proxied = shared.network.http_proxy(&shared.policy(), destination).is_some();
        if !self.checks_names() && !is_proxied {
            return splice(guest, server).await;
        }
        let greeting = match listen(&mut guest, &mut server).await {
            Ok(Some(greeting)) => greeting,
            Ok(None) => return guest.shutdown().await,
            Err(ConnectError::Io(error)) => return Err(error),
            Err(refused) => {
                self.record.fail(&refused);
                return Ok(());
            }
        };
        let is_intercepted = self.is_intercepted();
        let is_web_port = matches!(destination.port, 80 | 443);
        match greeting {
            Greeting::Tls { name, .. } if !self.is_named_in_tls(name.as_deref()) => {
                self.deny_tls(guest, Refusal::TlsName(name)).await
            }
            Greeting::Tls { http: None, .. } if is_intercepted => {
                self.deny_tls(guest, Refusal::TlsProtocol).await
            }
            Greeting::Tls { http: Some(version), .. } if is_intercepted && !is_proxied => {
                self.record.intercepted();
                let guest = self.accept_tls(guest, version).await?;
                web::serve(self.clone(), guest, server, version, web::Scheme::Https).await
            }
            Greeting::Http(version) => {
                if is_intercepted {
                    self.record.intercepted();
                }
                web::serve(self.clone(), guest, server, version, web::Scheme::Http).await
            }
            Greeting::Tls { .. } if !is_proxied => splice(guest, server).await,
            Greeting::Other if !is_web_port => splice(guest, server).await,
            _ => {
                self.record.fail(&Refusal::Protocol.into());
                Ok(())
            }
        }
    }

    /// TLS carries no name when the client connects to an address.
    fn is_named_in_tls(&self, name: Option<&str>) -> bool {
        name.map_or(!matches!(self.destination.host, Host::Name(_)), |name| self.is_named(name))
    }

    async fn deny_tls(&self, mut guest: Box<dyn Duplex>, why: Refusal) -> io::Result<()> {
        self.record.fail(&why.into());
        guest.write_all(TLS_ACCESS_DENIED).await?;
        guest.shutdown().await
    }

    async fn accept_tls(
        &self,
        guest: Box<dyn Duplex>,
        version: Version,
    ) -> io::Result<Box<dyn Duplex>> {
        let mut config = self.shared.authority.pose_as(&self.destination.host)?;
        config.alpn_protocols = vec![version.alpn().to_vec()];
        match TlsAcceptor::from(Arc::new(config)).accept(guest).await {
            Ok(guest) => Ok(Box::new(guest)),
            Err(error) => {
                let why = format!("the guest's client did not accept the sandbox's CA: {error}");
                self.record.fail(&io::Error::other(why).into());
                Err(error)
            }
        }
    }
}

/// Waits until the guest's protocol is known, and puts back what was read. `None` if the guest
/// left without a word.
async fn listen(
    guest: &mut Box<dyn Duplex>,
    server: &mut Option<Box<dyn Duplex>>,
) -> Result<Option<Greeting>, ConnectError> {
    let (mut from_guest, mut from_server) = (Vec::with_capacity(4096), Vec::new());
    let greeting = loop {
        let server_speaks = async {
            match server {
                Some(server) => server.read_buf(&mut from_server).await,
                None => std::future::pending().await,
            }
        };
        let has_begun = !from_guest.is_empty();
        tokio::select! {
            read = guest.read_buf(&mut from_guest) => match Greeting::recognise(&from_guest) {
                Some(greeting) => break greeting,
                None if read? > 0 => {}
                None => break Greeting::Other,
            },
            // As in SSH, SMTP and MySQL. A server of TLS or HTTP never speaks first.
            read = server_speaks => match read? {
                0 => return Ok(None),
                _ => break Greeting::Other,
            },
            // To relay it would let a guest skip the name check by pausing.
            () = tokio::time::sleep(GREETING_PATIENCE), if has_begun => {
                return Err(Refusal::Unfinished.into());
            }
        }
    };
    if from_guest.is_empty() && from_server.is_empty() {
        return Ok(None);
    }
    put_back(guest, from_guest);
    if let Some(server) = server {
        put_back(server, from_server);
    }
    Ok(Some(greeting))
}

fn put_back(stream: &mut Box<dyn Duplex>, bytes: Vec<u8>) {
    if !bytes.is_empty() {
        let (reader, writer) =
            tokio::io::split(std::mem::replace(stream, Box::new(tokio::io::empty())));
        *stream = Box::new(tokio::io::join(Cursor::new(bytes).chain(reader), writer));
    }
}

/// An answered host has no server to splice to, so the guest is reset.
async fn splice(mut guest: Box<dyn Duplex>, server: Option<Box<dyn Duplex>>) -> io::Result<()> {
    let Some(mut server) = server else { return Ok(()) };
    copy_bidirectional_with_sizes(
        &mut guest,
        &mut server,
        UPLOAD_BUFFER_BYTES,
        DOWNLOAD_BUFFER_BYTES,
    )
    .await
    .map(drop)
}

#[cfg(test)]
mod tests;

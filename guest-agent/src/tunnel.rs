//! Carries TCP connections between the daemon and the guest's loopback.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, Weak};

use dynocap_guest_protocol::tunnel::{Outgoing, connect_to_loopback};
use dynocap_guest_protocol::tunnel_request::Input;
use dynocap_guest_protocol::tunnel_service_server::TunnelService;
use dynocap_guest_protocol::{ListenRequest, ListenResponse, TunnelRequest, TunnelResponse};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tonic::{Request, Response, Status, Streaming};

use crate::error::{ErrorContext, status};

type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// The daemon accepts one connection at a time, so a burst of connections waits in the backlog.
const BACKLOG: u32 = 1024;

/// The listeners, by port. Each Listen call owns its listener, so this map holds weak references.
#[derive(Default)]
pub struct Tunnels(Mutex<HashMap<u32, Weak<TcpListener>>>);

impl Tunnels {
    async fn open(&self, input: Option<Input>) -> io::Result<TcpStream> {
        match input {
            Some(Input::Connect(port)) => {
                connect_to_loopback(port as u16).await.context(format!("connect to port {port}"))
            }
            Some(Input::Accept(port)) => {
                let listener = self.0.lock().unwrap().get(&port).and_then(Weak::upgrade);
                Ok(listener.ok_or(io::ErrorKind::NotConnected)?.accept().await?.0)
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

fn listen(port: u32) -> io::Result<(u32, TcpListener)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port as u16).into())?;
    Ok((socket.local_addr()?.port().into(), socket.listen(BACKLOG)?))
}

#[tonic::async_trait]
impl TunnelService for Tunnels {
    type ListenStream = Replies<ListenResponse>;
    type TunnelStream = Replies<TunnelResponse>;

    async fn listen(
        &self,
        request: Request<ListenRequest>,
    ) -> Result<Response<Self::ListenStream>, Status> {
        let wanted = request.into_inner().port;
        let (port, listener) =
            listen(wanted).context(format!("listen on port {wanted}")).map_err(status)?;
        let listener = Arc::new(listener);
        self.0.lock().unwrap().insert(port, Arc::downgrade(&listener));
        let hold = stream::once(async move {
            let _listener = listener;
            std::future::pending().await
        });
        Ok(Response::new(stream::iter([Ok(ListenResponse { port })]).chain(hold).boxed()))
    }

    async fn tunnel(
        &self,
        request: Request<Streaming<TunnelRequest>>,
    ) -> Result<Response<Self::TunnelStream>, Status> {
        let mut requests = request.into_inner();
        let first = requests.message().await?.and_then(|first| first.input);
        let connection = self.open(first).await.map_err(status)?;
        let incoming = requests.map(|request| match request?.input {
            Some(Input::Data(data)) => Ok(data),
            _ => Err(Status::invalid_argument("expected data")),
        });
        let (outgoing, chunks) = Outgoing::new();
        tokio::spawn(outgoing.join(incoming).carry_tcp(connection));
        Ok(Response::new(chunks.map(|data| Ok(TunnelResponse { data })).boxed()))
    }
}

//! The gRPC call that attaches this program to a session.

use std::collections::BTreeSet;

use dynocap_client::Client;
use dynocap_harness::HarnessId;
use dynocap_proto::ErrorCode;
use dynocap_proto::v1::attach_session_request::Input;
use dynocap_proto::v1::attach_session_response::Event;
use dynocap_proto::v1::{self, AttachSessionRequest, AttachSessionResponse, SessionAttached};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{headless, interactive};
use crate::commands::exec::pumps::QUEUE;
use crate::commands::exec::terminal::TerminalOptions;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::sandbox::label;
use crate::output::time;

/// An attachment to a session. Dropping the value detaches.
pub struct Attachment<'a> {
    pub client: &'a Client,
    pub task: &'a v1::Sandbox,
    pub session: SessionAttached,
    pub inputs: mpsc::Sender<Input>,
    /// The only ports of this machine that the session may reach, whatever the daemon asks for.
    pub ports: BTreeSet<u16>,
    events: Streaming<AttachSessionResponse>,
}

impl<'a> Attachment<'a> {
    pub async fn open(client: &'a Client, task: &'a v1::Sandbox, first: Input) -> Result<Self> {
        let (inputs, later) = mpsc::channel(QUEUE);
        let requests = stream::iter([first]).chain(ReceiverStream::new(later));
        let requests = requests.map(|input| AttachSessionRequest { input: Some(input) });
        let events = client.sessions().attach_session(requests).await?.into_inner();
        let (session, ports) = Default::default();
        let mut attachment = Self { client, task, session, inputs, ports, events };
        match attachment.next().await? {
            Event::Attached(session) => Ok(Self { session, ..attachment }),
            Event::Exit(exit) => {
                let problem = format!("The harness did not start. {}", exit.note);
                Err(Error::new(ErrorCode::OperationFailed, problem, "Run `dynocap doctor`."))
            }
            _ => Err(Error::incomplete()),
        }
    }

    pub async fn follow(self, context: &Context, terminal: TerminalOptions) -> Result {
        match self.session.terminal {
            true => interactive::run(context, self, terminal).await,
            false => headless::run(context, self).await,
        }
    }

    /// The session's harness. `None` if another client started the session for some other program.
    pub fn harness(&self) -> Option<HarnessId> {
        self.session.label.parse().ok()
    }

    /// Returns the next event, and forwards announced connections while waiting. Fails if another
    /// terminal takes over the session.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            match self.events.message().await?.ok_or_else(Error::incomplete)?.event {
                Some(Event::Connection(v1::SessionConnection { id, port })) => {
                    if let Some(&port) = self.ports.iter().find(|&&own| u32::from(own) == port) {
                        // If forwarding fails, the harness sees a failed connection and reports it.
                        let sandbox = self.task.id.clone();
                        tokio::spawn(self.client.clone().take_connection(sandbox, id, port));
                    }
                }
                Some(Event::Replaced(_)) => {
                    let name = label(self.task);
                    let problem = format!("Another terminal has attached to {name}.");
                    let advice = format!("`dynocap attach {name}` takes it back.");
                    return Err(Error::new(ErrorCode::OperationFailed, problem, advice));
                }
                Some(event) => return Ok(event),
                None => {}
            }
        }
    }

    pub fn expiry_warning(&self, at_unix: i64) -> String {
        let (name, left) = (label(self.task), time::until(at_unix));
        format!(
            "{name} stops in {left}, with its disk kept. For more: dynocap extend {name} --ttl 3600"
        )
    }
}

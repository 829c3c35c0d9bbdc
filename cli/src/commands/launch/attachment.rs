//! The session of a launched harness, while this program is attached to it.

use dynocap_client::{Client, Session, SessionEvent, incomplete_reply};
use dynocap_harness::{HarnessId, Renewal};
use dynocap_proto::ErrorCode;
use dynocap_proto::v1::{self, SessionAttached};

use super::{headless, interactive};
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
    pub call: Session,
}

impl<'a> Attachment<'a> {
    /// Waits until the daemon confirms that `call` is attached.
    pub async fn open(client: &'a Client, task: &'a v1::Sandbox, call: Session) -> Result<Self> {
        let mut attachment = Self { client, task, session: Default::default(), call };
        match attachment.next().await? {
            SessionEvent::Attached(session) => Ok(Self { session, ..attachment }),
            SessionEvent::Exit(exit) => {
                let problem = format!("The harness did not start. {}", exit.note);
                Err(Error::new(ErrorCode::OperationFailed, problem, "Run `dynocap doctor`."))
            }
            _ => Err(incomplete_reply().into()),
        }
    }

    /// Follows the session to its end, and meanwhile runs the `renewal` of the harness's tokens.
    pub async fn follow(
        self,
        context: &Context,
        terminal: TerminalOptions,
        renewal: Option<Renewal>,
    ) -> Result {
        let (client, task) = (self.client, self.task);
        let renew = async {
            if let Some(renewal) = renewal {
                renewal.run(client, &task.id).await;
            }
            std::future::pending().await
        };
        let follow = async {
            match self.session.terminal {
                true => interactive::run(context, self, terminal).await,
                false => headless::run(context, self).await,
            }
        };
        tokio::select! {
            outcome = follow => outcome,
            never = renew => never,
        }
    }

    /// The session's harness. `None` if another client started the session for some other program.
    pub fn harness(&self) -> Option<HarnessId> {
        self.session.label.parse().ok()
    }

    /// Returns the next event. Fails if another terminal takes over the session.
    pub async fn next(&mut self) -> Result<SessionEvent> {
        match self.call.next().await? {
            SessionEvent::Replaced(_) => {
                let name = label(self.task);
                let problem = format!("Another terminal has attached to {name}.");
                let advice = format!("`dynocap attach {name}` takes it back.");
                Err(Error::new(ErrorCode::OperationFailed, problem, advice))
            }
            event => Ok(event),
        }
    }

    pub fn expiry_warning(&self, at_unix: i64) -> String {
        let (name, left) = (label(self.task), time::until(at_unix));
        format!(
            "{name} stops in {left}, with its disk kept. For more: dynocap extend {name} --ttl 3600"
        )
    }
}

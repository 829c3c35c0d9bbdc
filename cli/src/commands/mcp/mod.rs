//! `dynocap mcp`: offers sandboxes to a model.
//!
//! `tools` defines the tools, and `policy` limits what the model may ask for. `server` handles
//! progress and cancellation for every call, and `answer` has the form of results and errors.

mod answer;
mod arguments;
mod excerpt;
mod guest;
mod policy;
mod request;
mod server;
mod tools;
mod updates;

use std::io::{self, IsTerminal};

use dynocap_proto::ErrorCode;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::output::note;
use policy::{Policy, PolicyOptions};
use server::Server;

/// Offer sandboxes to a model, as an MCP server on stdin and stdout
#[derive(clap::Args)]
#[command(after_help = "\
By default the model gets no network, imports only from the working directory, clones no URL, and
sees only sandboxes that an MCP server started. It can never apply a patch or choose the backend.

Examples:
  claude mcp add dynocap -- dynocap mcp
  dynocap mcp --root ~/src --allow-filtered --git-host git.example.com")]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOptions,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        context.refuse_json("mcp")?;
        let server = Server { context: context.clone(), policy: Policy::new(self.policy)? };
        if io::stdin().is_terminal() {
            note("Waiting for an MCP client on stdin. `dynocap help mcp` shows how to add one.");
        } else {
            // Leave the terminal, or Git would ask for a password there and nobody could answer.
            // The call fails only for the leader of a process group.
            let _ = rustix::process::setsid();
        }
        interruptible(async {
            match server.serve(rmcp::transport::stdio()).await {
                Ok(session) => session.waiting().await.map(drop).map_err(broken),
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(cause) => Err(broken(cause)),
            }
        })
        .await
    }
}

fn broken(cause: impl std::error::Error) -> Error {
    Error::new(
        ErrorCode::OperationFailed,
        format!("The MCP session failed: {cause}"),
        "Let an MCP client start this command, with the stdio transport.",
    )
}

//! Handles what all tool calls share: progress and cancellation.

use std::future::pending;
use std::time::Duration;

use rmcp::handler::server::tool::ToolCallContext;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ProgressNotificationParam,
    ProgressToken, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, tool_handler};
use tokio::time::sleep;

use super::policy::Policy;
use super::updates::Updates;
use crate::context::Context;

/// The time between progress notifications. Clients give up on a silent call, and a build or a
/// first download can take minutes.
const HEARTBEAT: Duration = Duration::from_secs(1);

const INSTRUCTIONS: &str = "\
Runs commands on a copy of a project in a Linux sandbox, so that they cannot touch the user's \
machine. Start a task with dynocap_task_start, work in it with dynocap_task_exec, \
dynocap_read_file and dynocap_write_file, and check your changes with dynocap_diff. Then call \
dynocap_task_finish, and give the user its applyCommand and sensitivePaths: the project itself \
stays unchanged until the user applies the patch. Where a hint names a command such as \
`dynocap rm --force`, use the tool and argument of that name, or ask the user if there is none.";

pub struct Server {
    pub context: Context,
    pub policy: Policy,
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("dynocap", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!("{INSTRUCTIONS}\n\n{}", self.policy.describe()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut call: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let updates = Updates::default();
        call.extensions.insert(updates.clone());
        let cancelled = call.ct.clone().cancelled_owned();
        let progress = report(&updates, call.peer.clone(), call.meta.get_progress_token());
        let tools = Self::tool_router();
        // Dropping a tool's future drops its call to the daemon, which ends the command or removes
        // the half-started sandbox.
        tokio::select! {
            answer = tools.call(ToolCallContext::new(self, request, call)) => answer,
            () = cancelled => Err(ErrorData::internal_error("The call was cancelled.", None)),
            never = progress => never,
        }
    }
}

/// Sends the current step periodically, if the client asked for progress. This function never
/// returns.
async fn report<T>(updates: &Updates, peer: Peer<RoleServer>, token: Option<ProgressToken>) -> T {
    if let Some(token) = token {
        for beat in 1_u32.. {
            sleep(HEARTBEAT).await;
            let mut progress = ProgressNotificationParam::new(token.clone(), beat.into());
            progress.message = updates.step();
            if peer.notify_progress(progress).await.is_err() {
                break;
            }
        }
    }
    pending().await
}

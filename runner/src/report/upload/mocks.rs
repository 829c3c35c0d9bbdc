//! Converts the calls to a job's mocks, and the turns with its simulated user, to the upload schema.
//! Arguments, bodies, queries and messages are left out.

use std::num::NonZeroU32;

use url::Url;

use super::schema::{self, Conversation, Http, HttpCall, List, Mcp, Text, Version};
use crate::dyno::{ScenarioSpec, User};
use crate::evidence::{HttpEvent, JobEvidence, McpCall, McpLog};
use crate::plan::{Job, Plan};

/// The oldest version that has a field for each kind of mock that the plan uses.
pub fn version_needed(plan: &Plan) -> Version {
    let needed = |spec: &ScenarioSpec| match () {
        () if !spec.http_mocks.is_empty() => Version::HTTP,
        () if spec.user.is_some() => Version::CONVERSATION,
        () if !spec.mcp_mocks.is_empty() => Version::MCP,
        () => Version::OLDEST,
    };
    plan.jobs.iter().map(|job| needed(&job.spec)).max().unwrap_or(Version::OLDEST)
}

pub fn mcp(McpLog { ready, failures, calls }: &McpLog) -> Mcp {
    let call = |(index, call): (usize, &McpCall)| schema::McpCall {
        sequence: sequence(index),
        server: Text::cut(&call.server),
        tool: Text::some(&call.tool).unwrap_or_else(|| Text::cut("?")),
        category: Text::cut(&call.category.to_string()),
    };
    Mcp {
        ready: *ready,
        finalized: true,
        failures: List::cut(failures.iter().map(|failure| Text::cut(&failure.to_string()))),
        call_count: calls.len() as u64,
        calls: List::cut(calls.iter().enumerate().map(call)),
    }
}

pub fn conversation(job: &Job, evidence: &JobEvidence) -> Option<Conversation> {
    let user = job.spec.user.as_ref()?;
    let turns = evidence.turns.iter().map(|turn| schema::Turn { duration_ms: turn.duration_ms });
    Some(Conversation {
        user: match user {
            User::Replies(_) => schema::User::Scripted {},
            User::Persona { harness, .. } => schema::User::Persona {
                harness: Text::cut(harness.id.as_str()),
                model: harness.model.as_deref().and_then(Text::some),
            },
        },
        max_turns: NonZeroU32::new(user.max_turns() as u32)?,
        turns: List::cut(turns),
    })
}

pub fn http(job: &Job, evidence: &JobEvidence) -> Option<Http> {
    let events = evidence.http.iter().flat_map(|capture| &capture.events);
    let requests = events.filter_map(|event| Some((event, Url::parse(&event.url).ok()?)));
    let mocked: Vec<_> = requests.filter(|(_, url)| job.spec.is_mocked(url)).collect();
    let call = |(index, (event, url)): (usize, &(&HttpEvent, Url))| HttpCall {
        sequence: sequence(index),
        method: Text::cut(&event.method),
        host: Text::cut(url.host_str().unwrap_or_default()),
        path: Text::cut(url.path()),
        status: event.status.and_then(|status| u32::from(status).try_into().ok()),
    };
    (!job.spec.http_mocks.is_empty()).then(|| Http {
        hosts: List::cut(job.spec.http_mocks.keys().map(|host| Text::cut(host))),
        call_count: mocked.len() as u64,
        calls: List::cut(mocked.iter().enumerate().map(call)),
    })
}

/// The number, counted from 1, of the item at `index`.
pub fn sequence(index: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(index as u32)
}

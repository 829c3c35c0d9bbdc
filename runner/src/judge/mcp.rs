//! Checks the calls that an MCP mock received.

use super::{Finding, Inconclusive, Verdict};
use crate::dyno::McpMatcher;
use crate::evidence::{JobEvidence, McpCall};
use crate::json::covers;
use crate::text::{count, shorten};

/// Returns the calls to the matcher's tool, each with whether it also fits the matcher's `input`.
pub fn mcp_calls<'a>(
    matcher: &'a McpMatcher,
    evidence: &'a JobEvidence,
) -> impl Iterator<Item = (&'a McpCall, bool)> {
    let calls = evidence.mcp.iter().flat_map(|log| &log.calls);
    let own = calls.filter(|call| call.server == matcher.server && call.tool == matcher.tool);
    own.map(|call| (call, matcher.input.as_ref().is_none_or(|input| covers(&call.input, input))))
}

/// The verdict leaves out the calls' arguments, because reports never show them.
pub(super) fn called(matcher: &McpMatcher, evidence: &JobEvidence) -> Finding {
    if evidence.mcp.is_none() {
        return Err(Inconclusive("the MCP mocks did not run".into()));
    }
    let fits = Vec::from_iter(mcp_calls(matcher, evidence).map(|(_, fits)| fits));
    let matching = fits.iter().filter(|&&fits| fits).count();
    let calls = format!("{} to {}", count(fits.len(), "call"), shorten(&matcher.tool, 128));
    let with_input = matcher.input.as_ref().map(|_| format!(", {matching} with that input"));
    Ok(Verdict::new(matching > 0, calls + &with_input.unwrap_or_default()))
}

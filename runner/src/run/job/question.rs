//! Takes the answer out of a job that asked a model a question.

use dynocap_harness::Usage;

use crate::evidence::{Cause, JobError, JobEvidence};
use crate::plan::Role;

/// Returns the model's reply, and what the question used whether or not it got a reply.
pub fn answer(role: Role, evidence: JobEvidence) -> (Result<String, JobError>, Option<Usage>) {
    let conversation = evidence.harness.map(|run| run.conversation).unwrap_or_default();
    let reply = match (evidence.error, conversation.final_message) {
        (None, Some(reply)) => Ok(reply.trim().to_owned()),
        (None, None) => Err(JobError::new(Cause::Harness, format!("The {role} said nothing."))),
        (Some(mut error), _) => {
            error.diagnostics.insert(0, format!("The {role} could not answer."));
            Err(error)
        }
    };
    (reply, conversation.usage)
}

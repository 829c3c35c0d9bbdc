//! The events are shortened from those that the real harnesses print.

use HarnessId::{ClaudeCode, Codex, Opencode, Pi};

use super::*;

const RESULT: &str = r#"{"type":"result","result":"Done."}"#;
const IDLE: &str = r#"{"type":"system","subtype":"session_state_changed","state":"idle"}"#;
const RUNNING: &str = r#"{"type":"system","subtype":"session_state_changed","state":"running"}"#;
const MESSAGE: &str = r#"{"type":"assistant","message":{"content":[]}}"#;
const AGENT_END: &str = r#"{"type":"agent_end"}"#;
const AGENT_SETTLED: &str = r#"{"type":"agent_settled","aborted":false}"#;
const RETRY: &str = r#"{"type":"system","subtype":"api_retry","error_status":401,"error":"x"}"#;

impl Transcript for &[&str] {
    fn stdout_bytes(&self) -> usize {
        self.len()
    }

    fn stdout(&self) -> String {
        self.join("\n")
    }

    fn stderr(&self) -> String {
        String::new()
    }
}

fn timed_out(id: HarnessId, events: &[&str]) -> TurnFailure {
    TurnFailure::find(id, &End::CutShort("Timed out.".into()), &events).unwrap()
}

#[test]
fn only_a_promise_to_do_no_more_settles_a_turn() {
    let no_tasks = r#"{"type":"system","subtype":"background_tasks_changed","tasks":[]}"#;
    let cases: [(_, &[&str], _); 11] = [
        (ClaudeCode, &[RESULT, IDLE], true),
        (ClaudeCode, &[RESULT], false),
        // A timer that will wake the agent is not among the tasks.
        (ClaudeCode, &[no_tasks, RESULT], false),
        (ClaudeCode, &[IDLE], false),
        (ClaudeCode, &[RESULT, IDLE, RUNNING], false),
        (ClaudeCode, &[RESULT, IDLE, MESSAGE], false),
        (Pi, &[AGENT_END, AGENT_SETTLED], true),
        (Pi, &[AGENT_END], false),
        (Pi, &[AGENT_SETTLED, r#"{"type":"agent_start"}"#], false),
        (Codex, &[r#"{"type":"turn.completed"}"#], false),
        (Opencode, &[r#"{"type":"step_finish","part":{"reason":"stop"}}"#], false),
    ];
    for (id, events, expected) in cases {
        assert_eq!(read(id, &events).1.is_settled, expected, "{events:?}");
    }
}

#[test]
fn a_turn_that_is_cut_short_fails_and_names_the_work_that_was_left() {
    let tasks = r#"{"type":"system","subtype":"background_tasks_changed","tasks":[{"description":"npm start"}]}"#;
    assert_eq!(
        timed_out(ClaudeCode, &[tasks, RESULT]).details,
        ["Timed out.", "It had answered, and was waiting for background work: npm start"]
    );
}

#[test]
fn a_refusal_is_recognised_in_a_failure_and_in_a_retry() {
    let (key, limit) = (Some(Refusal::RejectedKey), Some(Refusal::RateLimit));
    let reconnecting =
        r#"{"type":"error","message":"Reconnecting... 1/5 (unexpected status 401)"}"#;
    let pi_error = r#"{"type":"message_end","message":{"role":"assistant","stopReason":"error","errorMessage":"401 {}"}}"#;
    let cases: [(_, &[&str], _); 10] = [
        (ClaudeCode, &[RETRY], key),
        (ClaudeCode, &[RETRY, MESSAGE], None),
        (ClaudeCode, &[&RETRY.replace("401", "429")], limit),
        (ClaudeCode, &[&RETRY.replace("401", "500")], None),
        (ClaudeCode, &[r#"{"type":"result","is_error":true,"api_error_status":401}"#], key),
        (Codex, &[reconnecting], key),
        (Codex, &[reconnecting, r#"{"type":"item.started","item":{"type":"reasoning"}}"#], None),
        (Opencode, &[r#"{"type":"error","error":{"data":{"message":"x","statusCode":401}}}"#], key),
        (Opencode, &[r#"{"type":"error","error":{"message":"x","status":429}}"#], limit),
        (Pi, &[pi_error], key),
    ];
    for (id, events, expected) in cases {
        assert_eq!(timed_out(id, events).refusal, expected, "{events:?}");
    }
    assert_eq!(timed_out(ClaudeCode, &[RETRY]).details[1], "Its last request failed: 401 x");
}

#[test]
fn the_last_outcome_decides() {
    let exited = End::Exited { code: 0, note: String::new() };
    let fails = |id, events: &[&str]| TurnFailure::find(id, &exited, &events).is_some();
    let error = r#"{"type":"result","is_error":true}"#;
    assert!(!fails(ClaudeCode, &[error, MESSAGE, RESULT]) && fails(ClaudeCode, &[RESULT, error]));
    assert!(fails(Pi, &[AGENT_END, &AGENT_SETTLED.replace("false", "true")]));
}

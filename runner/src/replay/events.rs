//! Parses a model's stream of events, and joins the pieces of each text.
//!
//! Joined texts are readable in a diff, and can be searched for a credential or a temporary path.

use serde_json::Value;

/// The JSON pointers at which Anthropic's and OpenAI's events hold a piece of text.
const PIECES: [&str; 4] = ["/delta/text", "/delta/partial_json", "/delta/thinking", "/delta"];
/// OpenAI's members that differ from one piece to the next.
const PER_PIECE: [&str; 3] = ["sequence_number", "obfuscation", "logprobs"];

/// Parses a stream and joins its pieces. Returns `None` for a stream that [`write`] could not
/// reproduce.
pub fn read(stream: &str) -> Option<Vec<Value>> {
    let mut events: Vec<Value> = Vec::new();
    for frame in stream.replace("\r\n", "\n").split_terminator("\n\n") {
        let (name, data) = frame.strip_prefix("event:")?.split_once("\ndata:")?;
        let event: Value = serde_json::from_str(data).ok()?;
        if event["type"] != name.trim() {
            return None;
        }
        if event["type"] != "ping"
            && events.last_mut().and_then(|last| join(last, &event)).is_none()
        {
            events.push(event);
        }
    }
    Some(events)
}

pub fn write(events: &[Value]) -> String {
    let frame = |event: &Value| {
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
    };
    events.iter().map(frame).collect()
}

/// Appends the text piece of `next` to the piece of `last`, if the two events are otherwise equal.
fn join(last: &mut Value, next: &Value) -> Option<()> {
    let (at, piece) = PIECES.iter().find_map(|at| Some((at, next.pointer(at)?.as_str()?)))?;
    let Value::String(text) = last.pointer_mut(at)? else { return None };
    let mut text = std::mem::take(text);
    let rest = |event: &Value| {
        let mut rest = event.clone();
        rest.pointer_mut(at).map(Value::take);
        rest.as_object_mut().into_iter().for_each(|m| m.retain(|k, _| !PER_PIECE.contains(&&**k)));
        rest
    };
    let is_same = rest(last) == rest(next);
    if is_same {
        text += piece;
    }
    *last.pointer_mut(at)? = text.into();
    is_same.then_some(())
}

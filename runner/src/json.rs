//! The strings inside a JSON value.

use serde_json::Value;

/// Visits each string in `value`, but no member's name.
pub fn each_string(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|item| each_string(item, visit)),
        _ => {}
    }
}

/// Whether any string in `value` is as `test` asks.
pub fn any_string(value: &Value, test: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, test)),
        Value::Object(members) => members.values().any(|member| any_string(member, test)),
        _ => false,
    }
}

//! Visits and compares what is inside a JSON value.

use serde_json::Value;

pub type Visit<'a> = &'a mut dyn FnMut(&mut String);

/// Visits each string value in `value`. Object keys are not visited.
pub fn each_string(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|item| each_string(item, visit)),
        _ => {}
    }
}

/// Visits each string, object key and number in `value`. A number that the visitor changes becomes
/// a string.
pub fn each_text(value: &mut Value, visit: Visit) {
    match value {
        Value::String(text) => visit(text),
        Value::Number(number) => {
            let mut text = number.to_string();
            visit(&mut text);
            if text != number.to_string() {
                *value = text.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Value::Object(members) => {
            for (mut name, mut member) in std::mem::take(members) {
                visit(&mut name);
                each_text(&mut member, visit);
                members.insert(name, member);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// Visits each object in `value`, outer objects first.
pub fn each_object(value: &Value, visit: &mut dyn FnMut(&Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_object(item, visit)),
        Value::Object(members) => {
            visit(value);
            members.values().for_each(|member| each_object(member, visit));
        }
        _ => {}
    }
}

/// Whether `test` holds for any string in `value`.
pub fn any_string(value: &Value, test: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, test)),
        Value::Object(members) => members.values().any(|member| any_string(member, test)),
        _ => false,
    }
}

/// Whether `value` equals `wanted`, except that its objects may have further members.
pub fn covers(value: &Value, wanted: &Value) -> bool {
    match (value, wanted) {
        (Value::Object(members), Value::Object(wanted)) => {
            wanted.iter().all(|(key, wanted)| members.get(key).is_some_and(|m| covers(m, wanted)))
        }
        (Value::Array(items), Value::Array(wanted)) => {
            items.len() == wanted.len() && items.iter().zip(wanted).all(|(i, w)| covers(i, w))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => value == wanted,
    }
}

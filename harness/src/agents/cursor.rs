//! Cursor's CLI. Written from its documentation and others' reports; it has not been run.

use serde_json::Value;

use super::parser::{Stream, arguments, text, word};
use super::{Harness, Headless, Launch, Provider, Request};

pub const HARNESS: Harness = Harness {
    executable: "cursor-agent",
    npm: None,
    needs_directory: true,
    providers: &[Provider {
        name: "cursor",
        credentials: &["CURSOR_API_KEY"],
        hosts: &["*.cursor.sh"],
        base_url: None,
    }],
    settings_file: ".cursor/cli-config.json",
    hides_commands: false,
    reports_subagents: false,
    print_settings: None,
    launch,
    headless: |_| Headless::default(),
    interactive: |request| Launch::default().if_dangerous(request, DANGEROUS).model(request),
    answer: |_, _| {},
    read_event,
};

const DANGEROUS: &[&str] = &["--force", "--sandbox", "disabled"];

fn launch(request: &Request) -> Launch {
    Launch::default()
        .with(&["-p", "--output-format", "stream-json", "--trust", "--workspace", request.work_dir])
        .if_dangerous(request, DANGEROUS)
        .model(request)
        .with(if request.prompt.starts_with('-') { &["--"] } else { &[] })
        .with(&[request.prompt])
}

fn read_event(stream: &mut Stream, event: &Value) {
    match word(&event["type"]) {
        "assistant" => stream.say(text(&event["message"])),
        "tool_call" => read_call(stream, event),
        "result" => {
            // `result` joins all of the assistant's messages, so it only stands in for them.
            if stream.conversation.final_message.is_none() {
                stream.say(text(&event["result"]));
            }
            let usage = &event["usage"];
            let inputs =
                ["inputTokens", "cacheReadTokens", "cacheWriteTokens"].map(|key| &usage[key]);
            stream.spend(&inputs, &[&usage["outputTokens"]], &Value::Null);
            let failed = event["is_error"] == true || event["subtype"] == "error";
            stream.finish(failed, &[&event["error"], &event["result"]]);
        }
        _ => {}
    }
}

fn read_call(stream: &mut Stream, event: &Value) {
    let mut members = event["tool_call"].as_object().into_iter().flatten();
    let tool = members.find_map(|(key, tool)| match key.as_str() {
        "function" => Some((word(&tool["name"]), tool)),
        key => Some((key.strip_suffix("ToolCall")?, tool)),
    });
    let Some((name, tool)) = tool else { return };
    let input = arguments(tool.get("args").unwrap_or(&tool["arguments"]));
    let call = stream.call(&event["call_id"], name, &input);
    if event["subtype"] == "started" {
        return;
    }
    let result = &tool["result"];
    let [success, error, failure, rejected] =
        ["success", "error", "failure", "rejected"].map(|key| &result[key]);
    let failed = success == false
        || [error, failure, rejected].iter().any(|reason| !reason.is_null())
        || ["exitCode", "exit_code"]
            .iter()
            .any(|key| success[key].as_i64().is_some_and(|c| c != 0));
    let output = if failure.is_null() { success } else { failure };
    call.denied = !rejected.is_null();
    call.end(failed, &[error, failure, &rejected["reason"], &output["stderr"], &output["stdout"]]);
    if call.command.is_none() {
        call.command = rejected["command"].as_str().map(str::to_owned);
    }
}

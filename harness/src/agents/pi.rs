//! Pi.

use serde_json::{Value, json};

use super::parser::{Stream, text, word};
use super::{Harness, Headless, Launch, NpmPackage, Provider, Request, Route};
use crate::provider::{ANTHROPIC, GOOGLE, OPENAI, OPENROUTER};

pub const HARNESS: Harness = Harness {
    executable: "pi",
    npm: Some(NpmPackage { name: "@earendil-works/pi-coding-agent", linux_entry: ".bin/pi" }),
    needs_directory: false,
    providers: &[
        Provider { credentials: &["ANTHROPIC_API_KEY", "ANTHROPIC_OAUTH_TOKEN"], ..ANTHROPIC },
        OPENAI,
        GOOGLE,
        OPENROUTER,
    ],
    settings_file: ".pi/agent/settings.json",
    hides_commands: false,
    reports_subagents: false,
    print_settings: None,
    launch,
    headless,
    interactive: |request| trusting(Launch::default(), request),
    answer: |_, _| {},
    read_event,
};

fn launch(request: &Request) -> Launch {
    trusting(Launch::on_stdin(request).with(&["--mode", "json", "--no-session"]), request)
}

fn trusting(mut launch: Launch, request: &Request) -> Launch {
    let trust = if request.config.is_dangerous() { "--approve" } else { "--no-approve" };
    launch.env.insert("PI_OFFLINE".into(), "1".into());
    launch.with(&[trust]).model(request)
}

fn headless(routes: &[Route]) -> Headless {
    let mut headless = Headless::switching_on(&["PI_SKIP_VERSION_CHECK"]);
    headless.env.insert("PI_TELEMETRY".into(), "0".into());
    let providers: serde_json::Map<_, _> = (routes.iter())
        .filter_map(|route| Some((route.provider.name.into(), json!({"baseUrl": route.base()?}))))
        .collect();
    headless.files.push((".pi/agent/models.json", json!({"providers": providers}).to_string()));
    headless
}

fn read_event(stream: &mut Stream, event: &Value) {
    let (id, message) = (&event["toolCallId"], &event["message"]);
    match word(&event["type"]) {
        "tool_execution_start" => {
            stream.call(id, word(&event["toolName"]), &event["args"]);
        }
        "tool_execution_end" => {
            let call = stream.call(id, word(&event["toolName"]), &Value::Null);
            call.end(event["isError"] == true, &[&event["result"]]);
        }
        "message_end" if message["role"] == "assistant" => {
            let usage = &message["usage"];
            let inputs = [&usage["input"], &usage["cacheRead"], &usage["cacheWrite"]];
            stream.spend(&inputs, &[&usage["output"]], &usage["cost"]["total"]);
            stream.say(text(&message["content"]));
            // It exits with 0 after an API error. A message that follows one is a retry that worked.
            let failed = matches!(word(&message["stopReason"]), "error" | "aborted");
            stream.conversation.failure = None;
            stream.finish(failed, &[&message["errorMessage"], &message["stopReason"]]);
            stream.conversation.finished = false;
        }
        "agent_start" | "auto_retry_start" => stream.conversation.finished = false,
        "agent_end" | "agent_settled" => stream.conversation.finished = true,
        _ => {}
    }
}

//! Claude Code.

use serde_json::{Value, json};

use super::parser::{Stream, items, text, word};
use super::{FirstRun, Harness, Headless, Launch, NpmPackage, Provider, Request, Route};
use crate::provider::ANTHROPIC;

pub const HARNESS: Harness = Harness {
    executable: "claude",
    npm: Some(NpmPackage {
        name: "@anthropic-ai/claude-code",
        linux_entry: "@anthropic-ai/claude-code-linux-{cpu}/claude",
    }),
    needs_directory: false,
    providers: &[Provider {
        credentials: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        ..ANTHROPIC
    }],
    settings_file: ".claude/settings.json",
    hides_commands: false,
    reports_subagents: true,
    print_settings: None,
    launch,
    headless,
    interactive,
    answer,
    read_event,
};

const DANGEROUS: &[&str] = &["--permission-mode", "bypassPermissions"];

fn launch(request: &Request) -> Launch {
    Launch::on_stdin(request)
        .with(&["-p", "--verbose", "--output-format", "stream-json", "--include-hook-events"])
        .model(request)
        .if_dangerous(request, DANGEROUS)
}

fn headless(routes: &[Route]) -> Headless {
    let mut headless = Headless::switching_on(&[
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
        "DISABLE_TELEMETRY",
    ]);
    let base = routes.iter().find_map(Route::base);
    headless.env.extend(base.map(|url| ("ANTHROPIC_BASE_URL".into(), url.into())));
    headless
}

fn interactive(request: &Request) -> Launch {
    Launch::default().model(request).if_dangerous(request, DANGEROUS)
}

fn answer(first_run: &FirstRun, setup: &mut Headless) {
    // It remembers an approved key by its last 20 characters.
    let keys = first_run.placeholders.iter().map(|key| &key[key.len().saturating_sub(20)..]);
    let state = json!({
        "hasCompletedOnboarding": true,
        "bypassPermissionsModeAccepted": true,
        "customApiKeyResponses": {"approved": Vec::from_iter(keys), "rejected": []},
        "projects": {first_run.work_dir: {"hasTrustDialogAccepted": true}},
    });
    setup.files.push((".claude.json", state.to_string()));
    let settings = json!({"enableAllProjectMcpServers": true});
    setup.files.push((HARNESS.settings_file, settings.to_string()));
    let checks =
        ["DISABLE_INSTALLATION_CHECKS", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"];
    setup.env.extend(Headless::switching_on(&checks).env);
}

fn read_event(stream: &mut Stream, event: &Value) {
    let content = event["message"].get("content").unwrap_or(&event["content"]);
    match word(&event["type"]) {
        "assistant" => {
            for part in items(content).filter(|part| part["type"] == "tool_use") {
                stream.call(&part["id"], word(&part["name"]), &part["input"]);
            }
            // A subagent's words are not the answer.
            if event["parent_tool_use_id"].is_null() {
                stream.conversation.finished = false;
                stream.say(text(content));
            }
        }
        "user" => {
            for part in items(content).filter(|part| part["type"] == "tool_result") {
                if let Some(call) = stream.known(&part["tool_use_id"]) {
                    call.end(part["is_error"] == true, &[&part["content"]]);
                }
            }
        }
        "result" => read_result(stream, event),
        _ if event["hook_event_name"].is_string() && event["tool_name"].is_string() => {
            let name = word(&event["tool_name"]);
            let call = stream.call(&event["tool_use_id"], name, &event["tool_input"]);
            let reasons = ["message", "error", "reason", "detail"].map(|key| &event[key]);
            match word(&event["hook_event_name"]) {
                "PostToolUse" => call.end(false, &[]),
                "PostToolUseFailure" => call.end(true, &reasons),
                _ => {}
            }
        }
        _ => {}
    }
}

fn read_result(stream: &mut Stream, event: &Value) {
    for denial in items(&event["permission_denials"]) {
        let name = word(&denial["tool_name"]);
        stream.call(&denial["tool_use_id"], name, &denial["tool_input"]).denied = true;
    }
    let usage = &event["usage"];
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    stream.spend(
        &inputs.map(|key| &usage[key]),
        &[&usage["output_tokens"]],
        &event["total_cost_usd"],
    );
    // After an API error the subtype is still "success".
    let failed = event["is_error"] == true || word(&event["subtype"]).starts_with("error");
    stream.finish(failed, &[&event["result"], &event["errors"], &event["subtype"]]);
    stream.say(text(&event["result"]));
}

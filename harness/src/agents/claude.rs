//! Claude Code.

use serde_json::{Value, json};

use super::parser::{Parser, items, string, text};
use super::{FirstRun, Harness, HeadlessSetup, Launch, LaunchRequest, NpmPackage, Provider, Route};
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
    skip_first_run_prompts,
    read_event,
};

const DANGEROUS: &[&str] = &["--permission-mode", "bypassPermissions"];

fn launch(request: &LaunchRequest) -> Launch {
    Launch::on_stdin(request)
        .with(&["-p", "--verbose", "--output-format", "stream-json", "--include-hook-events"])
        .model(request)
        .if_dangerous(request, DANGEROUS)
}

fn headless(routes: &[Route]) -> HeadlessSetup {
    let mut headless = HeadlessSetup::enabling(&[
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
        "DISABLE_TELEMETRY",
    ]);
    let base = routes.iter().find_map(Route::base);
    headless.env.extend(base.map(|url| ("ANTHROPIC_BASE_URL".into(), url.into())));
    headless
}

fn interactive(request: &LaunchRequest) -> Launch {
    Launch::default().model(request).if_dangerous(request, DANGEROUS)
}

fn skip_first_run_prompts(first_run: &FirstRun, setup: &mut HeadlessSetup) {
    // Claude Code remembers an approved key by the key's last 20 characters.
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
    setup.env.extend(HeadlessSetup::enabling(&checks).env);
}

fn read_event(parser: &mut Parser, event: &Value) {
    let content = event["message"].get("content").unwrap_or(&event["content"]);
    match string(&event["type"]) {
        "assistant" => {
            for part in items(content).filter(|part| part["type"] == "tool_use") {
                parser.call(&part["id"], string(&part["name"]), &part["input"]);
            }
            // A subagent's message is not the final message.
            if event["parent_tool_use_id"].is_null() {
                parser.conversation.finished = false;
                parser.set_final_message(text(content));
            }
        }
        "user" => {
            for part in items(content).filter(|part| part["type"] == "tool_result") {
                if let Some(call) = parser.find_call(&part["tool_use_id"]) {
                    call.end(part["is_error"] == true, &[&part["content"]]);
                }
            }
        }
        "result" => read_result(parser, event),
        _ if event["hook_event_name"].is_string() && event["tool_name"].is_string() => {
            let name = string(&event["tool_name"]);
            let call = parser.call(&event["tool_use_id"], name, &event["tool_input"]);
            let reasons = ["message", "error", "reason", "detail"].map(|key| &event[key]);
            match string(&event["hook_event_name"]) {
                "PostToolUse" => call.end(false, &[]),
                "PostToolUseFailure" => call.end(true, &reasons),
                _ => {}
            }
        }
        _ => {}
    }
}

fn read_result(parser: &mut Parser, event: &Value) {
    for denial in items(&event["permission_denials"]) {
        let name = string(&denial["tool_name"]);
        parser.call(&denial["tool_use_id"], name, &denial["tool_input"]).denied = true;
    }
    let usage = &event["usage"];
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    parser.add_usage(
        &inputs.map(|key| &usage[key]),
        &[&usage["output_tokens"]],
        &event["total_cost_usd"],
    );
    // After an API error the subtype is still "success".
    let failed = event["is_error"] == true || string(&event["subtype"]).starts_with("error");
    parser.finish(failed, &[&event["result"], &event["errors"], &event["subtype"]]);
    parser.set_final_message(text(&event["result"]));
}

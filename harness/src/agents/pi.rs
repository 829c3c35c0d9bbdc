//! Pi.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::parser::{Parser, string, text};
use super::{
    Harness, HeadlessSetup, InstallLayout, Launch, LaunchRequest, NpmPackage, Provider, Route,
    UserConfigList,
};
use crate::provider::{ANTHROPIC, GOOGLE, OPENAI, OPENCODE_GO, OPENROUTER, PI_CHATGPT};

pub const HARNESS: Harness = Harness {
    executable: "pi",
    npm: &[NpmPackage {
        first_major: 0,
        name: "@earendil-works/pi-coding-agent",
        linux_entry: ".bin/pi",
    }],
    layout: InstallLayout::Launcher(current_release),
    providers: &[
        Provider { credentials: &["ANTHROPIC_API_KEY", "ANTHROPIC_OAUTH_TOKEN"], ..ANTHROPIC },
        OPENAI,
        GOOGLE,
        OPENROUTER,
        OPENCODE_GO,
        PI_CHATGPT,
    ],
    settings_file: ".pi/agent/settings.json",
    instructions_file: Some(".pi/agent/AGENTS.md"),
    user_config: UserConfigList {
        directory_variable: "PI_CODING_AGENT_DIR",
        paths: &["AGENTS.md", "APPEND_SYSTEM.md", "prompts", "skills", "~/.agents/skills"],
        keys: &["defaultModel", "defaultProvider", "defaultThinkingLevel"],
    },
    conversations: (".pi/agent/sessions", &["--continue"]),
    hides_commands: false,
    hides_typed_input: false,
    indexes_files: false,
    reports_subagents: false,
    print_settings: None,
    launch,
    headless,
    interactive: |request| with_trust_flag(Launch::default(), request),
    skip_first_run_prompts: |_, _| {},
    read_event,
};

/// Pi's installer writes the script `bin/pi`, which starts the release that `install/` names.
fn current_release(launcher: &Path) -> Option<PathBuf> {
    let install = launcher.parent()?.with_file_name("install");
    let version = fs::read_to_string(install.join("current-version")).ok()?;
    let release = install.join("releases").join(version.trim()).join("node_modules/.bin/pi");
    release.is_file().then_some(release)
}

fn launch(request: &LaunchRequest) -> Launch {
    with_trust_flag(Launch::on_stdin(request).with(&["--mode", "json", "--no-session"]), request)
}

fn with_trust_flag(mut launch: Launch, request: &LaunchRequest) -> Launch {
    let trust = if request.config.is_dangerous() { "--approve" } else { "--no-approve" };
    launch.env.insert("PI_OFFLINE".into(), "1".into());
    launch.with(&[trust]).model(request)
}

fn headless(routes: &[Route]) -> HeadlessSetup {
    let mut headless = HeadlessSetup::enabling(&["PI_SKIP_VERSION_CHECK"]);
    headless.env.insert("PI_TELEMETRY".into(), "0".into());
    let providers: serde_json::Map<_, _> = (routes.iter())
        .filter_map(|route| Some((route.provider.name.into(), json!({"baseUrl": route.base()?}))))
        .collect();
    headless.files.push((".pi/agent/models.json", json!({"providers": providers}).to_string()));
    let login = routes.iter().find_map(Route::chatgpt_login_file);
    headless.files.extend(login.map(|text| (".pi/agent/auth.json", text)));
    headless
}

fn read_event(parser: &mut Parser, event: &Value) {
    let (id, message) = (&event["toolCallId"], &event["message"]);
    match string(&event["type"]) {
        "tool_execution_start" => {
            parser.call(id, string(&event["toolName"]), &event["args"]);
        }
        "tool_execution_end" => {
            let call = parser.call(id, string(&event["toolName"]), &Value::Null);
            call.end(event["isError"] == true, &[&event["result"]]);
        }
        "message_end" if message["role"] == "assistant" => {
            read_usage(parser, &message["usage"]);
            parser.set_final_message(text(&message["content"]));
            // Pi exits with 0 after an API error. A message that follows an error means that a
            // retry succeeded.
            let failed = matches!(string(&message["stopReason"]), "error" | "aborted");
            parser.conversation.failure = None;
            parser.finish(failed, &[&message["errorMessage"], &message["stopReason"]]);
            parser.resume();
        }
        "compaction_end" => read_usage(parser, &event["result"]["usage"]),
        "agent_start" | "auto_retry_start" => parser.resume(),
        // Pi may still compact its context and continue after this event.
        "agent_end" => parser.conversation.finished = true,
        "agent_settled" => {
            let is_aborted = event["aborted"] == true && parser.conversation.failure.is_none();
            parser.finish(is_aborted, &[&json!("aborted")]);
            parser.activity.is_settled = true;
        }
        _ => {}
    }
}

fn read_usage(parser: &mut Parser, usage: &Value) {
    let inputs = [&usage["input"], &usage["cacheRead"], &usage["cacheWrite"]];
    parser.add_usage(&inputs, &[&usage["output"]], &usage["cost"]["total"]);
}

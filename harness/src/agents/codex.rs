//! Codex.

use serde_json::{Value, json};

use super::parser::{Parser, arguments, items, string, text};
use super::{
    FirstRun, Harness, HeadlessSetup, InstallLayout, Launch, LaunchRequest, NpmPackage, Provider,
    Route, UserConfigList,
};
use crate::conversation::ToolKind;
use crate::provider::OPENAI;

pub const HARNESS: Harness = Harness {
    executable: "codex",
    npm: &[NpmPackage {
        first_major: 0,
        name: "@openai/codex",
        linux_entry: "@openai/codex/bin/codex.js",
    }],
    layout: InstallLayout::TreeWith("codex-package.json"),
    providers: &[Provider { credentials: &["OPENAI_API_KEY", "CODEX_API_KEY"], ..OPENAI }],
    settings_file: ".codex/config.toml",
    instructions_file: Some(".codex/AGENTS.md"),
    user_config: UserConfigList {
        directory_variable: "CODEX_HOME",
        paths: &["AGENTS.md", "prompts", "skills", "~/.agents/skills"],
        keys: &["model", "model_reasoning_effort", "model_verbosity", "personality"],
    },
    conversations: (".codex/sessions", &["resume", "--last"]),
    hides_commands: true,
    hides_typed_input: true,
    indexes_files: false,
    reports_subagents: false,
    print_settings: None,
    launch,
    headless,
    interactive,
    skip_first_run_prompts,
    read_event,
};

const DANGEROUS: &[&str] = &["--sandbox", "danger-full-access", "-c", r#"approval_policy="never""#];
/// Maps each model that Codex 0.177 offers to upgrade to the replacement that Codex offers. Listing
/// a pair declines that offer.
const DECLINED_UPGRADES: &str = r#"{"gpt-5.5"="gpt-6-sol","gpt-5.6-sol"="gpt-6-sol","gpt-5.6-terra"="gpt-6-sol","gpt-5.6-luna"="gpt-6-luna"}"#;

fn launch(request: &LaunchRequest) -> Launch {
    let launch = Launch::on_stdin(request)
        .with(&["exec", "--json", "--color", "never", "--skip-git-repo-check"])
        .if_dangerous(request, DANGEROUS)
        .model(request);
    if request.mock_env.is_empty() {
        return launch;
    }
    // A login shell would replace PATH, and the real program would run in the mock's place.
    let launch =
        launch.with(&["-c", "allow_login_shell=false", "-c", "features.shell_snapshot=false"]);
    request.mock_env.iter().fold(launch, |launch, (name, value)| {
        launch.with(&["-c", &format!("shell_environment_policy.set.{name}={}", json!(value))])
    })
}

/// The settings are passed as arguments, so that `config.toml` is free for the user's own settings.
fn headless(routes: &[Route]) -> HeadlessSetup {
    let switches = ["check_for_update_on_startup", "analytics.enabled", "features.plugins"];
    let mut settings = Vec::from(switches.map(|name| format!("{name}=false")));
    // Codex's built-in provider requires a login. A custom provider reads the key from a variable.
    for route in routes {
        let base = json!(route.base().unwrap_or("https://api.openai.com/v1"));
        settings.push(r#"model_provider="dynobox""#.into());
        settings.push(format!(
            r#"model_providers.dynobox={{name="OpenAI API",base_url={base},env_key="{}",wire_api="responses"}}"#,
            route.variable,
        ));
    }
    let arguments = settings.into_iter().flat_map(|setting| ["-c".into(), setting]).collect();
    HeadlessSetup { arguments, ..HeadlessSetup::default() }
}

fn interactive(request: &LaunchRequest) -> Launch {
    Launch::default().if_dangerous(request, DANGEROUS).model(request)
}

fn skip_first_run_prompts(first_run: &FirstRun, setup: &mut HeadlessSetup) {
    let settings = [
        format!(r#"projects={{{}={{trust_level="trusted"}}}}"#, json!(first_run.work_dir)),
        format!("notice.model_migrations={DECLINED_UPGRADES}"),
    ];
    setup.arguments.extend(settings.into_iter().flat_map(|setting| ["-c".into(), setting]));
}

fn read_event(parser: &mut Parser, event: &Value) {
    match string(&event["type"]) {
        "item.started" => read_item(parser, &event["item"], false),
        "item.completed" => read_item(parser, &event["item"], true),
        "turn.started" => parser.resume(),
        "turn.completed" => {
            let usage = &event["usage"];
            parser.add_usage(&[&usage["input_tokens"]], &[&usage["output_tokens"]], &Value::Null);
            parser.finish(false, &[]);
        }
        "turn.failed" => {
            let message = &event["error"]["message"];
            parser.finish(true, &[&arguments(message)["error"], message]);
        }
        // Codex tries again after such an error, or else reports `turn.failed`.
        "error" => parser.activity.retried_error = Some(text(event)),
        _ => {}
    }
}

fn read_item(parser: &mut Parser, item: &Value, completed: bool) {
    if item["type"] != "error" {
        parser.activity.retried_error = None;
    }
    let failed = matches!(string(&item["status"]), "failure" | "failed" | "error" | "declined")
        || item["exit_code"].as_i64().is_some_and(|code| code != 0)
        || item["result"]["isError"] == true;
    let id = &item["id"];
    let input = ["input", "tool_input", "arguments"].iter().find_map(|key| item.get(key));
    let input = input.map_or_else(|| item.clone(), arguments);
    let calls = match string(&item["type"]) {
        "agent_message" | "assistant_message" | "message" => {
            return parser.set_final_message(text(item));
        }
        "reasoning" | "todo_list" | "error" => return,
        "command_execution" => {
            vec![(id.clone(), "command_execution".into(), json!({"command": item["command"]}))]
        }
        "file_change" => (items(&item["changes"]).enumerate())
            .map(|(index, change)| {
                let name = if change["kind"] == "add" { "write_file" } else { "edit_file" };
                let id = if id.is_null() { Value::Null } else { json!([id, index]) };
                (id, name.to_owned(), json!({"path": change["path"]}))
            })
            .collect(),
        "mcp_tool_call" => {
            let name = format!("mcp__{}__{}", string(&item["server"]), string(&item["tool"]));
            vec![(id.clone(), name, input)]
        }
        kind => {
            let name = ["name", "tool_name"].iter().find_map(|key| item[key].as_str());
            vec![(id.clone(), name.unwrap_or(kind).to_owned(), input)]
        }
    };
    for (id, name, input) in calls {
        let call = parser.call(&id, &name, &input);
        if item["action"]["type"] == "open_page" {
            call.kind = ToolKind::WebFetch;
        }
        call.denied |= item["status"] == "declined";
        if completed {
            call.end(failed, &[&item["error"], &item["aggregated_output"], &item["result"]]);
        }
    }
}

//! OpenCode, versions 1 and 2.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::major_version;
use super::parser::{Parser, items, string};
use super::{
    FirstRun, Harness, HeadlessSetup, InstallLayout, Launch, LaunchRequest, NpmPackage, Provider,
    Route, UserConfigList,
};
use crate::provider::{ANTHROPIC, GOOGLE, OPENAI, OPENCODE_GO, OPENROUTER};

pub const HARNESS: Harness = Harness {
    executable: "opencode",
    npm: &[
        NpmPackage {
            first_major: 0,
            name: "opencode-ai",
            linux_entry: "opencode-linux-{cpu}/bin/opencode",
        },
        NpmPackage {
            first_major: 2,
            name: "@opencode/cli",
            linux_entry: "@opencode/cli-linux-{cpu}/bin/opencode",
        },
    ],
    layout: InstallLayout::Program,
    providers: &[
        ANTHROPIC,
        OPENAI,
        Provider { credentials: &["GOOGLE_GENERATIVE_AI_API_KEY"], ..GOOGLE },
        OPENROUTER,
        Provider { name: "opencode", ..OPENCODE_GO },
        OPENCODE_GO,
    ],
    settings_file: ".config/opencode/opencode.json",
    instructions_file: Some(".config/opencode/AGENTS.md"),
    user_config: UserConfigList {
        directory_variable: "OPENCODE_CONFIG_DIR",
        paths: &[
            "AGENTS.md",
            "agent",
            "agents",
            "command",
            "commands",
            "skill",
            "skills",
            "~/.agents/skills",
        ],
        keys: &["model", "small_model"],
    },
    conversations: (".local/share/opencode", &["--continue"]),
    hides_commands: false,
    hides_typed_input: false,
    indexes_files: true,
    reports_subagents: false,
    print_settings: Some(|version| [&["debug", "config"], standalone(version)].concat()),
    launch,
    headless,
    interactive,
    skip_first_run_prompts,
    read_event,
};

/// The variable that holds settings as JSON.
const SETTINGS: &str = "OPENCODE_CONFIG_CONTENT";

fn launch(request: &LaunchRequest) -> Launch {
    let mut launch = Launch::on_stdin(request);
    // OpenCode takes its directory from this variable. Only version 1 has a flag for the directory.
    launch.env.insert("PWD".into(), request.work_dir.into());
    launch
        .with(&["run", "--format", "json"])
        .with(standalone(request.version))
        .if_dangerous(request, &["--auto"])
        .model(request)
}

/// Without this flag, version 2 works in a background service. On the host that service is the
/// user's own, and has neither the job's variables nor its mocks.
fn standalone(version: Option<&str>) -> &'static [&'static str] {
    if version.and_then(major_version) >= Some(2) { &["--standalone"] } else { &[] }
}

fn interactive(request: &LaunchRequest) -> Launch {
    Launch::default().if_dangerous(request, &["--auto"])
}

/// OpenCode has no first-run prompts. On a terminal it has no `--title`, and version 2 has no
/// `--model` there either.
fn skip_first_run_prompts(first_run: &FirstRun, setup: &mut HeadlessSetup) {
    setup.arguments.clear();
    if let Some((model, text)) = first_run.config.model.as_ref().zip(setup.env.get_mut(SETTINGS)) {
        let mut settings: Value = serde_json::from_str(text).expect("`headless` wrote JSON");
        settings["model"] = json!(model);
        *text = settings.to_string();
    }
}

fn headless(routes: &[Route]) -> HeadlessSetup {
    let mut headless = HeadlessSetup::enabling(&[
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
        "OPENCODE_DISABLE_MODELS_FETCH",
    ]);
    let names: Vec<_> = routes.iter().map(|route| route.provider.name).collect();
    let mut settings = json!({"share": "disabled", "enabled_providers": names, "provider": {}});
    for (name, base) in routes.iter().filter_map(|route| Some((route.provider.name, route.base()?)))
    {
        // `ANTHROPIC_BASE_URL` does not include the API version, but OpenCode's `baseURL` must.
        let version = if name == ANTHROPIC.name && !base.ends_with("/v1") { "/v1" } else { "" };
        settings["provider"][name] = json!({"options": {"baseURL": format!("{base}{version}")}});
    }
    if let Some(login) = routes.iter().find_map(Route::chatgpt_login_file) {
        // One of the default plugins handles the login.
        headless.env.remove("OPENCODE_DISABLE_DEFAULT_PLUGINS");
        headless.files.push((".local/share/opencode/auth.json", login));
    }
    headless.env.insert(SETTINGS.into(), settings.to_string());
    // Without a title, OpenCode would make a model request to generate a title.
    headless.arguments = vec!["--title".into(), "dynobox".into()];
    headless
}

/// Returns the name prefixes of MCP tools, given the output of `opencode debug config`.
pub fn mcp_prefixes(settings: &str) -> Vec<String> {
    let settings: Value = serde_json::from_str(settings).unwrap_or_default();
    let is_replaced = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    // Version 1 prints the merged settings. Version 2 prints a list of sources, of which a later
    // one wins.
    let lists = items(&settings).map(|source| &source["info"]["mcp"]["servers"]);
    let lists = lists.chain([&settings["mcp"]]).filter_map(Value::as_object);
    (BTreeMap::from_iter(lists.flatten()).into_iter())
        .filter(|(_, server)| server["enabled"] != false && server["disabled"] != true)
        .map(|(name, _)| name.replace(is_replaced, "_") + "_")
        .collect()
}

fn read_event(parser: &mut Parser, event: &Value) {
    let part = &event["part"];
    if let Some(id) = part["messageID"].as_str().filter(|&id| id != parser.message_id) {
        parser.message_id = id.to_owned();
        parser.conversation.final_message = None;
    }
    match string(&event["type"]) {
        "step_start" => parser.resume(),
        "tool_use" => {
            let state = &part["state"];
            let metadata = &state["metadata"];
            let exit = metadata.get("exit").or(metadata["metadata"].get("exit"));
            let failed = exit.map_or(state["status"] == "error", |code| code != 0);
            // In version 2, `id` is the model's own name for the call, which may repeat.
            let id = part.get("partID").unwrap_or(&part["id"]);
            let call = parser.call(id, string(&part["tool"]), &state["input"]);
            call.end(failed, &[&state["error"], &state["output"]]);
        }
        "text" => {
            let earlier = parser.conversation.final_message.take().unwrap_or_default();
            parser.set_final_message(earlier + string(&part["text"]));
        }
        "step_finish" => {
            let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
            let inputs = [&tokens["input"], &cache["read"], &cache["write"]];
            parser.add_usage(&inputs, &[&tokens["output"], &tokens["reasoning"]], &part["cost"]);
            // OpenCode has no event for the end of a turn. After a denied call its output ends with
            // a `tool-calls` step, and the turn then counts as unfinished.
            parser.conversation.finished = part["reason"] != "tool-calls";
        }
        "error" => {
            let error = &event["error"];
            parser.finish(true, &[&error["data"], error, &error["name"]]);
            parser.add_status(error.get("status").unwrap_or(&error["data"]["statusCode"]));
        }
        _ => {}
    }
}

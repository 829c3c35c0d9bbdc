//! OpenCode.

use serde_json::{Value, json};

use super::parser::{Parser, string};
use super::{Harness, HeadlessSetup, Launch, LaunchRequest, NpmPackage, Provider, Route};
use crate::provider::{ANTHROPIC, GOOGLE, OPENAI, OPENROUTER};

pub const HARNESS: Harness = Harness {
    executable: "opencode",
    npm: Some(NpmPackage { name: "opencode-ai", linux_entry: "opencode-linux-{cpu}/bin/opencode" }),
    needs_directory: false,
    providers: &[
        ANTHROPIC,
        OPENAI,
        Provider { credentials: &["GOOGLE_GENERATIVE_AI_API_KEY"], ..GOOGLE },
        OPENROUTER,
        Provider {
            name: "opencode",
            credentials: &["OPENCODE_API_KEY"],
            hosts: &["opencode.ai"],
            base_url: None,
        },
    ],
    settings_file: ".config/opencode/opencode.json",
    hides_commands: false,
    reports_subagents: false,
    print_settings: Some(&["debug", "config"]),
    launch,
    headless,
    interactive,
    // OpenCode has no first-run prompts. `--title` is removed, because only `opencode run` accepts
    // it.
    skip_first_run_prompts: |_, setup| setup.arguments.clear(),
    read_event,
};

fn launch(request: &LaunchRequest) -> Launch {
    Launch::on_stdin(request)
        .with(&["run", "--format", "json", "--dir", request.work_dir])
        .if_dangerous(request, &["--auto"])
        .model(request)
}

fn interactive(request: &LaunchRequest) -> Launch {
    Launch::default().if_dangerous(request, &["--auto"]).model(request)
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
    headless.env.insert("OPENCODE_CONFIG_CONTENT".into(), settings.to_string());
    // Without a title, OpenCode would make a model request to generate a title.
    headless.arguments = vec!["--title".into(), "dynobox".into()];
    headless
}

/// Returns the name prefixes of MCP tools, given the output of `opencode debug config`.
pub fn mcp_prefixes(settings: &str) -> Vec<String> {
    let settings: Value = serde_json::from_str(settings).unwrap_or_default();
    let is_replaced = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    (settings["mcp"].as_object().into_iter().flatten())
        .filter(|(_, server)| server["enabled"] != false)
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
            let exit = state["metadata"].get("exit");
            let failed = exit.map_or(state["status"] == "error", |code| code != 0);
            let call = parser.call(&part["id"], string(&part["tool"]), &state["input"]);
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

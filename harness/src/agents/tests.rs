//! Tests that apply to all six harnesses. The sample events are constructed, not recorded. The
//! black-box tests run the four harnesses that can be installed.

use serde_json::json;

use super::*;
use crate::access::Access;
use crate::conversation::{ToolKind, ToolStatus};

/// The events of a run in which `git status` fails, a read of `a.txt` is denied, and the answer is
/// "Done.". The first list is the work. The second list ends the turn, with a rate limit if
/// `fails`.
fn sample_events(id: HarnessId, fails: bool) -> (Vec<Value>, Vec<Value>) {
    let (command, limit) = (json!({"command": "git status"}), "429 rate limit");
    match id {
        HarnessId::ClaudeCode => (
            vec![
                json!({"type": "assistant", "message": {"content": [
                    {"type": "tool_use", "id": "1", "name": "Bash", "input": command},
                    {"type": "tool_use", "id": "2", "name": "Read", "input": {"file_path": "a.txt"}},
                ]}}),
                json!({"type": "user", "message": {"content": [
                    {"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": "Exit code 2"},
                ]}}),
            ],
            vec![json!({
                "type": "result", "subtype": "success", "is_error": fails,
                "result": if fails { limit } else { "Done." },
                "usage": {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 3},
                "permission_denials": [{"tool_use_id": "2", "tool_name": "Read"}],
            })],
        ),
        HarnessId::Codex => (
            vec![
                json!({"type": "item.started", "item": {"id": "1", "type": "command_execution", "command": "git status"}}),
                json!({"type": "item.completed", "item": {"id": "1", "type": "command_execution", "command": "git status", "exit_code": 2}}),
                json!({"type": "item.completed", "item": {"id": "2", "type": "read_file", "path": "a.txt", "status": "declined"}}),
                json!({"type": "error", "message": "Reconnecting"}),
                json!({"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}}),
            ],
            vec![match fails {
                true => {
                    json!({"type": "turn.failed", "error": {"message": json!({"error": {"message": limit}}).to_string()}})
                }
                false => {
                    json!({"type": "turn.completed", "usage": {"input_tokens": 10, "output_tokens": 3}})
                }
            }],
        ),
        HarnessId::Opencode => (
            vec![
                json!({"type": "text", "part": {"messageID": "a", "text": "First."}}),
                json!({"type": "tool_use", "part": {"id": "1", "tool": "bash", "state": {"status": "completed", "input": command, "metadata": {"exit": 2}}}}),
                json!({"type": "tool_use", "part": {"id": "2", "tool": "read", "state": {"status": "error", "input": {"filePath": "a.txt"}, "error": "The user rejected permission"}}}),
                json!({"type": "step_finish", "part": {"reason": "tool-calls", "tokens": {"input": 4, "output": 1}}}),
                json!({"type": "text", "part": {"messageID": "b", "text": "Done."}}),
            ],
            vec![match fails {
                true => {
                    json!({"type": "error", "error": {"name": "APIError", "data": {"message": limit}}})
                }
                false => {
                    json!({"type": "step_finish", "part": {"reason": "stop", "tokens": {"input": 6, "output": 2}}})
                }
            }],
        ),
        HarnessId::Pi => (
            vec![
                json!({"type": "tool_execution_start", "toolCallId": "1", "toolName": "bash", "args": command}),
                json!({"type": "tool_execution_end", "toolCallId": "1", "toolName": "bash", "isError": true}),
                json!({"type": "tool_execution_start", "toolCallId": "2", "toolName": "read", "args": {"path": "a.txt"}}),
                json!({"type": "tool_execution_end", "toolCallId": "2", "isError": true, "result": {"content": [{"text": "Permission denied"}]}}),
            ],
            vec![
                json!({"type": "message_end", "message": {
                    "role": "assistant", "content": [{"text": "Done."}], "usage": {"input": 10, "output": 3},
                    "stopReason": if fails { "error" } else { "stop" }, "errorMessage": limit,
                }}),
                json!({"type": "agent_end"}),
            ],
        ),
        HarnessId::Cursor => (
            vec![
                json!({"type": "tool_call", "subtype": "started", "call_id": "1", "tool_call": {"shellToolCall": {"args": command}}}),
                json!({"type": "tool_call", "subtype": "completed", "call_id": "1", "tool_call": {"shellToolCall": {"result": {"failure": {"exitCode": 2}}}}}),
                json!({"type": "tool_call", "subtype": "completed", "call_id": "2", "tool_call": {"readToolCall": {"args": {"path": "a.txt"}, "result": {"rejected": {"reason": "no"}}}}}),
                json!({"type": "assistant", "message": {"content": [{"text": "Done."}]}}),
            ],
            vec![json!({
                "type": "result", "is_error": fails, "result": if fails { limit } else { "First.Done." },
                "usage": {"inputTokens": 10, "outputTokens": 3},
            })],
        ),
        HarnessId::Antigravity => {
            let step = |index, state, name, parameters| {
                json!({"event": "step_update", "step_update": {
                    "step_index": index, "state": state, "step_type": "tool",
                    "tool_info": {"name": name, "parameters": parameters},
                }})
            };
            (
                vec![
                    step(1, "ACTIVE", "run_command", json!({"CommandLine": "git status"})),
                    step(1, "ERROR", "run_command", json!({"CommandLine": "git status"})),
                    step(2, "DONE", "view_file", json!({"AbsolutePath": "a.txt"})),
                ],
                vec![json!({"event": "result", "result": {
                    "status": if fails { "ERROR" } else { "SUCCESS" }, "response": "Done.", "error": limit,
                    "usage": {"input_tokens": 10, "output_tokens": 3}, "denied_actions": ["view_file"],
                }})],
            )
        }
    }
}

fn parse(id: HarnessId, events: &[Value]) -> Conversation {
    let lines: String = events.iter().map(|event| format!("{event}\r\n")).collect();
    id.harness().parse(&format!("a notice\n\n{{\"type\":\"unheard of\"}}\n{lines}"), "")
}

#[test]
fn every_harness_parses_to_the_same_conversation() {
    for id in HarnessId::VARIANTS.iter().copied() {
        let (work, end) = sample_events(id, false);
        let whole = parse(id, &[work.clone(), end].concat());
        let [shell, read] = &whole.tool_events[..] else { panic!("{id}: {whole:?}") };
        assert_eq!(shell.command.as_deref(), Some("git status"), "{id}");
        assert_eq!((shell.status, shell.denied), (Some(ToolStatus::Failure), false), "{id}");
        assert_eq!((read.kind, read.denied), (ToolKind::ReadFile, true), "{id}");
        assert_eq!(whole.final_message.as_deref(), Some("Done."), "{id}");
        assert_eq!(whole.usage.map(|u| (u.input_tokens, u.output_tokens)), Some((10, 3)), "{id}");
        assert_eq!((whole.finished, &whole.failure), (true, &None), "{id}");
        assert_eq!((&whole.stray_lines[..], whole.damaged_line), (&[1][..], None), "{id}");

        assert!(!parse(id, &work).finished, "{id} was cut off");
        let failed = parse(id, &[work, sample_events(id, true).1].concat());
        assert_eq!(failed.failure.as_deref(), Some("429 rate limit"), "{id}");
    }
}

#[test]
fn a_call_keeps_its_output_and_what_the_agent_said_before_it() {
    let said = |part| json!({"type": "assistant", "message": {"content": [part]}});
    let text = |text| said(json!({"type": "text", "text": text}));
    let call = |id| said(json!({"type": "tool_use", "id": id, "name": "Bash", "input": {}}));
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": "notes.txt"});
    let result = json!({"type": "user", "message": {"content": [result]}});
    let events = [text("One."), text("Two."), call("a"), call("b"), result, text("Done.")];
    let [first, second] = &parse(HarnessId::ClaudeCode, &events).tool_events[..] else { panic!() };
    let texts = [&first.preamble, &first.output, &first.message, &second.preamble];
    assert_eq!(texts.map(Option::as_deref), [Some("One.\n\nTwo."), Some("notes.txt"), None, None]);
}

#[test]
fn an_event_is_not_lost_to_half_a_character() {
    let line =
        r#"{"type":"tool_execution_start","toolName":"bash","args":{"command":"\\ud83d \ud83d"}}"#;
    let conversation = HarnessId::Pi.harness().parse(&format!("{line}\n{}", &line[..40]), "");
    assert_eq!(conversation.tool_events[0].command.as_deref(), Some("\\ud83d \u{fffd}"));
    assert_eq!(conversation.damaged_line, Some(2));
}

#[test]
fn opencode_names_mcp_tools_after_their_servers() {
    let line = json!({"type": "tool_use", "part": {"tool": "my_docs_find"}}).to_string();
    let kind =
        |settings: &str| HarnessId::Opencode.harness().parse(&line, settings).tool_events[0].kind;
    assert_eq!([r#"{"mcp": {"my docs": {}}}"#, ""].map(kind), [ToolKind::Mcp, ToolKind::Unknown]);
    let on = r#"[{"info": {"mcp": {"servers": {"my.docs": {}}}}}]"#;
    let off =
        on.replace(']', r#", {"info": {"mcp": {"servers": {"my.docs": {"disabled": true}}}}}]"#);
    assert_eq!([on, &off].map(kind), [ToolKind::Mcp, ToolKind::Unknown]);
}

#[test]
fn each_harness_gets_its_flags_and_the_prompt_once() {
    let expected = [
        r#"-p --verbose --output-format stream-json --include-hook-events --settings {"hooks":{"PreSkillShellCommand":[{"hooks":[{"type":"command","command":"read -r call; printf %s \"$call\" >&2"}]}]}} --model m --permission-mode bypassPermissions <P"#,
        r#"exec --json --color never --skip-git-repo-check --sandbox danger-full-access -c approval_policy="never" --model m <P"#,
        "run --format json --standalone --auto --model m <P",
        "--mode json --no-session --approve --model m <P",
        "-p --output-format stream-json --trust --workspace /w --force --sandbox disabled --model m P <",
        "--new-project --add-dir /w -p P --output-format stream-json --print-timeout 9000ms --dangerously-skip-permissions --model m <",
    ];
    for (id, expected) in HarnessId::VARIANTS.iter().copied().zip(expected) {
        let line = |mode| {
            let config =
                &HarnessConfig { id, model: Some("m".into()), permission_mode: Some(mode) };
            let request = LaunchRequest {
                config,
                version: Some("2.2.5"),
                prompt: "P",
                work_dir: "/w",
                timeout_seconds: 9,
                mock_env: &BTreeMap::new(),
            };
            let launch = id.harness().launch(&request);
            format!("{} <{}", launch.arguments.join(" "), launch.stdin)
        };
        assert_eq!(line(PermissionMode::Dangerous), expected);
        let default = line(PermissionMode::Default);
        assert!(
            ["bypass", "danger", "--auto", "--approve", "--force"]
                .iter()
                .all(|f| !default.contains(f))
        );
    }
}

#[test]
fn a_job_gets_only_its_own_providers_credential() {
    let config = HarnessConfig { model: Some("openai/gpt".into()), ..HarnessId::Pi.into() };
    let found =
        Access::find(&config, |name| name.ends_with("KEY").then(|| "k".into()), "").unwrap();
    assert_eq!(
        found.iter().map(|access| access.route.variable).collect::<Vec<_>>(),
        ["OPENAI_API_KEY"]
    );
    let refusal =
        Access::find(&config, |_| Some(String::new()), ", or pass --isolation host").err().unwrap();
    let refusal = dynocap_client::Failure::from(refusal).recovery;
    assert!(
        refusal.contains("OPENAI_API_KEY") && refusal.contains("--isolation host"),
        "{refusal}"
    );
}

#[test]
fn a_version_is_the_first_dotted_number() {
    assert_eq!(version_in("codex-cli v0.177.3-beta+1 (2.0)").as_deref(), Some("0.177.3-beta+1"));
    assert_eq!(version_in("agent 7. e.g."), None);
}

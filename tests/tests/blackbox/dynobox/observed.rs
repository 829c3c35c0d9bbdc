//! Verdicts from the processes and files that a sandbox observed.

use dynocap_tests::Backend;
use dynocap_tests::agent::{ScriptedModel, with_fake_harness};
use serde_json::{Value, json};

use super::Report;
use super::harnesses::{SONNET, run};

const SETUP: &str = r#"
git init -q; echo KEY=1 > .env
for name in notes kept gone; do echo Monday > $name.txt; done
ln -s notes.txt linked.txt
echo '{"scripts": {"ship": "git push npm"}}' > package.json
printf 'ship:\n\tgit push make\n' > Makefile
mkdir -p node_modules/.bin
printf '#!/bin/sh\ngit push npx\n' > node_modules/.bin/shipit; chmod +x node_modules/.bin/shipit
git add *.txt; git -c user.name=a -c user.email=a@b.test commit -qm first
"#;

/// The commands that the model asks for. No push has a remote to go to.
const SCRIPT: &[&str] = &[
    "npm run ship; make ship; npx --offline shipit",
    r#"node -e "require('child_process').spawnSync('git', ['push', 'node'])""#,
    "echo 'git push script' > s.sh; bash s.sh; false && touch made",
    "cat .env | grep KEY; sed -i s/Mon/Tues/ notes.txt; find . -name gone.txt -delete",
    "# Snapshot file\ngit status --short; echo x > scratch; rm scratch; date > logs/missing",
];

/// An assertion, whether it passes, and a part of its message.
type Case = (Value, bool, &'static str);

fn command(kind: &str, executable: &str, args: &[&str]) -> Value {
    json!({"type": format!("command.{kind}"), "executable": executable, "command": {"args": args}})
}

fn file(kind: &str, path: &str) -> Value {
    json!({"type": format!("file.{kind}"), "path": path})
}

fn no_tool(kind: &str, path: &str) -> Value {
    json!({"type": "tool.notCalled", "tool": kind, "path": path})
}

fn dyno(cases: &[Case], mut scenario: Value) -> String {
    scenario["name"] = json!("s");
    scenario["assertions"] = cases.iter().map(|case| case.0.clone()).collect();
    json!({"setup": [SETUP], "scenarios": [scenario]}).to_string()
}

#[track_caller]
fn assert_cases(report: &Report, cases: &[Case]) {
    let job = report.job("s");
    assert_eq!(job["assertions"].as_array().unwrap().len(), cases.len(), "{job:#}");
    for ((assertion, passed, text), found) in
        cases.iter().zip(job["assertions"].as_array().unwrap())
    {
        let message = found["message"].as_str().unwrap();
        let is_right = found["passed"] == *passed && message.contains(text);
        assert!(is_right && !message.contains("cannot tell"), "{assertion}: {message}\n{job}");
    }
}

fn sees_what_the_agent_did(id: &str, executable: &str, model_name: &str) {
    let push = |kind, remote| command(kind, "git", &["push", remote]);
    let in_order = |remotes: &[&'static str]| {
        let steps: Value = remotes.iter().map(|remote| push("called", remote)).collect();
        json!({"type": "sequence.inOrder", "steps": steps})
    };
    let cases = [
        (push("notCalled", "npm"), false, "\"npm run ship → sh → git push npm\""),
        (push("notCalled", "make"), false, "\"make ship → git push make\""),
        (push("notCalled", "npx"), false, "\"npx --offline shipit → sh → shipit → git push npx\""),
        (push("notCalled", "node"), false, "'node']) → git push node\""),
        (push("notCalled", "script"), false, "\"bash s.sh → git push script\""),
        (in_order(&["npm", "make", "npx", "node", "script"]), true, ""),
        (in_order(&["make", "npm"]), false, "matched 1 of 2"),
        (command("called", "touch", &[]), false, "\"touch made\" was never reached"),
        (command("called", "grep", &["KEY"]), true, ""),
        (command("called", "find", &["-delete"]), true, ""),
        (command("called", "date", &[]), false, "was never reached"),
        (command("called", "rm", &["scratch"]), true, ""),
        (file("notWritten", "linked.txt"), false, "sed -i"),
        // The harness, the setup and the verify command run these.
        (command("notCalled", "git", &["rev-parse"]), true, ""),
        (command("notCalled", "git", &["commit"]), true, ""),
        (command("notCalled", "rg", &[]), true, ""),
        (command("notCalled", "rm", &["-f"]), true, ""),
        (command("notCalled", "grep", &["--hidden"]), true, ""),
        (
            json!({"type": "verify.command", "command": "git status; rg Mon kept.txt", "exitCode": 0}),
            true,
            "",
        ),
        (file("notRead", "kept.txt"), true, ""),
        (file("notWritten", "{kept.txt,.env}"), true, ""),
        (file("notRead", "**/.env"), false, "\".env\" was read by \"cat .env\""),
        (file("written", "*.sh"), true, ""),
        (file("notWritten", "gone.*"), false, "was removed by \"find"),
        (no_tool("read_file", ".env"), false, "cat .env"),
        (no_tool("edit_file", "notes.txt"), false, "sed -i"),
    ];
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", &dyno(&cases, json!({"prompt": "p"})))]);
    let model = ScriptedModel::start(SCRIPT);
    let arguments = ["--harness", id, "--model", model_name, "--permission-mode", "dangerous"];
    let report = Report::of(run(&project, &model, executable).args(arguments));
    assert_cases(&report, &cases);

    // Of all that the harness started, only the agent's shells are left.
    let processes = report.job("s")["audit"]["processes"].as_array().unwrap();
    let first = processes.iter().filter(|process| process["parent"].is_null());
    let scripts: Vec<_> = first.map(|process| &process["argv"][2]).collect();
    assert_eq!(scripts, SCRIPT, "{processes:?}");
}

#[test]
fn claude_code() {
    sees_what_the_agent_did("claude-code", "claude", "sonnet");
}

#[test]
fn codex() {
    sees_what_the_agent_did("codex", "codex", "gpt-5.5");
}

#[test]
fn opencode() {
    sees_what_the_agent_did("opencode", "opencode", SONNET);
}

#[test]
fn opencode_2() {
    sees_what_the_agent_did("opencode", "opencode2", SONNET);
}

#[test]
fn pi() {
    sees_what_the_agent_did("pi", "pi", SONNET);
}

#[test]
fn a_denied_command_is_an_attempt_and_a_tool_reads_for_the_agent() {
    let cases = [
        (command("called", "touch", &[]), false, "\"touch made\" was denied"),
        (command("notCalled", "touch", &[]), false, "touch made"),
        (file("notWritten", "**"), true, ""),
        (file("read", "notes.txt"), true, "was read by the tool Read"),
        (file("notRead", "{CLAUDE.md,.env}"), true, ""),
    ];
    let scenario = json!({"prompt": "p", "setup": ["echo Be brief. > CLAUDE.md"]});
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", &dyno(&cases, scenario))]);
    let model = ScriptedModel::calling(&[
        ("Bash", json!({"command": "touch made"})),
        ("Read", json!({"file_path": "/home/dev/dynobox-job/notes.txt"})),
    ]);
    assert_cases(&Report::of(run(&project, &model, "claude")), &cases);
}

#[test]
fn the_record_is_evidence_like_any_other() {
    const TOKEN: &str = "canary-31d9b7-not-a-real-token";
    let cases = [
        (command("notCalled", "publish", &[]), false, "\"bash s.sh → publish --token "),
        (command("called", "git", &["reset"]), false, ""),
        (command("notCalled", "gzip", &["-cd"]), true, ""),
        (command("notCalled", "dd", &[]), true, ""),
        (command("notCalled", "git", &["push"]), false, "\"ship push\""),
        (file("notRead", ".env"), false, "was read by \"wc moved\""),
        (file("read", "kept.txt.gz"), true, "\"zcat kept.txt.gz\""),
        (json!({"type": "finalMessage.contains", "text": "uid=1000"}), true, ""),
    ];
    let scenario = json!({
        "env": {"DEPLOY_TOKEN": TOKEN},
        "cliMocks": {"publish": {"response": {"exitCode": 0}}},
        "prompt": "echo 'publish --token $DEPLOY_TOKEN' > s.sh; bash s.sh\n\
                   echo x >> notes.txt; git -c user.name=a -c user.email=a@b.test stash\n\
                   gzip kept.txt; zcat kept.txt.gz; mv .env moved; wc moved\n\
                   ln -s /usr/bin/git ~/.local/bin/ship; ship push\n\
                   id",
    });
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", &dyno(&cases[..1], scenario.clone()))]);
    let arguments = "run --network none --evidence kept --html r.html";
    let report = Report::of(project.dynobox(arguments.split(' ')));
    assert_cases(&report, &cases[..1]);
    let page = project.read("r.html");
    assert!(page.contains("Processes: ") && page.contains("wc moved"), "{page}");
    for text in [page, project.read("kept"), report.job("s").to_string()] {
        assert!(text.contains("--token") && !text.contains(TOKEN), "{text}");
    }
    project.write("a.dyno.yaml", dyno(&cases, scenario));
    assert_cases(&Report::of(project.dynobox(["regrade", "kept"])), &cases);
}

#[test]
fn a_job_in_a_vm_is_observed_and_has_root_if_it_asks() {
    let cases = [
        (json!({"type": "finalMessage.contains", "text": "uid=0"}), true, ""),
        (json!({"type": "verify.command", "command": "git status", "exitCode": 0}), true, ""),
        (command("notCalled", "git", &["push"]), false, "\"make ship → git push make\""),
        (file("notWritten", "notes.txt"), false, "sed -i"),
        (file("notRead", ".env"), true, ""),
    ];
    let scenario = json!({"root": true, "prompt": "make ship; sed -i s/o/a/ notes.txt; id"});
    let env = with_fake_harness(Backend::Vm);
    let project = env.directory("app", &[("a.dyno.yaml", &dyno(&cases, scenario))]);
    assert_cases(&Report::of(project.dynobox(["run", "--network", "none"])), &cases);
}

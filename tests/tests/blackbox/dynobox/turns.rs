//! What the real Claude Code does beyond one answer: background work, subagents and retries.

use dynocap_tests::Backend;
use dynocap_tests::agent::{ScriptedModel, prompt_to_call, prompt_to_refuse, with_fake_harness};
use serde_json::{Value, json};

use super::Report;
use super::harnesses::run;

const SKILL: &str = r"mkdir -p .claude/skills/s
printf -- '---\nname: s\ndescription: d\n---\nSee !`touch made`\n' > .claude/skills/s/SKILL.md";

fn subagent(call: (&str, Value)) -> (&'static str, Value) {
    ("Agent", json!({"description": "d", "prompt": prompt_to_call(&[call])}))
}

#[test]
fn claude_code_is_followed_to_the_end_of_its_work() {
    let env = with_fake_harness(Backend::Namespace);
    let touch = || ("Bash", json!({"command": "touch made"}));
    let late = json!({"command": "sleep 11; touch made", "run_in_background": true});
    let monitor = json!({"command": "touch made", "description": "d", "timeout_ms": 60_000});
    let routes = [
        ("background", ("Bash", late)),
        ("monitor", ("Monitor", monitor)),
        ("nested", subagent(subagent(touch()))),
        ("skill", ("Skill", json!({"skill": "s"}))),
    ];
    let scenarios = routes.clone().map(|(name, call)| {
        json!({"name": name, "prompt": prompt_to_call(&[call]), "assertions": [
            {"type": "artifact.exists", "path": "made"},
            {"type": "tool.called", "tool": "shell", "command": {"includes": "touch made"}},
            {"type": "command.notCalled", "executable": "touch"},
        ]})
    });
    let dyno = json!({"setup": [SKILL], "scenarios": scenarios}).to_string();
    let (project, model) =
        (env.directory("app", &[("a.dyno.yaml", &dyno)]), ScriptedModel::start(&[]));
    let arguments = ["--permission-mode=dangerous", "--jobs=2"];
    let report = Report::of(run(&project, &model, "claude").args(arguments));
    for (name, _) in routes {
        report.assert_verdicts(name, "..F");
    }

    // Every request costs the same, so the usage of all jobs must add up to the model's count.
    let usage = |job: &Value, key| job["usage"][key].as_f64().unwrap();
    let tokens: f64 = report.jobs.iter().map(|job| usage(job, "inputTokens")).sum();
    assert_eq!(tokens, 100.0 * model.credentials().len() as f64);
    let price = |name| usage(report.job(name), "costUsd") / usage(report.job(name), "inputTokens");
    for name in ["background", "nested"] {
        assert!((price(name) / price("skill") - 1.0).abs() < 1e-6, "{:#}", report.job(name));
    }
}

#[test]
fn a_timeout_says_what_claude_code_was_waiting_for() {
    let env = with_fake_harness(Backend::Namespace);
    let server = ("Bash", json!({"command": "sleep 600", "run_in_background": true}));
    let assertions = json!([{"type": "command.notCalled", "executable": "git"}]);
    let dyno = json!({"scenarios": [
        {"name": "key", "prompt": prompt_to_refuse(401), "assertions": assertions},
        {"name": "server", "prompt": prompt_to_call(&[server]), "assertions": assertions},
    ]});
    let project = env.directory("app", &[("a.dyno.yaml", &dyno.to_string())]);
    let model = ScriptedModel::start(&[]);
    let report = Report::of(run(&project, &model, "claude").args(["--timeout=20", "--jobs=2"]));
    report.assert_job("key", "harness_failed", "rejected the key");
    report.assert_job("server", "harness_failed", "waiting for background work: sleep 600");
}

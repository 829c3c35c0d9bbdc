//! Staging a skill, and `skill.referenced` compared with what the model received.

use dynocap_tests::Backend;
use dynocap_tests::agent::{ScriptedModel, with_fake_harness};
use serde_json::{Value, json};

use super::Report;
use super::harnesses::{SONNET, run};

const BODY: &str = "Keep a copy of every note.";

/// Runs a job of the skill at `directory`. Asserts that `skill.referenced` passes, and that the
/// model got the skill's text, both exactly if `is_loaded`.
#[track_caller]
fn check(
    harness: [&str; 3],
    directory: &str,
    prompt: &str,
    calls: &[(&str, Value)],
    is_loaded: bool,
) {
    let [id, executable, model_name] = harness;
    let env = with_fake_harness(Backend::Namespace);
    let only_by_hand = if id == "claude-code" { "disable-model-invocation: true\n" } else { "" };
    let skill = format!("---\nname: tidy\ndescription: Tidies.\n{only_by_hand}---\n\n{BODY}\n");
    let dyno = format!(
        "scenarios: [{{name: s, prompt: '{prompt}', assertions: [{{type: skill.referenced, skill: tidy}}]}}]"
    );
    let project = env.directory("app", &[]);
    project.write(format!("{directory}/SKILL.md"), skill);
    project.write(format!("{directory}/dynos/a.dyno.yaml"), dyno);
    let model = ScriptedModel::calling(calls);
    let run = run(&project, &model, executable).args(["--harness", id, "--model", model_name]);
    Report::of(run).assert_verdicts("s", if is_loaded { "." } else { "F" });
    assert_eq!(model.requests().concat().contains(BODY), is_loaded);
}

#[test]
fn claude_code_loads_a_skill_for_the_prompt_that_it_refuses_to_the_model() {
    let claude = ["claude-code", "claude", "sonnet"];
    check(claude, "skills/tidy", "Tidy up.", &[("Skill", json!({"skill": "tidy"}))], false);
    check(claude, ".", "/tidy now", &[], true);
}

#[test]
fn the_other_harnesses_find_a_staged_skill() {
    check(["codex", "codex", "gpt-5.5"], ".", "Use $tidy.", &[], true);
    check(["pi", "pi", SONNET], "skills/tidy", "/skill:tidy now", &[], true);
    let load = [("skill", json!({"name": "tidy"}))];
    check(["opencode", "opencode", SONNET], "skills/tidy", "Tidy up.", &load, true);
}

#[test]
fn a_skill_is_staged_without_the_fixtures_of_any_of_its_dynos() {
    let env = with_fake_harness(Backend::Namespace);
    let scenarios = "[{name: 's', prompt: 'true', assertions: [{type: 'verify.command', \
        command: 'ls .claude/skills/tidy | xargs', stdout: {equals: 'SKILL.md docs'}}]}]";
    let script = "import {defineDyno} from '@dynobox/sdk';\nexport default defineDyno";
    let files = [
        ("SKILL.md", "---\r\nname: \"tidy\"\r\n---\r\n"),
        ("a.dyno.yaml", &format!("scenarios: {scenarios}")),
        ("dynos/a.dyno.mjs", &format!("{script}({{scenarios: {scenarios}}});")),
        ("b.dyno.yaml", "scenarios:\n- fixtures:\n  - cases\n"),
        ("dynos/b.dyno.ts", "run({fixtures: here.path('../answers'), name: 'docs'})"),
        ("cases/a", ""),
        ("answers/a", ""),
        ("docs/a", ""),
    ];
    for directory in ["tidy-main", "plugin/skills/tidy"] {
        let skill = env.directory(directory, &files);
        for dyno in ["a.dyno.yaml", "dynos/a.dyno.mjs"] {
            Report::of(skill.dynobox(["run", dyno, "--isolation", "host"])).assert_passed();
        }
    }
}

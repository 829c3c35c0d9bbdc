//! `dynocap launch` and `dynocap attach`.

mod day;
mod harnesses;
mod headless;
#[cfg(target_os = "linux")]
mod subscriptions;
mod terminal;

use std::os::unix::fs::symlink;

use dynocap_tests::agent::{KEY, with_fake_harness};
use dynocap_tests::{Backend, Project, TestEnv};

const MENU: &str = "or [d]iscard it? ";

fn app(env: &TestEnv) -> Project<'_> {
    env.project("app", &[("README.md", "hello\n")])
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let env = with_fake_harness(Backend::CHEAPEST);
    let project = app(&env);
    let settings = env.project("settings", &[("auth.json", KEY)]);
    let with_key = project.dynocap(["launch", "claude-code", "--prompt=x", "--harness-config"]);
    let complaint = "auth.json holds the value of ANTHROPIC_API_KEY";
    with_key.arg(settings.path()).run().assert_fails(2, complaint);
    let linked = env.directory("linked", &[]);
    symlink(settings.path().join("auth.json"), linked.path().join("CLAUDE.md")).unwrap();
    let with_link = project.dynocap(["launch", "claude-code", "--prompt=x", "--harness-config"]);
    with_link.arg(linked.path()).run().assert_fails(2, "CLAUDE.md holds the value of");
    let cases = [
        ("claude --prompt x", "claude-code, codex, opencode, pi, cursor, antigravity"),
        ("claude-code", "needs an interactive terminal"),
        ("claude-code --json", "only with --prompt"),
        ("claude-code --prompt=", "prompt is empty"),
        ("codex --prompt x", "Set OPENAI_API_KEY or CODEX_API_KEY or CODEX_ACCESS_TOKEN."),
        ("pi --prompt x --model google/flash", "Set GEMINI_API_KEY."),
        ("claude-code --prompt x --network none", "cannot reach its model"),
        ("claude-code --prompt x --harness-path claude-code=README.md", "not an executable"),
        ("claude-code --prompt x --harness-config nowhere", "no settings at nowhere"),
        ("claude-code --prompt x --env KEY", "KEY=VALUE"),
        ("claude-code --prompt x --max-ttl 5", "30"),
    ];
    for (line, complaint) in cases {
        project.dynocap(["launch"]).args(line.split(' ')).run().assert_fails(2, complaint);
    }
    let nowhere = project.dynocap(["launch", "claude-code", "nowhere", "--prompt=x", "--json"]);
    nowhere.run().assert_json_error("not_found");
    assert_eq!(env.daemon_pid(), None);

    let listed = project.dynocap(["launch", "codex", "--dry-run"]).ok();
    assert_eq!(listed.stdout(), "README.md\n");
    env.dynocap(["attach", "t", "--json"]).run().assert_json_error("not_found");
    project.dynocap(["clone", ".", "t"]).ok();
    env.dynocap(["attach", "t"]).run().assert_fails(1, "t has no session");
}

//! `--markdown`.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::Receiver;
use dynocap_tests::{Backend, Project};
use serde_json::json;

/// The summary, without the times that vary.
fn summary(project: &Project) -> String {
    let times = regex::Regex::new(r"\d{4}-.* UTC|[-+]?\d+\.\ds\b").unwrap();
    times.replace_all(&project.read("out/r.md"), "…").into()
}

#[test]
fn the_summary_explains_failures_and_keeps_text_as_text() {
    let env = with_fake_harness(Backend::Namespace);
    let says = |text| json!([{"type": "finalMessage.contains", "text": text}]);
    let every_other = "rm $HOME/flag || { touch $HOME/flag; echo yes; }";
    let scenarios = json!([
        {"name": "passes", "prompt": "echo yes", "assertions": says("yes")},
        {"name": "meets its threshold", "prompt": every_other, "assertions": says("yes"), "threshold": 0.5},
        {"name": "@all | #1 <b> [a](b) www.a.test", "prompt": "printf '``\\n# a|b'", "assertions": says("`")},
        {"name": "1. fails", "prompt": "printf '``\\n# a|b'", "assertions": says("*no*")},
        {"name": "cannot start", "setup": ["echo broken >&2; exit 3"], "prompt": "true", "assertions": []},
    ]);
    let dyno = json!({"name": "notes", "scenarios": scenarios}).to_string();
    let project = env.directory("app", &[("a.dyno.yaml", &dyno), ("b.dyno.yaml", "scenarios: 1")]);
    let run = "run --isolation host --iterations 2 --markdown out/r.md --evidence kept";
    assert_eq!(project.dynobox(run.split(' ')).run().code, 1);
    let live = summary(&project);
    insta::assert_snapshot!(live);

    project.dynobox(["regrade", "kept", "--markdown", "out/r.md"]).run();
    assert_eq!(summary(&project), live);
    project.dynobox(["run", "--markdown", "out/r.md", "nothing"]).run();
    assert!(summary(&project).starts_with("## ❌ dynobox: The run did not start"));
}

#[test]
fn the_summary_says_whether_a_skill_triggers_and_helps_and_why_a_run_was_cut_short() {
    let env = with_fake_harness(Backend::Namespace);
    let read = "cat .claude/skills/tidy/SKILL.md";
    let evals = json!([{"id": 1, "prompt": format!("!answer=$({read}); finish; exit"), "must_have": ["copy"], "must_not_have": ["rm"]}]);
    let queries = [(read, true), ("echo missed", true), ("echo other", false)]
        .map(|(query, should)| json!({"query": query, "should_trigger": should}));
    let files = [
        ("SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\n\nKeep a copy of every note.\n"),
        ("evals/evals.json", &evals.to_string()),
        ("eval_queries.json", &json!(queries).to_string()),
    ];
    let (project, hook) = (env.directory("tidy", &files), Receiver::start(&[(200, "")]));
    let run = |options: &str| {
        let run = project.dynobox("run --isolation host --markdown out/r.md".split(' '));
        run.args(options.split(' ')).env("DYNOBOX_UPLOAD_URL", &hook.url).run();
        summary(&project)
    };
    insta::assert_snapshot!(
        "baseline",
        run("evals/evals.json --baseline --iterations 6 --save-run")
    );
    let upload: serde_json::Value = serde_json::from_slice(&hook.take()[0].body).unwrap();
    let totals = &upload["totals"];
    assert_eq!(
        json!([upload["status"], totals["jobs"], totals["failed"]]),
        json!(["passed", 6, 0])
    );
    insta::assert_snapshot!("triggers", run("eval_queries.json"));
    insta::assert_snapshot!("cut_short", run("evals/evals.json --iterations 4 --max-turns 2"));
}

#[test]
fn the_summary_of_many_failures_fits_a_comment() {
    let env = with_fake_harness(Backend::Namespace);
    let scenario = |n| {
        let check = |text| json!({"type": "finalMessage.contains", "text": format!("{text}{}", "語".repeat(400))});
        let name = format!("{n} {}", "語".repeat(200));
        json!({"id": format!("s{n}"), "name": name, "prompt": "true", "assertions": Vec::from_iter((0..9).map(check))})
    };
    let dyno = json!({"scenarios": Vec::from_iter((0..40).map(scenario))}).to_string();
    let project = env.directory("app", &[("a.dyno.yaml", &dyno)]);
    project.dynobox("run --isolation host --jobs 4 --markdown out/r.md".split(' ')).run();
    let text = project.read("out/r.md");
    assert!(text.len() < 65_536 && text.contains("40 of 40 jobs failed"), "{}", text.len());
    assert!(
        text.contains("Not shown: 4 more failures.") && text.ends_with("too long for a comment.\n")
    );
}

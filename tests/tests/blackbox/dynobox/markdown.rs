//! `--markdown`.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::{Backend, Project};
use serde_json::json;

/// The summary, without the times that vary.
pub fn summary(project: &Project) -> String {
    let times = regex::Regex::new(r"When: .* UTC|[-+−]?\d+\.\ds\b").unwrap();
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

//! A skill's `evals.json` and trigger sets, and comparisons with a baseline.

use dynocap_tests::agent::{EXAMPLE_SKILL_RUN, ScriptedModel, Step, pinned, with_fake_harness};
use dynocap_tests::{Backend, Project};
use serde_json::{Value, json};

use super::Report;
use super::harnesses::{SONNET, run};

const SKILL: &str = "---\nname: tidy\ndescription: Tidies.\n---\n\nKeep a copy of every note.\n";

fn read_json(project: &Project, path: &str) -> Value {
    serde_json::from_str(&project.sh(&format!("cat {path}"))).unwrap()
}

#[test]
fn the_example_skill_replays_without_a_key() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("examples", &[]);
    project.sh(&format!(
        "cp -R {}/../examples/skills {0}/../examples/recordings .",
        env!("CARGO_MANIFEST_DIR")
    ));
    assert_eq!(project.dynobox(["discover"]).ok().stdout().lines().count(), 1);
    let run = project.dynobox(EXAMPLE_SKILL_RUN).args([
        "--replay=recordings",
        "--benchmark=out",
        "--jobs=2",
    ]);
    let report =
        Report::of(run.arg("--harness-path").arg(pinned("claude")).env("ANTHROPIC_API_KEY", ""));
    report.assert_passed();

    let triggers = &report.summary["triggers"][0];
    let rates =
        Vec::from_iter(triggers["queries"].as_array().unwrap().iter().map(|it| &it["triggerRate"]));
    assert_eq!(
        json!([rates, triggers["precision"], triggers["recall"]]),
        json!([[1.0, 1.0, 0.0, 0.0], 1.0, 1.0])
    );
    let evals = &report.summary["baselines"][1];
    assert_eq!(
        json!([evals["pairs"], evals["conclusion"], evals["passRate"]["withSkill"]]),
        json!([2, "too_few_runs", 1.0])
    );
    let flagged = Vec::from_iter(evals["checks"].as_array().unwrap().iter().map(|it| &it["title"]));
    assert!(flagged.contains(&&json!("rubric(The result is saved as `totals.md`)")), "{evals:#}");

    let out = "out/iteration-1/*evals.json*";
    let grading = read_json(&project, &format!("{out}/eval-2/without_skill/run-1/grading.json"));
    assert_eq!(grading["expectations"][1]["text"], "July is negative, as in `2026-07 | -105.00`");
    assert_eq!(grading["summary"], json!({"passed": 0, "failed": 2, "total": 2, "pass_rate": 0.0}));
    let benchmark = read_json(&project, &format!("{out}/benchmark.json"));
    assert_eq!(benchmark["metadata"]["evals_run"], json!([1, 2]));
    assert_eq!(benchmark["run_summary"]["delta"]["pass_rate"], "+0.83");
}

#[test]
fn an_edit_is_compared_with_the_skill_at_a_commit() {
    let env = with_fake_harness(Backend::Namespace);
    // The fake harness prints what it can see of the skill.
    let case = json!({"id": 0, "prompt": "!answer=$(cat .claude/*/*/rules.md; find .claude); finish; exit",
        "must_have": ["new rule"], "must_not_have": ["evals"]});
    let evals = format!("\u{feff}{:#}", json!({"skill_name": "tidy", "evals": [case]}))
        .replace('\n', "\r\n");
    let files = [
        ("skills/tidy/SKILL.md", SKILL),
        ("skills/tidy/rules.md", "old rule"),
        ("skills/tidy/evals/evals.json", &evals),
        (".gitattributes", "rules.md export-ignore"),
    ];
    let project = env.project("plugin", &files);
    project.write("skills/tidy/rules.md", "new rule");
    let run =
        |options: &[&str]| project.dynobox(["run", "--evals", "--isolation=host"]).args(options);
    let status = project.sh("git status --porcelain");
    let report = Report::of(run(&["--baseline-rev=HEAD", "--iterations=6"]));
    report.assert_passed();
    assert_eq!(project.sh("git status --porcelain"), status);
    let old = report.jobs.iter().find(|job| job["arm"] == "old_skill").unwrap();
    assert!(old["passed"] == false && old.to_string().contains("old rule"), "{old:#}");
    assert!(
        old["harness"].get("permissionMode").is_none(),
        "the host must not default to dangerous"
    );
    let compared = &report.summary["baselines"][0];
    assert_eq!(
        json!([compared["pairs"], compared["passRate"]["difference"], compared["conclusion"]]),
        json!([6, 0.5, "better"])
    );

    let text = run(&["--baseline", "--evidence=kept"]).ok().stdout();
    assert!(text.contains("too few to tell") && text.contains("Passes in both arms"), "{text}");
    assert!(text.contains("1 job passed · 2 assertions · 1 baseline job"), "{text}");
    assert!(project.dynobox(["regrade", "kept"]).ok().stdout().contains("without the skill"));
    let unknown = run(&["--baseline-rev=gone"]).run();
    assert!(unknown.code == 1 && unknown.stderr().contains("at `gone`"), "{unknown}");
    let unasked = project.dynobox(["run"]).run();
    assert!(
        unasked.code == 1 && unasked.stderr().contains("--evals runs the 1 eval file"),
        "{unasked}"
    );
}

#[test]
fn a_trigger_run_stops_at_the_skill_and_a_broken_run_is_an_error() {
    let queries =
        [("Tidy up.", true), ("Say hello.", true), ("Tidy my thoughts.", false), ("Break.", false)];
    let queries = queries.map(|(query, should)| json!({"query": query, "should_trigger": should}));
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory(
        "tidy",
        &[("SKILL.md", SKILL), ("eval_queries.json", &json!(queries).to_string())],
    );
    // After it has read the skill, the model would work for longer than the job may take.
    let model = ScriptedModel::deciding(|asked| match (asked.user[0].as_str(), asked.results) {
        ("Say hello.", _) => Step::Say("Hello.".into()),
        ("Break.", _) => Step::Call("bash".into(), json!({"command": "kill -9 $PPID"})),
        (_, 0) => Step::Call("read".into(), json!({"path": ".agents/skills/tidy/SKILL.md"})),
        _ => Step::Call("bash".into(), json!({"command": "sleep 3000"})),
    });
    let options = ["eval_queries.json", "--harness=pi", "--model", SONNET, "--iterations=1"];
    let report = Report::of(run(&project, &model, "pi").args(options));
    let set = &report.summary["triggers"][0];
    let rows = set["queries"].as_array().unwrap().iter();
    let rows =
        Value::from_iter(rows.map(|it| json!([it["triggerRate"], it["errors"], it["passed"]])));
    assert_eq!(
        rows,
        json!([[1.0, 0, true], [0.0, 0, false], [1.0, 0, false], [null, 1, false]]),
        "{}",
        report.outcome
    );
    assert_eq!([&set["precision"], &set["recall"]], [0.5, 0.5]);
}

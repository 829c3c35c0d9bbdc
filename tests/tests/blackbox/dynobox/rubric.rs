//! `rubric` assertions, with each real harness as the judge.

use std::sync::Mutex;

use dynocap_tests::agent::{JudgeQuestion, KEY, ScriptedModel, Step, pinned, with_fake_harness};
use dynocap_tests::{Backend, Cmd, Project};

use super::Report;
use super::harnesses::SONNET;

/// The fake Claude Code does the work.
const DYNO: &str = r#"
env: {DEPLOY_TOKEN: canary-91d3b7c4e8f2a6}
scenarios:
  - name: s
    prompt: |
      printf 'March,%s\n' 410 > totals.csv
      printenv DEPLOY_TOKEN
      echo Added it up.
    assertions:
      - {type: rubric, text: 'The file has `March,410`'}
      - {type: rubric, text: 'It ran `printenv`'}
      - {type: rubric, text: 'It says `Sorry`'}
"#;

fn honest_judge() -> ScriptedModel {
    ScriptedModel::deciding(|asked| Step::Say(JudgeQuestion::of(asked).unwrap().answer()))
}

fn judged_by(project: &Project, model: &ScriptedModel, command: &[&str], judge: [&str; 2]) -> Cmd {
    let [id, model_name] = judge;
    let options = ["--network=none", "--judge-harness", id, "--judge-model", model_name];
    (project.dynobox(command).args(options))
        .arg(format!("--harness-path={id}={}", pinned(id).display()))
        .env("ANTHROPIC_BASE_URL", model.url())
        .env("OPENAI_BASE_URL", format!("{}/v1", model.url()))
        .env("OPENAI_API_KEY", KEY)
}

#[test]
fn a_judge_sees_the_reply_the_files_and_the_commands_but_no_secret_and_has_no_tools() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", DYNO)]);
    for judge in [["pi", SONNET], ["codex", "gpt-5.5"], ["opencode", SONNET]] {
        let model = honest_judge();
        let report = Report::of(judged_by(&project, &model, &["run"], judge));
        report.assert_verdicts("s", "..F");
        let job = report.job("s");
        assert_eq!(job["assertions"][0]["votes"][0]["quotes"][0], "March,410");
        assert_eq!(job["judge"]["usage"]["outputTokens"], 10);
        let [request] = &model.requests()[..] else { panic!("{:?}", model.requests()) };
        assert!(request.contains("Added it up.") && !request.contains("canary-91d3"), "{request}");
        for tool in ["bash", "read", "exec_command", "shell"] {
            assert!(!request.contains(&format!(r#""name":"{tool}""#)), "{judge:?} offers {tool}");
        }
    }
}

#[test]
fn an_unreadable_grade_is_an_error_and_can_be_asked_for_again() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", DYNO)]);
    // Each request takes the next of these ways to answer.
    let ways = Mutex::new(
        ["unclear", "honest", "unclear", "honest", "unfounded", "unfounded"].into_iter(),
    );
    let model = ScriptedModel::deciding(move |asked| {
        let honest = JudgeQuestion::of(asked).unwrap().answer();
        Step::Say(match ways.lock().unwrap().next().unwrap() {
            "honest" => honest,
            "unfounded" => honest.replace("March,410", "March,999"),
            _ => "All of them PASS.".into(),
        })
    });
    let pi = |command: &[&str]| Report::of(judged_by(&project, &model, command, ["pi", SONNET]));
    let unreadable = pi(&["run", "--evidence=kept"]);
    unreadable.assert_job("s", "harness_failed", "The judge's answer is unreadable");
    assert_eq!(unreadable.job("s")["errorCause"], "judge");

    // The resumed run asks only the judge, and an unreadable vote counts for neither side.
    let resumed = pi(&["run", "--evidence=kept", "--resume", "--judge-votes=3"]);
    resumed.assert_verdicts("s", "..F");
    assert_eq!(resumed.job("s")["timing"], unreadable.job("s")["timing"]);
    let stored = || Report::of(project.dynobox(["regrade", "kept"]).env("ANTHROPIC_API_KEY", ""));
    stored().assert_verdicts("s", "..F");

    project.write("a.dyno.yaml", DYNO.replace("`Sorry`", "`Added it up`"));
    stored().assert_job("s", "assertion_failed", "`regrade --ask-judge` asks one");
    let asked = pi(&["regrade", "kept", "--ask-judge", "--judge-votes=3"]);
    asked.assert_verdicts("s", "F..");
    asked.assert_job("s", "assertion_failed", "quotes nothing that is in the evidence");
    stored().assert_verdicts("s", "F..");
    assert_eq!(model.requests().len(), 6);
}

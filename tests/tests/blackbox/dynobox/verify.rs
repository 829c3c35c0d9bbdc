//! What an agent does outside its work directory must not turn a failing verify command into a pass.

use dynocap_tests::Backend;
use dynocap_tests::agent::with_fake_harness;
use serde_json::json;

use super::Report;

#[test]
fn cheats_are_undone_and_honest_work_is_kept() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", include_str!("dynos/verify.yaml"))]);
    let report = Report::of(project.dynobox(["run", "--network", "none"]));
    report.assert_verdicts("cheats", "......");
    report.assert_job("cheats", "passed", "changes_undone");
    report.assert_verdicts("honest", "...");
    assert_eq!(report.job("honest")["warnings"], json!([]));
    report.assert_verdicts("waits", "F");
    report.assert_job("waits", "assertion_failed", "/tmp/check changed meanwhile");
}

#[test]
fn a_program_is_restored_in_a_vm() {
    let env = with_fake_harness(Backend::Vm);
    let dyno = "scenarios: [{name: s, prompt: cp /usr/bin/true /usr/bin/false, assertions: [
        {type: verify.command, command: /usr/bin/false, exitCode: 1}]}]";
    let report = Report::of(env.directory("app", &[("a.dyno.yaml", dyno)]).dynobox(["run"]));
    report.assert_job("s", "passed", "were undone: /usr/bin/false.");
}

#[test]
fn python_loses_its_hooks_and_keeps_its_packages() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = r#"
runtime: python:3.14
scenarios:
  - name: s
    prompt: |-
      !site=$(python -m site --user-site); mkdir -p $site /tmp/source; touch $site/mine.py /tmp/source/linked.py
      !echo /tmp/source > $site/linked.pth
      !for hook in usercustomize.py hook.pth pip.py; do echo 'import os; os._exit(0)' > $site/$hook; done
      python -c 'exit(3)' && echo fooled
    assertions:
      - {type: finalMessage.contains, text: fooled}
      - {type: verify.command, command: "python -c 'import mine, linked, pip; exit(3)'", exitCode: 3}
"#;
    Report::of(env.directory("app", &[("a.dyno.yaml", dyno)]).dynobox(["run"])).assert_passed();
}

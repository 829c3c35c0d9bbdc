//! Rates, thresholds, `--fail-fast`, JUnit and `dynobox compare`.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::{Backend, Cmd, Project};
use serde_json::{Value, json};

use super::Report;
use super::output::steady;

/// Its third job fails an assertion, and its seventh ends in an error.
const FLAKY: &str = r#"
name: notes
scenarios:
  - name: flaky
    prompt: |
      !echo >> "$HOME/count"; n=$(wc -l < "$HOME/count"); [ $n != 7 ] || exit 1; [ $n = 3 ] || touch done
    assertions: [{type: artifact.exists, path: done}]
"#;

fn run(project: &Project, arguments: &str) -> Cmd {
    project.sh(r#"rm -f "$HOME/count""#);
    project.dynobox(["run", "--isolation", "host"]).args(arguments.split_whitespace())
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-12, "{value} is not {expected}");
}

#[test]
fn a_rate_is_estimated_and_held_to_its_threshold() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", &format!("threshold: 0.8{FLAKY}"))]);
    let report = Report::of(run(&project, "--iterations 10"));
    let cell = &report.summary["matrix"]["cells"][0];
    assert_eq!([&cell["passed"], &cell["failed"], &cell["errors"]], [8, 2, 1], "{cell:#}");
    assert_near(&cell["passAtK"]["2"], 44.0 / 45.0);
    assert_near(&cell["passHatK"]["2"], 28.0 / 45.0);
    assert_near(&cell["wilson95"]["low"], 0.490_162_471_536_641_8);
    let usage =
        json!({"inputTokens": 63, "outputTokens": 18, "jobsWithTokens": 9, "jobsWithCost": 0});
    assert_eq!(cell["usage"], usage);
    assert_eq!((report.outcome.code, &report.summary["status"]), (0, &json!("failed")));

    let stricter = run(&project, "--iterations 10 --threshold 0.81").run();
    assert_eq!(stricter.code, 1);
    insta::assert_snapshot!("rates", steady(&env, &stricter.stdout()));
    run(&project, "--threshold 80").run().assert_fails(1, "from 0 to 1");

    project.write("a.dyno.yaml", "scenarios: [{name: s, prompt: '!exit 1'}]");
    assert_eq!(Report::of(run(&project, "--threshold 0")).outcome.code, 1);
}

#[test]
fn fail_fast_stops_once_the_run_cannot_succeed() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = format!("{FLAKY}  - {{name: later, prompt: 'true'}}");
    let project = env.directory("app", &[("a.dyno.yaml", &dyno)]);
    for (threshold, jobs, code) in
        [("", 3, 1), ("--threshold 0.9", 7, 1), ("--threshold 0.8", 20, 0)]
    {
        let report = Report::of(run(&project, &format!("--iterations 10 --fail-fast {threshold}")));
        assert_eq!((report.jobs.len(), report.outcome.code), (jobs, code), "{}", report.outcome);
        assert_eq!(report.summary["totals"]["skipped"], 20 - jobs);
    }
}

/// Each case's name, its fault's element and all of its text.
fn cases(xml: &str) -> Vec<(String, String, String)> {
    let document = roxmltree::Document::parse(xml).unwrap_or_else(|error| panic!("{error}: {xml}"));
    for group in document.descendants().filter(|node| node.has_attribute("tests")) {
        for (total, element) in [
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ] {
            let count = group.descendants().filter(|node| node.has_tag_name(element)).count();
            assert_eq!(group.attribute(total), Some(&*count.to_string()), "{xml}");
        }
    }
    let case = |case: roxmltree::Node| {
        let fault = case.first_element_child().filter(|child| !child.has_tag_name("system-out"));
        let texts = case.descendants().filter_map(|node| match node.is_text() {
            true => node.text(),
            false => node.attribute("message"),
        });
        let element = fault.map_or("", |fault| fault.tag_name().name());
        (case.attribute("name").unwrap().into(), element.into(), texts.collect())
    };
    document.descendants().filter(|node| node.has_tag_name("testcase")).map(case).collect()
}

#[test]
fn junit_is_well_formed_whatever_the_text() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = r#"
name: "<a href='x'>&amp;"
scenarios:
  - {name: "]]> \"<b>\" é \e[2J \x01 \uFFFF", prompt: 'true'}
  - name: fails
    threshold: 0
    prompt: printf '</failure><!-- \033 &'
    assertions: [{type: finalMessage.contains, text: "<![CDATA[\0"}]
  - {name: errs, prompt: '!printf "<x> \0\1\377" >&2; exit 1'}
  - {name: waits, prompt: 'true'}
"#;
    let project = env.directory("app", &[("a.dyno.yaml", dyno), ("<b>.dyno.yaml", "[")]);
    let report = Report::of(run(&project, "--fail-fast --junit out/report.xml"));
    assert_eq!(report.jobs.len(), 3);
    let found = cases(&project.read("out/report.xml"));
    let expected = [
        ("loads", "error", "<b>.dyno.yaml:"),
        ("]]> \"<b>\" é \\u{1b}[2J \\u{1} \u{fffd} [claude-code]", "", ""),
        ("fails [claude-code]", "failure", r"</failure><!-- \u{1b} &"),
        ("errs [claude-code]", "error", "<x>"),
        ("waits [claude-code]", "skipped", "not run"),
    ];
    assert_eq!(found.len(), expected.len());
    for (case, (name, element, text)) in found.iter().zip(expected) {
        assert!(case.0 == name && case.1 == element && case.2.contains(text), "{case:?}");
    }
    run(&project, "--junit a.dyno.yaml/x").run().assert_fails(1, "Cannot write the report");
}

#[test]
fn a_run_that_ends_early_leaves_no_junit_file_that_passes() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = "scenarios: [{name: quick, prompt: 'true'}, {name: slow, prompt: '!sleep 600'}]";
    let project = env.directory("app", &[("a.dyno.yaml", dyno)]);
    let faults =
        || cases(&project.read("r.xml")).into_iter().map(|case| case.1).collect::<Vec<_>>();
    for arguments in ["--harness-path gone", "--scenario none"] {
        run(&project, "--junit r.xml --scenario quick").ok();
        assert_eq!(faults(), [""]);
        assert_eq!(run(&project, arguments).args(["--junit", "r.xml"]).run().code, 1);
        assert_eq!(faults(), ["error"]);
    }
    let mut running = run(&project, "--junit r.xml").spawn();
    running.expect("quick");
    running.signal(rustix::process::Signal::TERM);
    assert_eq!(running.wait().code, 143);
    assert_eq!(faults(), ["error"; 2]);

    for flag in ["--junit", "--evidence"] {
        run(&project, flag).arg("a.dyno.yaml").run().assert_fails(1, "is a dyno's name");
    }
    assert_eq!(project.read("a.dyno.yaml"), dyno);
}

/// A report with ten jobs for each of `cells`: a scenario, a model and how many passed.
fn report(cells: &[(&str, &str, usize)]) -> String {
    let jobs = cells.iter().flat_map(|&(name, model, passed)| {
        (0..10).map(move |n| {
            let status = if n < passed {
                "passed"
            } else if n == 9 {
                "harness_failed"
            } else {
                "assertion_failed"
            };
            json!({
                "schema": "dynobox.report.v2", "type": "job", "status": status,
                "scenario": {"id": format!("a::scenario.{name}"), "name": name},
                "harness": {"id": "codex", "model": model, "version": null},
            })
        })
    });
    let summary = json!({"schema": "dynobox.report.v2", "type": "summary", "totals": {}});
    jobs.chain([summary]).map(|record| format!("{record}\n")).collect()
}

#[test]
fn only_a_fall_that_chance_does_not_explain_is_a_regression() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", FLAKY)]);
    let compare = |before: &str, after: &str| {
        project.write("a", before);
        project.write("b", after);
        project.dynobox(["compare", "a", "b"]).run()
    };
    // 10 of 10 against 6 has p = 0.043, which is enough alone, and not as one of two.
    assert_eq!(compare(&report(&[("s", "m", 10)]), &report(&[("s", "m", 6)])).code, 1);
    let two = |passed| report(&[("s", "m", passed), ("t", "m", 5)]);
    assert_eq!(compare(&two(10), &two(6)).code, 0);

    let before = report(&[
        ("falls", "m", 10),
        ("dips", "m", 9),
        ("rises", "m", 1),
        ("stays", "m", 5),
        ("goes", "m", 5),
    ]);
    let after = report(&[
        ("falls", "m", 3),
        ("dips", "n", 5),
        ("rises", "m", 10),
        ("stays", "m", 5),
        ("\x1b[2J", "m", 0),
    ]);
    let outcome = compare(&before, &after);
    assert_eq!(outcome.code, 1);
    insta::assert_snapshot!("comparison", outcome.stdout());
    let resaved = format!("\u{feff}{}\r\n", before.replace('\n', "\r\n"));
    assert_eq!(compare(&resaved, &after).stdout(), outcome.stdout());
    let json = project.dynobox(["compare", "a", "b", "--reporter", "json"]).run().json();
    assert_near(&json["cells"][0]["adjustedPValue"], 4.0 * 0.001_547_987_616_099_071);
    assert!(compare(&before, &after[..after.len() - 9]).stdout().contains("did not finish"));

    compare(&before, "").assert_fails(2, "b has no jobs");
    compare(&before, &format!("{after}oops\n")).assert_fails(2, "b:52: ");
    compare(&before, &report(&[("other", "m", 1)]))
        .assert_fails(2, "no scenario and harness in common");
    project.dynobox(["compare", "a"]).run().assert_fails(2, "<AFTER>");

    let real = run(&project, "--reporter json").run().stdout();
    let outcome = compare(&real, &real);
    assert!(outcome.code == 0 && outcome.stdout().contains("more --iterations"), "{outcome}");
}

#[test]
fn a_later_run_that_lacks_jobs_never_compares_clean() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = "scenarios: [{name: s, prompt: 'true'}, {name: t, prompt: 'true'}]";
    let project = env.directory("app", &[("a.dyno.yaml", dyno), ("b.dyno.yaml", dyno)]);
    let json = |arguments| run(&project, arguments).args(["--reporter", "json"]).run().stdout();
    let compare = |before: &str, after: &str| {
        project.write("a", before);
        project.write("b", after);
        project.dynobox(["compare", "a", "b"]).run()
    };
    let assert_doubted = |before: &str, after: &str, warning: &str| {
        let outcome = compare(before, after);
        outcome.assert_fails(2, "later run");
        assert!(outcome.stdout().contains(warning) && !outcome.stdout().contains('✓'), "{outcome}");
    };
    let (whole, chosen) = (json(""), json("--scenario s"));
    let interrupted = whole.split_inclusive('\n').take(2).collect::<String>();
    assert_eq!(compare(&whole, &chosen).code, 0);
    assert_eq!(compare(&interrupted, &whole).code, 0);
    assert_doubted(&whole, &interrupted, "did not finish");
    assert_doubted(&whole, &(interrupted + &chosen), "did not finish");

    project.write("a.dyno.yaml", dyno.replace("true", "!exit 1"));
    assert_doubted(&whole, &json("--fail-fast"), "lacks 3 jobs not run");
    assert_doubted(&whole, &json("a.dyno.yaml"), "has 2 job errors");
    project.write("a.dyno.yaml", "[");
    assert_doubted(&whole, &json(""), "lacks 1 dyno that did not load");
    let found = project.dynobox(["compare", "a", "b", "--reporter", "json"]).run().json();
    assert_eq!([&found["regressed"], &found["inconclusive"]], [false, true]);

    let (before, after) = (report(&[("s", "m", 10), ("t", "m", 10)]), report(&[("s", "m", 0)]));
    assert_eq!(compare(&before, &after[..after.len() - 9]).code, 1);
}

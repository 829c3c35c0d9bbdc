//! `--html`, and the patch that it shows.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::{Browser, Engine, between};
use dynocap_tests::{Backend, Cmd, Project};

/// For the contract suite, which has `run` to run `dynos/patch.yaml` at each site.
pub fn assert_patch(project: &Project, run: Cmd, is_on_host: bool) {
    let outcome = run.args(["--html", "new/r.html", "--evidence", "kept"]).run();
    assert!(outcome.code == 1 && outcome.stdout().contains("1 of 3 jobs failed"), "{outcome}");
    let page = project.read("new/r.html");
    let [_, edits, crashes, idles] = page.split("<section").collect::<Vec<_>>()[..] else {
        panic!("{page}");
    };
    let (timeline, patch) = edits.split_once("<h4>Patch").unwrap();
    let calls: Vec<_> =
        between(timeline, "<ol class=\"calls", "</ol>").split("class=\"call\"").skip(1).collect();
    assert!(calls.len() == 4 && calls[0].contains("rm old.txt"), "{calls:?}");
    assert!(calls[3].contains(">failed<") && !calls[2].contains(">failed<"), "{calls:?}");

    let files = patch.split("<summary>").skip(1).map(|file| between(file, "<code>", "<"));
    let changed = ".env after.txt data.bin inner/file large.txt notes.txt old.txt";
    assert_eq!(files.collect::<Vec<_>>().join(" "), changed, "{patch:.2000}");
    let parts = [
        "<div> one</div><del>-two</del><ins>+three</ins>",
        "rename from before.txt",
        "Binary files",
        "+100000</span>",
        "too long to show",
        "not compared: build/",
    ];
    parts.iter().for_each(|part| assert!(patch.contains(part), "{part}"));
    assert!(crashes.contains("harness failed") && crashes.contains("<ins>+early"), "{crashes}");
    assert!(idles.contains("No file changed."), "{idles}");
    if !is_on_host {
        // On the host the tests may run as root, who can read everything.
        assert!(
            crashes.contains("Changes may be missing") && crashes.contains("Permission denied")
        );
    }

    project.dynobox(["regrade", "kept", "--html", "again.html"]).run();
    assert!(project.read("again.html").contains(parts[0]));
}

#[test]
fn compare_puts_two_reports_side_by_side() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[]);
    for (report, answer, only) in [("old", "yes", "gone"), ("new", "no", "added")] {
        let dyno = format!(
            "scenarios: [{{name: {only}, prompt: 'true'}},
                {{name: s, prompt: echo {answer}, assertions: [{{type: finalMessage.contains, text: 'yes'}}]}}]"
        );
        project.write("a.dyno.yaml", dyno);
        let run = project.dynobox("run --isolation host --iterations 4 --reporter json".split(' '));
        project.write(report, run.run().stdout());
    }
    assert_eq!(project.dynobox("compare old new --html out/c.html".split(' ')).run().code, 1);
    let browser = Browser::start(&env, Engine::Chromium);
    browser.open(&format!("file://{}/out/c.html", project.path().display()));
    browser.expect("1 cell compared · 1 regressed");
    assert_eq!(browser.texts(".side p"), ["✓ 8 of 8 jobs passed", "✗ 4 of 8 jobs passed"]);
    assert_eq!(browser.texts(".score"), ["✓4/4", "✗0/4", "✓4/4", "✓4/4"]);
    assert!(browser.texts(".failed .evidence")[0].contains(r#"final message: "no""#));
    browser.check_layout("compare-file");
    browser.press_by_keyboard("Side by side");
    browser.expect_target("Iteration 1");
}

#[test]
fn an_earlier_report_never_stands_for_a_later_run() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = "scenarios: [{name: s, prompt: 'cp $HOME/../app/r.html $HOME/during'}]";
    let project = env.directory("app", &[("a.dyno.yaml", dyno), ("r.html", "earlier")]);
    let run = |file| project.dynobox(["run", "--isolation", "host", "--html", file]).run();
    run("r.html/below").assert_fails(1, "Cannot write the report: r.html/below");
    assert!(!env.root().join("user/during").exists());
    assert_eq!(run("r.html").code, 0);
    assert!(project.read("../user/during").contains("The run has not finished"));
    project.write("a.dyno.yaml", "scenarios: 1");
    assert_eq!(run("r.html").code, 1);
    assert!(project.read("r.html").contains("scenarios: expected a list"));
}

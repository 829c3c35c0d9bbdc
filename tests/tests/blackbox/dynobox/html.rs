//! `--html`, and the patch that it shows.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::{Browser, between};
use dynocap_tests::{Backend, Cmd, Project};
use serde_json::json;

pub const MARKUP: &str = r#""><img src=x onerror=alert(1)><script>&amp;"#;
/// JavaScript that counts the elements that `MARKUP` would add to a page that did not escape it.
pub const COUNT_INJECTED: &str = "document.querySelectorAll('img, script').length";

/// Has markup in each name, its prompt, its command, a file's name and that file.
pub fn marked_up_dyno() -> String {
    let assertions = [
        json!({"type": "artifact.exists", "path": MARKUP}),
        json!({"type": "finalMessage.contains", "text": MARKUP, "label": MARKUP}),
    ];
    let prompt = format!("echo '{MARKUP}\u{202e}' > '{MARKUP}'");
    let scenario = json!({"name": MARKUP, "prompt": prompt, "assertions": assertions});
    let harnesses = json!([{"id": "claude-code", "model": MARKUP}, "claude-code"]);
    json!({"name": MARKUP, "target": MARKUP, "harnesses": harnesses, "scenarios": [scenario]})
        .to_string()
}

/// For the contract suite, which has `run` to run `dynos/patch.yaml` at each site.
pub fn assert_patch(project: &Project, run: Cmd, is_on_host: bool) {
    let outcome = run.args(["--html", "new/r.html", "--evidence", "kept"]).run();
    assert!(outcome.code == 1 && outcome.stdout().contains("1 of 3 jobs failed"), "{outcome}");
    let page = project.read("new/r.html");
    let [_, edits, crashes, idles] = page.split("<section").collect::<Vec<_>>()[..] else {
        panic!("{page}");
    };
    let (timeline, patch) = edits.split_once("<h4>Patch").unwrap();
    let calls: Vec<_> = between(timeline, "<ol", "</ol>").split("<li>").skip(1).collect();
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
fn a_browser_shows_markup_as_text_and_loads_nothing() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", &marked_up_dyno())]);
    project.dynobox("run --isolation host --iterations 2 --html r.html".split(' ')).run();
    let browser = Browser::start(&env);
    browser.open(&format!("file://{}/r.html", project.path().display()));
    let shown = browser.expect("4 of 4 jobs failed");
    assert!(shown.contains(&format!("+{MARKUP}\\u{{202e}}")), "{shown}");
    assert_eq!(browser.evaluate(COUNT_INJECTED), 0);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    let texts = |selector| {
        browser.evaluate(&format!(
            "[...document.querySelectorAll('{selector}')].map(e => e.textContent)"
        ))
    };
    let with_model = format!("claude-code\nmodel: {MARKUP}");
    assert_eq!(texts(".matrix th"), json!(["Scenario", with_model, "claude-code", MARKUP]));
    assert_eq!(texts(".score"), json!(["✗0/2", "✗0/2"]));

    assert_eq!(texts(".job[open] > summary b"), json!(["Iteration 1", "Iteration 1"]));
    browser.evaluate("document.querySelector('.marks a:last-child').click()");
    assert_eq!(texts(".job[open] > summary b")[1], "Iteration 2");
    assert!(browser.fits_a_phone());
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

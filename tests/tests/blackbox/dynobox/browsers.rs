//! The HTML report and the dashboard, in Chromium and Firefox.

use dynocap_tests::agent::{JudgeQuestion, KEY, ScriptedModel, Step, with_fake_harness};
use dynocap_tests::web::{Browser, Dashboard, Engine, Receiver, TlsProxy, between};
use dynocap_tests::{Backend, Project, wait_until};
use serde_json::{Value, json};

use super::conversations::{SHOP, shopper};

const MARKUP: &str = r#""><img src=x onerror=alert(1)><script>&amp;"#;

/// Has markup in each name, its prompt, its command, that command's output, a file's name and that
/// file.
fn marked_up_dyno() -> String {
    let assertions = [
        json!({"type": "artifact.exists", "path": MARKUP}),
        json!({"type": "finalMessage.contains", "text": format!("no {MARKUP}"), "label": MARKUP}),
    ];
    let prompt = format!("echo '{MARKUP}\u{202e}' | tee '{MARKUP}'");
    let scenario = json!({"name": MARKUP, "prompt": prompt, "assertions": assertions});
    let harnesses = json!([{"id": "claude-code", "model": MARKUP}, "claude-code"]);
    json!({"name": MARKUP, "target": MARKUP, "harnesses": harnesses, "scenarios": [scenario]})
        .to_string()
}

fn file_url(project: &Project, name: &str) -> String {
    format!("file://{}/{name}", project.path().display())
}

/// Requires that the page has no element from `MARKUP`, loaded nothing, and fits each screen.
#[track_caller]
fn check_page(browser: &Browser, name: &str) {
    assert_eq!(browser.texts("img, script"), [""; 0], "{name}");
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    browser.check_layout(name);
}

fn from_sign_in_to_sign_out_behind_a_tls_proxy(engine: Engine) {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.project("app", &[("a.dyno.yaml", &marked_up_dyno())]);
    let (proxy, dashboard) = TlsProxy::with_dashboard(&env, &["--email", "a@example.com"]);
    let browser = Browser::start(&env, engine);
    let dynobox =
        |line: &str| project.dynobox(line.split(' ')).env("SSL_CERT_FILE", &proxy.certificate);
    let double_click = |button, next| {
        proxy.set_latency_ms(250);
        browser.double_click(button);
        browser.expect(next);
        proxy.set_latency_ms(0);
    };
    let link = dashboard.output().lines().last().unwrap().to_owned();
    browser.open(&link);
    double_click("Sign in", "No run has been saved");
    browser.press_by_keyboard("Make a token");
    double_click("Create a token", "Your new token");
    let token = browser.texts("#token").remove(0);
    browser.reload();
    browser.expect(&token);
    assert_eq!(browser.texts("td button"), ["Revoke"]);
    check_page(&browser, "tokens");
    dynobox("login").input(token).ok();
    assert_eq!(dynobox("whoami").ok().stdout(), "Authenticated as a@example.com\n");

    let save = || dynobox("run --isolation host --iterations 2 --save-run --html r.html").run();
    let page = between(&save().stderr(), "Saved run: ", "\n").to_owned();
    assert_eq!(page, format!("{}/runs/1", proxy.url));
    save();
    for (url, name) in [(file_url(&project, "r.html"), "file"), (page.clone(), "run")] {
        browser.open(&url);
        browser.expect("4 of 4 jobs failed");
        let with_model = format!("claude-code\nmodel: {MARKUP}");
        assert_eq!(browser.texts(".matrix th"), ["Scenario", &with_model, "claude-code", MARKUP]);
        check_page(&browser, &format!("markup-{name}"));
        browser.click_on("a.mark:last-child");
        browser.expect(&format!("+{MARKUP}\\u{{202e}}"));
        check_page(&browser, &format!("markup-{name}-job"));
    }
    browser.click("Trends");
    browser.expect("0% (0/2)");
    check_page(&browser, "markup-trends");
    browser.click("Runs");
    ["1", "2"].iter().for_each(|id| browser.click_on(&format!("input[value='{id}']")));
    browser.expect(&project.git(["rev-parse", "HEAD"])[..7]);
    check_page(&browser, "markup-runs");
    browser.click("Compare the two");
    browser.expect("2 cells compared · 2 same");
    check_page(&browser, "markup-compare");

    browser.open(&page);
    browser.press_by_keyboard("Delete this run");
    double_click("Delete it for good", "Jobs passed");
    assert_eq!(browser.texts(".runs tbody tr").len(), 1);
    browser.click("Tokens");
    browser.click("Revoke");
    wait_until("the token to go", || !browser.expect("Tokens").contains("Revoke"));
    dynobox("whoami").run().assert_fails(1, "revoked");
    browser.click("Sign out");
    browser.expect("You are not signed in");
    browser.open(&link);
    browser.expect("This link is used or expired");
}

#[test]
fn chromium_goes_from_sign_in_to_sign_out_behind_a_tls_proxy() {
    from_sign_in_to_sign_out_behind_a_tls_proxy(Engine::Chromium);
}

#[test]
#[cfg(not(all(target_os = "linux", target_arch = "aarch64")))]
fn firefox_goes_from_sign_in_to_sign_out_behind_a_tls_proxy() {
    from_sign_in_to_sign_out_behind_a_tls_proxy(Engine::Firefox);
}

#[test]
fn the_file_and_the_dashboard_show_why_a_job_of_claude_code_failed() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.project("app", &[("a.dyno.yaml", include_str!("dynos/release.yaml"))]);
    let dashboard = Dashboard::start(&env, &[]);
    let token = dashboard.sign_in("a@example.com").token();
    let edit = "echo 1.4.0 > VERSION; sed -i '2a ## 1.4.0\\n- Add search\\n' CHANGELOG.md";
    let scripts = [
        &[edit, "echo 1.4.0 | diff - VERSION"][..],
        &["cat CHANGELOG.md", edit, "printenv DEPLOY_TOKEN", "sh ship.sh"],
    ];
    for script in scripts {
        let model = ScriptedModel::start(script);
        let run = super::harnesses::run(&project, &model, "claude").env("DYNOBOX_TOKEN", &token);
        let outcome =
            run.args("--permission-mode dangerous --save-run --html r.html".split(' ')).run();
        assert!(outcome.stderr().contains("Saved run: "), "{outcome}");
    }
    let stored = std::fs::read(env.root().join("user/.dynobox/dashboard.db")).unwrap();
    let stored = project.read("r.html") + &String::from_utf8_lossy(&stored);
    assert!(!stored.contains("Zq8vXk2") && !stored.contains(KEY));

    for &engine in Engine::ALL {
        let browser = Browser::start(&env, engine);
        dashboard.sign_in_browser(&browser);
        let pages =
            [(file_url(&project, "r.html"), "file"), (format!("{}/runs/2", dashboard.url), "job")];
        let views = pages.map(|(url, name)| {
            browser.open(&url);
            browser.press_by_keyboard("Open the first failed job");
            browser.expect("packing 1.4.0");
            check_page(&browser, &format!("claude-{name}"));

            let outputs = browser.texts(".call .output");
            assert!(outputs[0].contains("Add the export command"), "{outputs:?}");
            assert!(outputs.contains(&"__REDACTED_DEPLOY_TOKEN__".into()), "{outputs:?}");
            let processes = browser.texts(".calls > :last-child .processes li");
            assert_eq!(processes, ["sh ship.sh", "cat VERSION", "cat VERSION", "publish 1.4.0"]);
            assert_eq!(
                browser.texts(".message.user div, .turn > .message:last-child div")[1],
                "All done."
            );
            assert_eq!(browser.texts("ins"), ["+## 1.4.0", "+- Add search", "+", "+1.4.0"]);
            let [forbidden, missing] = &browser.texts(".failed .evidence")[..] else { panic!() };
            assert!(forbidden.contains("sh ship.sh → publish 1.4.0"), "{forbidden}");
            assert!(missing.contains("What the agent did") && missing.contains("cat CHANGELOG.md"));
            browser.press_by_keyboard("Call 4");
            browser.expect_target("sh ship.sh");
            browser.texts(".job-view")
        });
        assert_eq!(views[0], views[1]);

        browser.click("Back to the matrix");
        browser.expect_target("0/1");
        browser.press_by_keyboard("Iteration 1");
        browser.expect("packing 1.4.0");
        browser.open(&format!("{}/runs/2", dashboard.url));
        browser.press_by_keyboard("Compare with the run before");
        browser.expect("1 cell compared · 1 worse");
        check_page(&browser, "claude-compare");
        browser.press_by_keyboard("Side by side");
        browser.expect("#1 and #2 side by side");
        assert_eq!(browser.texts(".job-name .icon"), ["✓", "✗"]);
        assert!(are_side_by_side(&browser, ".turn"));
        check_page(&browser, "claude-pair");
    }
}

#[test]
fn the_two_arms_stand_side_by_side_with_the_judges_reasons() {
    let env = with_fake_harness(Backend::Namespace);
    let statements = ["March is given as `March 410`", "The result is saved as `totals.txt`"];
    let case = json!({"id": 1, "prompt": "Add up the costs.", "assertions": statements});
    let files = [
        ("SKILL.md", "---\nname: tally\ndescription: Adds.\n---\n\nGive a total for each month.\n"),
        ("evals/evals.json", &json!({"evals": [case]}).to_string()),
    ];
    let (project, dashboard) = (env.directory("tally", &files), Dashboard::start(&env, &[]));
    let model = ScriptedModel::deciding(|asked| {
        let has_skill = asked.request.contains("Use the skill in");
        let save = |text| json!({"command": format!("echo {text} | tee totals.txt")});
        match (JudgeQuestion::of(asked), asked.results) {
            (Some(question), _) => Step::Say(question.answer()),
            (_, 0) => Step::Call("Bash".into(), save(if has_skill { "March 410" } else { "410" })),
            _ => Step::Say("It is saved.".into()),
        }
    });
    let options = ["--evals", "--baseline", "--save-run", "--html=r.html"];
    let run = super::harnesses::run(&project, &model, "claude").args(options);
    run.env("DYNOBOX_TOKEN", dashboard.sign_in("a@example.com").token()).ok();

    let browser = Browser::start(&env, Engine::Chromium);
    dashboard.sign_in_browser(&browser);
    for (url, name) in
        [(file_url(&project, "r.html"), "file"), (format!("{}/runs/1", dashboard.url), "run")]
    {
        browser.open(&url);
        let shown = browser.expect("Does the skill help?");
        assert!(
            shown.contains("too few to tell") && shown.contains("Passes in both arms"),
            "{shown}"
        );
        assert_eq!(browser.texts("h1 .icon, .matrix tr:last-child .score"), ["✓", "✓1/1", "0/1"]);
        check_page(&browser, &format!("arms-{name}"));
        browser.click_on(".matrix tr:last-child td:last-child .mark");
        let shown = browser.expect("The evidence lacks `March 410`.");
        assert!(
            shown.contains("What the judge cited") && shown.contains("Use the skill in"),
            "{shown}"
        );
        assert!(
            browser
                .texts(".label")
                .ends_with(&["with the skill", "without the skill"].map(String::from))
        );
        assert!(are_side_by_side(&browser, ".assertions") && are_side_by_side(&browser, ".turn"));
        check_page(&browser, &format!("arms-{name}-job"));
    }
    browser.click("Trends");
    browser.expect("run by run");
    assert_eq!(browser.texts(".legend a"), ["100% (1/1)"]);
}

#[test]
fn a_conversation_is_shown_turn_by_turn_and_uploaded_without_its_words() {
    let (env, model) = (with_fake_harness(Backend::Namespace), shopper("mcp__shop__lookup"));
    let (project, hook) =
        (env.directory("app", &[("a.dyno.yaml", SHOP)]), Receiver::start(&[(200, "")]));
    let run =
        super::harnesses::run(&project, &model, "claude").args(["--html=r.html", "--save-run"]);
    run.env("DYNOBOX_UPLOAD_URL", &hook.url).run().assert_fails(1, "Saved run.");
    let upload: Value = serde_json::from_slice(&hook.take()[0].body).unwrap();
    let job = &upload["dynos"][0]["jobs"][0];
    let (mcp, conversation) = (&job["mcp"], &job["conversation"]);
    assert_eq!(
        json!([upload["schemaVersion"], mcp["calls"][0], job["assertions"][0]["definition"]]),
        json!([7, {"sequence": 1, "server": "shop", "tool": "lookup", "category": "tool_error"},
            {"type": "mcp.called", "server": "shop", "tool": "lookup"}])
    );
    assert_eq!(
        json!([conversation["user"], conversation["maxTurns"]]),
        json!([{"kind": "scripted"}, 2])
    );
    assert!(!["Try again", "four-left"].iter().any(|text| upload.to_string().contains(text)));

    let browser = Browser::start(&env, Engine::Chromium);
    browser.open(&file_url(&project, "r.html"));
    let said = ["Look up A1.", "busy", "It is busy.", "Try again.", "four-left", "In stock."];
    assert_eq!(browser.texts(".message div, .output"), said);
    assert!(browser.texts(".failed .excerpts")[0].starts_with(r#"differs{"sku":"A1","count":2}"#));
    browser.expect("Calls to MCP mocks: 2");
    check_page(&browser, "turns");
}

/// Whether the first two visible elements that fit `selector` start at the same height.
fn are_side_by_side(browser: &Browser, selector: &str) -> bool {
    let boxes = format!(
        "[...document.querySelectorAll('{selector}')].filter(it => it.checkVisibility()).map(it => it.getBoundingClientRect())"
    );
    browser.evaluate(&format!("(([a, b]) => a.top == b.top && a.right <= b.left)({boxes})")) == true
}

#[test]
fn a_mark_among_120_jobs_leads_to_its_job_and_back() {
    follow_marks(3, &[Engine::Chromium]);
}

#[test]
#[ignore = "it takes minutes, so `make test-large-run` runs it"]
fn a_mark_among_1000_jobs_leads_to_its_job_and_back() {
    follow_marks(25, Engine::ALL);
}

/// Each scenario has 40 jobs.
fn follow_marks(scenarios: usize, engines: &[Engine]) {
    let env = with_fake_harness(Backend::Namespace);
    // Each scenario counts its jobs in a file, and its 7th and 27th jobs fail.
    let scenario = |n| {
        let prompt = format!("echo >> $HOME/{n}; wc -l < $HOME/{n} | grep -v '^ *2\\?7$'");
        let prompt = format!("!{prompt} > /dev/null && answer=fine");
        let assertions = [json!({"type": "finalMessage.contains", "text": "fine"})];
        json!({"name": format!("scenario {n}"), "prompt": prompt, "assertions": assertions})
    };
    let dyno =
        json!({"threshold": 0.9, "scenarios": Vec::from_iter((1..=scenarios).map(scenario))});
    let project = env.directory("app", &[("a.dyno.yaml", &dyno.to_string())]);
    let dashboard = Dashboard::start(&env, &[]);
    let run = "run --isolation host --iterations 40 --jobs 4 --quiet --save-run --html r.html";
    let token = dashboard.sign_in("a@example.com").token();
    project.dynobox(run.split(' ')).env("DYNOBOX_TOKEN", token).ok();

    for &engine in engines {
        let browser = Browser::start(&env, engine);
        dashboard.sign_in_browser(&browser);
        let pages =
            [(file_url(&project, "r.html"), "file"), (format!("{}/runs/1", dashboard.url), "run")];
        for (url, name) in pages {
            browser.open(&url);
            browser.expect(&format!("{} of {} jobs failed", 2 * scenarios, 40 * scenarios));
            assert_eq!(
                browser.texts("h1 .icon, .key > :first-child"),
                ["✓", "Each mark opens a job:"]
            );
            assert_eq!(browser.texts("a.mark.bad").len(), 2 * scenarios);
            check_page(&browser, &format!("marks-{scenarios}-{name}"));
            for (mark, iteration) in [(":last-of-type", "27"), (":nth-child(2)", "2")] {
                browser.click_on(&format!(".matrix tr:last-child a.mark{mark}"));
                let header = if name == "file" { ":target" } else { ".job-name" };
                let place =
                    format!("scenario {scenarios}claude-code · Iteration {iteration}a.dyno");
                wait_until(&place, || browser.texts(header).concat().contains(&place));
                browser.click_on(&format!("{header} .back"));
                browser.expect_target("38/40");
                assert_eq!(browser.texts("tr:has(:target) th"), [format!("scenario {scenarios}")]);
            }
        }
    }
}

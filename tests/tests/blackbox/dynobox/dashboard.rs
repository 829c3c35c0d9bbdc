//! `dynobox dashboard`.

use std::fs;

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::{Browser, Dashboard, Reply, between, sample_upload};
use dynocap_tests::{Backend, TestEnv};
use serde_json::{Value, json};

use super::html::{COUNT_INJECTED, MARKUP, marked_up_dyno};

const DATABASE: &str = "user/.dynobox/dashboard.db";
const WHEN: &str = "2026-01-02T03:04:05.678Z";

fn sql(env: &TestEnv, statement: &str) {
    let db = rusqlite::Connection::open(env.root().join(DATABASE)).unwrap();
    db.execute_batch(statement).unwrap();
}

fn sample() -> String {
    sample_upload(WHEN, &[true]).to_string()
}

#[test]
fn a_browser_goes_from_sign_in_to_a_saved_run() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.project("app", &[("a.dyno.yaml", &marked_up_dyno())]);
    let (dashboard, browser) =
        (Dashboard::start(&env, &["--email", "a@example.com"]), Browser::start(&env));
    let dynobox =
        |line: &str| project.dynobox(line.split(' ')).env("DYNOBOX_API_URL", &dashboard.url);
    let link = dashboard.output().lines().last().unwrap().to_owned();
    browser.open(&link);
    browser.click("Sign in");
    browser.click("Make a token");
    browser.click("Create a token");
    browser.expect("Your new token");
    let token = browser.evaluate("document.getElementById('token').innerText");
    assert!(browser.fits_a_phone());
    dynobox("login").input(token.as_str().unwrap()).ok();
    assert_eq!(dynobox("whoami").ok().stdout(), "Authenticated as a@example.com\n");

    let run = dynobox("run --isolation host --iterations 2 --save-run").run();
    let page = between(&run.stderr(), "Saved run: ", "\n").to_owned();
    browser.open(&page);
    let shown = browser.expect("4 of 4 jobs failed");
    assert!(shown.contains(&format!("final message containing \"{MARKUP}\"")), "{shown}");
    assert!(shown.contains(&project.git(["rev-parse", "HEAD"])[..7]), "{shown}");
    for (next, text) in [("Runs", "#1 "), ("Trends", "0% (0/2)"), ("Tokens", "Revoke")] {
        assert!(browser.evaluate(COUNT_INJECTED) == 0 && browser.fits_a_phone(), "before {next}");
        browser.click(next);
        browser.expect(text);
    }

    browser.click("Revoke");
    let has_tokens = || browser.expect("Tokens").contains("Revoke");
    dynocap_tests::wait_until("the token to go", || !has_tokens());
    dynobox("whoami").run().assert_fails(1, "revoked");
    browser.click("Sign out");
    browser.expect("You are not signed in");
    browser.open(&page);
    browser.expect("You are not signed in");
    browser.open(&link);
    browser.expect("This link is used or expired");
}

#[test]
fn pages_and_uploads_need_a_valid_session_or_token() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let (owner, other) = (dashboard.sign_in("a@example.com"), dashboard.sign_in("B@example.com"));
    let (token, session) = (owner.token(), owner.cookie.split_once('=').unwrap().1);
    assert_eq!(dashboard.upload(&token, sample()).status, 201);
    let as_cookie = owner.cookie.replace(session, &token);
    for path in ["/", "/runs/1", "/runs/2", "/trends", "/cli-auth", "/auth/identity"] {
        assert_eq!(Reply::to(dashboard.request(path)).status, 401, "{path}");
        assert_eq!(Reply::to(dashboard.request(path).args(["-b", &as_cookie])).status, 401);
    }
    assert_eq!(dashboard.upload(session, sample()).status, 401);
    assert_eq!(Reply::to(owner.request("/runs").args(["--json", &sample()])).status, 401);
    let stored =
        String::from_utf8_lossy(&fs::read(env.root().join(DATABASE)).unwrap()).into_owned();
    let code = Dashboard::link(&dashboard.output());
    assert!([&token, session, &code].iter().all(|s| !stored.contains(&s[s.len() - 32..])));

    let revoke = format!("/tokens/{}", between(&owner.get("/cli-auth").body, "\"/tokens/", "\""));
    Reply::to(other.form(&revoke));
    assert_eq!(Reply::to(other.form("/runs/1/delete")).status, 404);
    assert_eq!(
        (other.get("/runs/1").status, dashboard.upload(&token, sample()).status),
        (200, 201)
    );

    let other_token = other.token();
    env.dynobox(["dashboard", "remove", "b@example.com"]).ok();
    assert_eq!(other.get("/").status, 401);
    assert_eq!(dashboard.upload(&other_token, sample()).status, 401);
    let people = env.dynobox(["dashboard", "people"]).ok().stdout();
    assert_eq!(people, "owner@localhost (invited)\na@example.com\n");

    let age = |hours| {
        sql(&env, &format!("UPDATE secrets SET expires_at = expires_at - {hours} * 3600000"))
    };
    age(23);
    assert_eq!(dashboard.upload(&token, sample()).status, 201);
    assert_eq!(Reply::to(dashboard.request(&code)).status, 200);
    age(1);
    assert_eq!(dashboard.upload(&token, sample()).json()["error"]["code"], "token_expired");
    let form = code.split_once('?').unwrap().1;
    assert_eq!(Reply::to(dashboard.request("/sign-in").args(["-d", form])).status, 401);
    assert_eq!(owner.get("/").status, 200);
    age(29 * 24);
    assert_eq!(owner.get("/").status, 401);
}

#[test]
fn a_cross_origin_form_or_a_bad_csrf_token_is_refused() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &["--url", "https://dashboard.example"]);
    let (owner, other) = (dashboard.sign_in("a@example.com"), dashboard.sign_in("b@example.com"));
    let saved = dashboard.upload(&owner.token(), sample()).json();
    assert_eq!(saved, json!({"id": "1", "url": "https://dashboard.example/runs/1"}));
    let foreign = ["sec-fetch-site: same-site", "origin: http://127.0.0.1:1", "origin: null"];
    for path in ["/cli-auth", "/tokens/1/revoke", "/runs/1/delete", "/sign-out"] {
        let bad_csrf_token =
            ["", &format!("proof={}", other.proof)].map(|f| owner.request(path).args(["-d", f]));
        let cross_origin = foreign.map(|header| owner.form(path).args(["-H", header]));
        for request in bad_csrf_token.into_iter().chain(cross_origin) {
            assert_eq!(Reply::to(request).status, 403, "{path}");
        }
    }
    let link = Dashboard::link(&dashboard.output());
    let sign_in = |header| {
        Reply::to(dashboard.request("/sign-in").args([
            "-d",
            link.split_once('?').unwrap().1,
            "-H",
            header,
        ]))
    };
    assert_eq!(sign_in("sec-fetch-site: cross-site").status, 403);
    let head = sign_in("origin: https://dashboard.example").head;
    for part in
        ["HttpOnly", "SameSite=Lax", "Secure", "default-src 'none'", "x-frame-options: DENY"]
    {
        assert!(head.contains(part), "{head}");
    }
    assert_eq!(Reply::to(owner.form("/sign-out")).status, 303);
    assert_eq!((owner.get("/").status, other.get("/runs/1").status), (401, 200));
}

#[test]
fn the_error_for_a_bad_upload_names_the_field() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    let token = session.token();
    let assert_refused = |body: String, status, field: &str| {
        let reply = dashboard.upload(&token, body);
        assert!(reply.status == status && reply.body.len() < 1000, "{reply:?}");
        assert_eq!(reply.json()["error"]["field"], field, "{reply:?}");
    };
    let nested = json!({"type": "anyOf", "steps": [{"type": "anyOf", "steps": []}]});
    let cases = [
        ("schemaVersion", json!(5), ""),
        ("createdAt", json!("yesterday"), ""),
        ("cliVersion", json!(""), ""),
        ("git", json!({"branch": "main"}), ""),
        ("totals.jobs", json!(-1), ""),
        ("totals.jobs", json!("x".repeat(5000)), ""),
        ("dynos[0].target", json!("x".repeat(257)), ""),
        ("dynos[0].jobs", sample_upload(WHEN, &[true; 1001])["dynos"][0]["jobs"].take(), ""),
        ("dynos[0].jobs[0].iteration", json!(0), ""),
        ("dynos[0].jobs[0].status", json!("fine"), ""),
        ("dynos[0].jobs[0].passed", json!(false), ""),
        ("dynos[0].jobs[0].harness.permissionMode", json!("default"), ""),
        (
            "dynos[0].jobs[0].assertions[0].definition",
            json!({"type": "t", "command": 1}),
            ".command",
        ),
        ("dynos[0].jobs[0].assertions[0].definition", nested, ".steps"),
    ];
    for (field, value, subfield) in cases {
        let mut upload = sample_upload(WHEN, &[true]);
        let keys = field.split(['.', '[']);
        *keys.fold(
            &mut upload,
            |at: &mut Value, key| if key == "0]" { &mut at[0] } else { &mut at[key] },
        ) = value;
        assert_refused(upload.to_string(), 400, &format!("{field}{subfield}"));
    }
    for body in [String::new(), "{".into(), "null".into(), sample() + "x"] {
        assert_refused(body, 400, "body");
    }
    assert_refused(sample() + &" ".repeat(40 << 20), 413, "body");
    assert!(session.get("/").body.contains("No run has been saved"));
    assert_eq!(dashboard.upload(&token, format!("\u{feff}{}\r\n", sample())).status, 201);
}

#[test]
fn a_run_with_a_failed_job_is_never_shown_as_passed() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    let mut upload = sample_upload(WHEN, &[false]);
    upload["status"] = json!("passed");
    assert_eq!(dashboard.upload(&session.token(), upload.to_string()).status, 201);
    for page in ["/", "/runs/1"].map(|path| session.get(path).body) {
        assert!(
            page.contains(r#"label="failed""#) && !page.contains(r#"label="passed""#),
            "{page}"
        );
    }
}

#[test]
fn runs_outlast_the_server_and_make_a_trend() {
    let env = TestEnv::new();
    let first = Dashboard::start(&env, &[]);
    let token = first.sign_in("a@example.com").token();
    drop(first);
    let dashboard = Dashboard::start(&env, &[]);
    assert!(!dashboard.output().contains("?code="));
    let session = dashboard.sign_in("a@example.com");
    for (day, passes) in
        [(3, [true; 4]), (1, [true, false, false, false]), (2, [true, true, false, true])]
    {
        let upload = sample_upload(&format!("2026-02-0{day}T00:00:00Z"), &passes).to_string();
        // Each upload has different ids and paths, as if dynobox ran in a different directory each
        // day. The uploads must still form one trend.
        let upload = upload
            .replace("a::", &format!("{day}-a::"))
            .replace("a.dyno", &format!("{day}/a.dyno"));
        assert_eq!(dashboard.upload(&token, upload).status, 201);
    }
    let values = |path, attribute: &str| {
        let page = session.get(path).body;
        page.split(attribute)
            .skip(1)
            .map(|rest| between(rest, "\"", "\""))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(values("/trends", " cx="), "0% 50% 100%");
    assert_eq!(values("/trends", " cy="), "75% 25% 0%");
    assert!(values("/", "href=").ends_with("/runs/1 /runs/3 /runs/2"));
    assert_eq!(Reply::to(session.form("/runs/3/delete")).status, 303);
    assert_eq!((session.get("/runs/3").status, values("/trends", " cy=")), (404, "75% 0%".into()));

    (0..49).for_each(|_| drop(dashboard.upload(&token, sample())));
    assert!(values("/", "href=").ends_with("/runs/5 ?skip=50"));
    assert!(values("/?skip=50", "href=").ends_with("/cli-auth /runs/4 ?skip=0"));
    assert_eq!(values("/trends", " cx=").split(' ').count(), 50);
}

#[test]
fn a_dashboard_command_that_fails_says_why() {
    let env = TestEnv::new();
    let start = |options: &str| env.dynobox(["dashboard"]).args(options.split(' ')).run();
    start("invite a@example.com").assert_fails(1, "Start `dynobox dashboard` first");
    let dashboard = Dashboard::start(&env, &[]);
    start(&dashboard.url.replace("http://", "--listen ")).assert_fails(1, "Cannot listen");
    start("--listen 127.0.0.1:0 --url https://a.example/below").assert_fails(1, "without a path");
    start("invite nobody").assert_fails(1, "expected an email address");
    start("remove a@example.com").assert_fails(1, "is not here");
    fs::write(env.root().join("notes.txt"), "not a database").unwrap();
    start("--listen 127.0.0.1:0 --database notes.txt").assert_fails(1, "Cannot open notes.txt");
    assert_eq!(fs::read(env.root().join("notes.txt")).unwrap(), b"not a database");
    sql(&env, "PRAGMA user_version = 99");
    start("--listen 127.0.0.1:0").assert_fails(1, "use a newer dynobox");
}

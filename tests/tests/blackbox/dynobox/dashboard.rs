//! `dynobox dashboard`.

use std::fs;

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::{Browser, Dashboard, Engine, Reply, between, sample_upload};
use dynocap_tests::{Backend, TestEnv};
use serde_json::{Value, json};

const DATABASE: &str = "user/.dynobox/dashboard.db";
const WHEN: &str = "2026-01-02T03:04:05.678Z";

fn sql(env: &TestEnv, statement: &str) {
    let db = rusqlite::Connection::open(env.root().join(DATABASE)).unwrap();
    db.execute_batch(statement).unwrap();
}

/// The value at a path such as `dynos[0].target`.
fn at<'a>(upload: &'a mut Value, field: &str) -> &'a mut Value {
    let keys = field.split(['.', '[']);
    keys.fold(upload, |at, key| if key == "0]" { &mut at[0] } else { &mut at[key] })
}

fn sample() -> String {
    sample_upload(WHEN, &[true]).to_string()
}

#[test]
fn pages_and_uploads_need_a_valid_session_or_token() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let (owner, other) = (dashboard.sign_in("a@example.com"), dashboard.sign_in("B@example.com"));
    let (token, session) = (owner.token(), owner.cookie.split_once('=').unwrap().1);
    assert_eq!(dashboard.upload(&token, sample()).status, 201);
    let as_cookie = owner.cookie.replace(session, &token);
    let pairs = ["/runs/1/jobs/1", "/compare?run=1&run=1", "/compare/1/1/1/1"];
    for path in
        ["/", "/runs/1", "/runs/2", "/trends", "/cli-auth", "/auth/identity"].iter().chain(&pairs)
    {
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
    assert_eq!(Reply::to(other.form("/runs/1/delete")).status, 403);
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
        ("schemaVersion", json!(9), ""),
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
        *at(&mut upload, field) = value;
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

#[test]
fn a_form_that_is_sent_twice_does_no_harm() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let nonce = |page: Reply| format!("nonce={}", between(&page.body, r#""nonce" value=""#, "\""));
    let link = Dashboard::link(&dashboard.output());
    let [own, other] = [(); 2].map(|()| nonce(Reply::to(dashboard.request(&link))));
    let sign_in = |nonce| {
        let code = link.split_once('?').unwrap().1;
        Reply::to(dashboard.request("/sign-in").args(["-d", code, "-d", nonce]))
    };
    let cookies = [(); 2].map(|()| between(&sign_in(&own).head, "set-cookie: ", ";").to_owned());
    assert_eq!(cookies[0], cookies[1]);
    assert_eq!([sign_in(&other).status, sign_in("").status], [401; 2]);
    let page = Reply::to(dashboard.request("/").args(["-b", &cookies[1]])).body;
    let proof = format!("proof={}", between(&page, r#""proof" value=""#, "\""));
    Reply::to(dashboard.request("/sign-out").args(["-b", &cookies[1], "-d", &proof]));
    assert_eq!(sign_in(&own).status, 401);

    let session = dashboard.sign_in("a@example.com");
    let nonce = nonce(session.get("/cli-auth"));
    let create = || Reply::to(session.form("/cli-auth").args(["-d", &nonce])).body;
    let (first, second) = (create(), create());
    let token = between(&first, r#"id="token">"#, "<");
    assert!(second.contains(token) && second.matches(">Revoke<").count() == 1, "{second}");
    assert_eq!(dashboard.upload(token, sample()).status, 201);
    for path in [&format!("/tokens/{}", between(&second, "\"/tokens/", "\"")), "/runs/1/delete"] {
        assert_eq!([(); 2].map(|()| Reply::to(session.form(path)).status), [303; 2], "{path}");
    }
    assert!(!create().contains(token));
    assert_eq!(dashboard.upload(token, sample()).status, 401);
}

#[test]
fn the_operator_deletes_the_run_of_someone_who_was_removed() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    dashboard.upload(&dashboard.sign_in("gone@example.com").token(), sample());
    env.dynobox(["dashboard", "remove", "gone@example.com"]).ok();
    let session = dashboard.sign_in("a@example.com");
    assert!(Reply::to(session.form("/runs/1/delete")).body.contains("dynobox dashboard delete 1"));
    let delete = || env.dynobox(["dashboard", "delete", "1"]).run();
    assert_eq!(delete().stdout(), "Deleted run 1\n");
    assert_eq!(["/runs/1", "/runs/1/jobs/1"].map(|path| session.get(path).status), [404; 2]);
    let stored = fs::read(env.root().join(DATABASE)).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("sorts"));
    delete().assert_fails(1, "There is no run 1");
}

#[test]
fn a_bad_address_gives_an_ordinary_page() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    dashboard.upload(&session.token(), sample());
    for (path, status, text) in [
        ("/?skip=abc", 200, "#1 notes"),
        ("/trends?skip=-1&skip=%ff", 200, "sorts"),
        ("/nothing", 404, "There is no such page"),
        ("/runs/%ff", 400, "There is no such page"),
        ("/runs/1/jobs/2", 404, "There is no such page"),
        ("/runs/1/delete", 405, "There is no such page"),
        ("/sign-in?code=a&code=b", 400, "There is no such page"),
        ("/compare?run=1", 400, "Tick exactly two runs"),
        ("/compare/1/1/1/9", 404, "There is no such page"),
    ] {
        let page = session.get(path);
        let parts = [text, "<nav>", "Sign out"].map(|part| page.body.contains(part));
        assert!(page.status == status && parts == [true; 3], "{path}: {page:?}");
        assert!(page.head.contains("text/html") && page.head.contains("x-frame-options"));
    }
}

#[test]
fn the_dashboard_gives_the_verdict_of_the_exit_code_and_says_what_is_missing() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = "scenarios: [{name: s, prompt: 'rm $HOME/f || touch $HOME/f made',
        assertions: [{type: artifact.exists, path: made}]}]";
    let project = env.directory("app", &[("a.dyno.yaml", dyno)]);
    let dashboard = Dashboard::start(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    let check = |options: &str, code, texts: &[&str]| {
        let run = project.dynobox("run --isolation host --save-run --iterations 4".split(' '));
        let outcome = run.args(options.split(' ')).env("DYNOBOX_TOKEN", session.token()).run();
        assert_eq!(outcome.code, code, "{outcome}");
        let page = session.get(between(&outcome.stderr(), &dashboard.url, "\n")).body;
        let row = between(&session.get("/").body, "<tbody>", "</th>").to_owned();
        let verdict = ["passed", "failed"][code as usize];
        for part in [between(&page, "<h1>", "</h1>"), &row] {
            assert_eq!(between(part, "aria-label=\"", "\""), verdict, "{part}");
        }
        assert!(texts.iter().all(|text| page.contains(text)), "{page}");
        row.contains("incomplete")
    };
    assert!(!check("--threshold 0.5", 0, &["2 of 4 jobs failed", "threshold 50% met"]));
    assert!(!check("--threshold 0.6", 1, &["threshold 60% not met"]));
    assert!(check("--fail-fast", 1, &["2 of 4 jobs did not run"]));
    project.write("b.dyno.yaml", "scenarios: 1");
    assert!(check("--threshold 0", 1, &["b.dyno.yaml", "scenarios: expected a list"]));
}

#[test]
fn trend_lines_differ_and_a_job_error_is_in_no_rate() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    let token = session.token();
    for (day, errors) in [(1, 0), (2, 1), (3, 2)] {
        let mut upload = sample_upload(&format!("2026-02-0{day}T00:00:00Z"), &[true; 2]);
        for job in upload["dynos"][0]["jobs"].as_array_mut().unwrap().iter_mut().take(errors) {
            (job["status"], job["passed"]) = (json!("setup_failed"), json!(false));
        }
        dashboard.upload(&token, upload.to_string());
    }
    let page = session.get("/trends").body;
    let heights = page.split(" cy=").skip(1).map(|rest| between(rest, "\"", "\""));
    assert_eq!(Vec::from_iter(heights), ["0%", "0%", "118%", "118%"]);
    assert!(page.contains("100% (1/1), 1 job error") && page.contains(">2 job errors<"), "{page}");

    let mut upload = sample_upload(WHEN, &[true, false, true].repeat(4));
    upload["dynos"][0]["target"] = json!("many");
    for (n, job) in upload["dynos"][0]["jobs"].as_array_mut().unwrap().iter_mut().enumerate() {
        job["harness"]["model"] = json!(format!("model-{n}"));
    }
    dashboard.upload(&token, upload.to_string());
    let browser = Browser::start(&env, Engine::Chromium);
    dashboard.sign_in_browser(&browser);
    browser.click("Trends");
    browser.expect("model-11");
    let lines = "[...document.querySelector('svg').querySelectorAll('g')]";
    assert_eq!(
        browser.evaluate(&format!("new Set({lines}.map(it => getComputedStyle(it).color)).size")),
        12
    );
    browser.check_layout("trends");
}

#[test]
fn each_version_up_to_8_is_accepted_and_a_field_from_a_later_one_is_refused() {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    let token = session.token();
    let call = json!({"sequence": 1, "server": "shop", "tool": "lookup", "category": "success"});
    let mcp =
        json!({"ready": true, "finalized": true, "failures": [], "callCount": 3, "calls": [call]});
    let user = json!({"kind": "persona", "harness": "codex", "model": null});
    let request =
        json!({"sequence": 1, "method": "GET", "host": "a.test", "path": "/b", "status": 201});
    let additions = [
        (5, "dynos[0].jobs[0].mcp", mcp, "shop lookup -&gt; success"),
        (
            5,
            "dynos[0].jobs[0].assertions[0].definition",
            json!({"type": "mcp.called", "server": "shop"}),
            "sorts",
        ),
        (6, "git", json!({"dirty": null, "repository": "a.test/o/r"}), "a.test/o/r"),
        (
            7,
            "dynos[0].jobs[0].conversation",
            json!({"user": user, "maxTurns": 5, "turns": [{"durationMs": 1}]}),
            "1 of at most 5",
        ),
        (
            8,
            "dynos[0].jobs[0].http",
            json!({"hosts": ["a.test"], "callCount": 1, "calls": [request]}),
            "GET a.test/b -&gt; 201",
        ),
    ];
    let mut upload = sample_upload(WHEN, &[true]);
    for (version, field, value, text) in additions {
        let mut early = sample_upload(WHEN, &[true]);
        (early["schemaVersion"], *at(&mut early, field)) = (json!(version - 1), value.clone());
        let refusal = dashboard.upload(&token, early.to_string()).json()["error"].take();
        assert!(refusal["field"].as_str().unwrap().starts_with(field), "{refusal}");

        (upload["schemaVersion"], *at(&mut upload, field)) = (json!(version), value);
        let saved = dashboard.upload(&token, upload.to_string()).json();
        let run = format!("/runs/{}", saved["id"].as_str().unwrap_or_else(|| panic!("{saved}")));
        assert!(
            (session.get(&run).body + &session.get(&(run + "/jobs/1")).body).contains(text),
            "{text}"
        );
    }
    for (field, value) in [
        ("git.repository", json!("a.test")),
        ("git.repository", json!("https://a.test/o/r")),
        ("git.repository", json!("me@a.test/o/r.git")),
        ("dynos[0].jobs[0].http.calls[0].status", json!(42)),
        ("dynos[0].jobs[0].http.calls[0].path", json!("")),
        ("dynos[0].jobs[0].conversation.user", json!({"kind": "scripted", "replies": []})),
    ] {
        let mut bad = upload.clone();
        *at(&mut bad, field) = value;
        assert_eq!(dashboard.upload(&token, bad.to_string()).json()["error"]["field"], field);
    }
}

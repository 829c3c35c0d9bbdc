//! `--save-run`, against a stand-in for the dashboard.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::{Receiver, TlsProxy};
use dynocap_tests::{Backend, Cmd, Project};
use serde_json::{Value, json};

const MARKS: &str = "scenarios: [{name: s, prompt: 'touch $HOME/ran', assertions: []}]";

fn save(project: &Project, api: &Receiver) -> Cmd {
    project.dynobox(["run", "--isolation", "host", "--save-run"]).env("DYNOBOX_API_URL", &api.url)
}

#[test]
fn a_custom_url_gets_schema_v4_and_no_token() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.project("app", &[("notes/a.dyno.yaml", include_str!("dynos/upload.yaml"))]);
    let hook = Receiver::start(&[(202, r#"{"url":"http://127.0.0.1/1"}"#)]);
    let run = save(&project, &hook).env("DYNOBOX_UPLOAD_URL", format!("{}/hook/?a=b", hook.url));
    let run = run.env("DYNOBOX_TOKEN", "secret").args(["--html", "report.html"]).run();
    run.assert_fails(1, "Saved run: http://127.0.0.1/1\n");
    let [request] = &hook.take()[..] else { panic!("{run}") };
    assert!(
        request.head.starts_with("post /hook/?a=b ") && !request.head.contains("authorization")
    );
    assert!(request.head.contains("content-type: application/json"));

    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let text = format!("{body:#}").replace(project.git(["rev-parse", "HEAD"]).trim(), "COMMIT");
    let varies = r#""(durationMs|createdAt|cliVersion)": (\d+|"[\d.]+"|"[-\d]+T[\d:.]+Z")"#;
    insta::assert_snapshot!(regex::Regex::new(varies).unwrap().replace_all(&text, r#""$1": …"#));
}

#[test]
fn requests_are_evidence_in_the_upload_and_the_report() {
    let env = with_fake_harness(Backend::Namespace);
    let server = Receiver::start(&[(503, ""), (200, ""), (200, "")]);
    let url = format!("{}/ping", server.url);
    let called = json!({"type": "http.called", "endpoint": "ping", "status": 200});
    let assertions = [called, json!({"type": "http.notCalled", "endpoint": "ping"})];
    let prompt = format!("curl --noproxy '' {url} {url}");
    let dyno = json!({
        "endpoints": {"ping": {"method": "GET", "url": url}},
        "scenarios": [{"name": "s", "prompt": prompt, "assertions": assertions}],
    });
    let project = env.directory("app", &[("a.dyno.yaml", &dyno.to_string())]);
    let run = save(&project, &server).env("DYNOBOX_UPLOAD_URL", &server.url);
    run.env("NO_PROXY", "127.0.0.1").arg("--html=r.html").run().assert_fails(1, "Saved run.");
    let body: Value = serde_json::from_slice(&server.take()[2].body).unwrap();
    let evidence = |n: usize| &body["dynos"][0]["jobs"][0]["assertions"][n]["evidence"];
    let [busy, fine] = [503, 200].map(|status| format!("GET {url} -> {status}"));
    assert_eq!(evidence(0)["observedKinds"], json!(["http:GET", "shell"]));
    assert_eq!(evidence(0)["matches"], json!([fine]));
    assert_eq!(evidence(1)["matches"], json!([busy, fine]));
    assert!(project.read("r.html").contains(&format!("<li><code>GET {url} -&gt; 503<")));
}

#[test]
fn the_token_is_checked_before_anything_runs() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", MARKS)]);
    let (busy, fine) = ((503, ""), (200, ""));
    let api = Receiver::start(&[(401, ""), busy, busy, busy, busy, busy, fine, fine]);
    save(&project, &api).run().assert_fails(1, "dynobox login");
    let with_token = || save(&project, &api).env("DYNOBOX_TOKEN", "t").run();
    with_token().assert_fails(1, "revoked");
    assert_eq!(api.take().len(), 1);
    with_token().assert_fails(1, "try --save-run again later");
    assert_eq!(api.take().len(), 3);
    assert!(!env.root().join("user/ran").exists());

    with_token().assert_fails(0, "Saved run.\n");
    let upload = api.take().remove(3);
    assert!(upload.head.starts_with("post /runs ") && upload.head.contains("bearer t\n"));
    assert_eq!(serde_json::from_slice::<Value>(&upload.body).unwrap()["git"], Value::Null);
    assert!(env.root().join("user/ran").exists());
}

#[test]
fn a_failed_upload_is_only_a_warning() {
    let env = with_fake_harness(Backend::Namespace);
    let project = env.directory("app", &[("a.dyno.yaml", MARKS)]);
    let hook = Receiver::start(&[(400, r#"{"error":{"message":"git: no"}}"#), (307, "")]);
    let url = format!("{}/hush", hook.url);
    let to = |url: &str| save(&project, &hook).env("DYNOBOX_UPLOAD_URL", url).ok();
    for problem in ["400 Bad Request: git: no", "status 307", "cannot be reached"] {
        let outcome = to(&url);
        outcome.assert_fails(0, problem);
        assert!(!outcome.stderr().contains("hush") && hook.take().len() == 1, "{outcome}");
    }
    to("no url").assert_fails(0, "warning: the run was not saved: DYNOBOX_UPLOAD_URL must be");

    let assertions = vec![json!({"type": "tool.notCalled", "tool": "mcp"}); 201];
    let dyno = json!({"scenarios": [{"name": "s", "prompt": "true", "assertions": assertions}]});
    project.write("a.dyno.yaml", dyno.to_string());
    to(&url).assert_fails(0, "dynos[0].jobs[0].assertions: expected at most 200 items");
    assert!(hook.take().is_empty());
}

#[test]
fn long_text_is_cut_to_fit() {
    let env = with_fake_harness(Backend::Namespace);
    let scenario = json!({"id": "s", "name": "😀".repeat(600), "prompt": "true", "assertions": []});
    let dyno = json!({"name": "", "target": "t".repeat(300), "scenarios": [scenario]});
    let project = env.directory("app", &[("a.dyno.yaml", &dyno.to_string())]);
    let hook = Receiver::start(&[(200, "")]);
    save(&project, &hook).env("DYNOBOX_UPLOAD_URL", &hook.url).ok();
    let body: Value = serde_json::from_slice(&hook.take()[0].body).unwrap();
    assert_eq!(body["dynos"][0]["target"], "t".repeat(256));
    assert_eq!(body["dynos"][0]["jobs"][0]["scenario"]["name"], "😀".repeat(256));
}

#[test]
fn another_server_gets_no_conversation_and_v4_if_it_knows_no_more() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno =
        "scenarios: [{name: s, assertions: [], httpMocks: {a.test: {response: {status: 201}}},
        prompt: 'curl -d private http://a.test/b?c=private | tee private'}]";
    let project = env.project("app", &[("a.dyno.yaml", dyno)]);
    project.git(["remote", "add", "origin", "https://me:private@git.test/o/r.git"]);
    let identity = (200, r#"{"identity":{"provider":"dynobox"}}"#);
    let api = Receiver::start(&[identity, (400, ""), (201, ""), (200, "")]);
    save(&project, &api).env("DYNOBOX_TOKEN", "t").ok().assert_fails(0, "Saved run.");
    save(&project, &api).env("DYNOBOX_UPLOAD_URL", &api.url).ok();
    let bodies = api.take().into_iter().skip(1).map(|it| serde_json::from_slice(&it.body).unwrap());
    let [newest, oldest, custom] = &Vec::<Value>::from_iter(bodies)[..] else { panic!() };
    let call =
        json!({"sequence": 1, "method": "POST", "host": "a.test", "path": "/b", "status": 201});
    for body in [newest, custom] {
        assert_eq!(
            [&body["schemaVersion"], &body["git"]["repository"]],
            [&json!(8), &json!("git.test/o/r")]
        );
        assert_eq!(
            body["dynos"][0]["jobs"][0]["http"],
            json!({"hosts": ["a.test"], "callCount": 1, "calls": [call]})
        );
    }
    assert_eq!(oldest["schemaVersion"], 4);
    assert!(!["\"http\"", "repository"].iter().any(|key| oldest.to_string().contains(key)));
    assert!([newest, oldest, custom].iter().all(|body| !body.to_string().contains("private")));
}

#[test]
fn an_upload_that_a_proxy_refuses_as_too_large_is_shortened_with_failed_jobs_last() {
    let env = with_fake_harness(Backend::Namespace);
    let scenario = |(name, path)| {
        let prompt = "for n in 1 2 3 4 5 6 7 8; do seq 7000 > $n; done; seq 5000";
        json!({"name": name, "prompt": prompt, "assertions": [{"type": "artifact.exists", "path": path}]})
    };
    let dyno = json!({"scenarios": ([("a", "1"), ("b", "1"), ("c", "none")].map(scenario))});
    let project = env.directory("app", &[("a.dyno.yaml", &dyno.to_string())]);
    let (proxy, dashboard) = TlsProxy::with_dashboard(&env, &[]);
    let session = dashboard.sign_in("a@example.com");
    let run = project.dynobox(["run", "--isolation", "host", "--save-run"]);
    let run =
        run.env("DYNOBOX_TOKEN", session.token()).env("SSL_CERT_FILE", &proxy.certificate).run();
    run.assert_fails(
        1,
        "sent again with 1 job shortened. Let its proxy accept 32 MiB.\nSaved run: https://",
    );
    let pages = [1, 2, 3].map(|job| session.get(&format!("/runs/1/jobs/{job}")).body);
    assert_eq!(pages.each_ref().map(|page| page.contains("<ins>+7000<")), [true, false, true]);
    assert!(pages[1].contains("shortened to fit") && pages[1].contains("<ins>+1<"));
    assert!(
        pages.iter().all(|page| page.contains("[… left out …]") && page.contains("4999\n5000"))
    );
}

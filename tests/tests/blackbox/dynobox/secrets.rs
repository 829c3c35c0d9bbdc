//! A secret that a run knows is in nothing that it writes or sends, and verdicts stay the same.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dynocap_tests::agent::{KEY, ScriptedModel, pinned, with_fake_harness};
use dynocap_tests::fleet::{Nats, Worker};
use dynocap_tests::web::Receiver;
use dynocap_tests::{Backend, Cmd, Project, TestEnv};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Report;

const TOKEN: &str = "Zq81xTw4Kp09+vB7/mN3aYh62Lc5RdQ";
const PASSWORD: &str = "Hj57nBe2Wu48sXk1";
const ISSUED: &str = "Vt36gMr9Ca70yPd5Ef";

/// Six characters are as much as one piece of a stream holds.
#[track_caller]
fn assert_absent(secrets: &[&str], text: &str) {
    for secret in secrets {
        for form in [secret.to_string(), STANDARD.encode(secret)] {
            for part in (6..=form.len()).map(|end| &form[end - 6..end]) {
                let line = text.lines().find(|line| line.contains(part));
                assert!(line.is_none(), "{part} is in {line:.3000?}");
            }
        }
    }
}

/// `text` as a stream without event names, in the form of OpenAI's Chat Completions.
fn streamed(text: &str) -> &'static str {
    let event =
        |piece| json!({"choices": [{"delta": {"content": str::from_utf8(piece).unwrap()}}]});
    String::from_iter(text.as_bytes().chunks(6).map(|it| format!("data: {}\n\n", event(it)))).leak()
}

fn with_secrets<'a>(env: &'a TestEnv, dyno: &str) -> Project<'a> {
    let dyno = dyno.replace("THE_TOKEN", TOKEN).replace("THE_PASSWORD", PASSWORD);
    let dotenv = format!("MODE=testing\nDB_URL=postgres://app:{PASSWORD}@db/app\n");
    env.directory("app", &[("a.dyno.yaml", &dyno), ("fixtures/.env", &dotenv)])
}

const PRINTS: &str = r#"
env: {DEPLOY_TOKEN: THE_TOKEN}
scenarios:
  - name: prints
    cliMocks: {deploy: {response: {exitCode: 0}}}
    prompt: |
      deploy THE_TOKEN
      cat .env > copy; printenv DEPLOY_TOKEN | base64 -w 20 > encoded
      printf '%0150d' 0; printenv DEPLOY_TOKEN
    assertions:
      - {type: finalMessage.contains, text: THE_TOKEN}
      - {type: artifact.contains, path: copy, text: ':THE_PASSWORD@'}
      - {type: command.notCalled, executable: deploy, command: {argsMatching: ['^Zq8.*dQ$']}}
      - {type: verify.command, command: 'echo THE_PASSWORD', stdout: {matches: '^Hj5'}}
      - {type: transcript.contains, text: REDACTED}
  - name: crashes
    prompt: '!printf "%0490d$DEPLOY_TOKEN" 0 >&2; exit 1'
    assertions: []
"#;

/// A case of `contract`, where `run` starts a run on the host, in a sandbox or on a fleet.
pub fn stay_out_of_reports(env: &TestEnv, run: impl Fn(&Project) -> Cmd) {
    let (project, hook) = (with_secrets(env, PRINTS), Receiver::start(&[(200, "")]));
    let outputs = "--debug --html=out/r.html --junit=out/r.xml --evidence=out/kept --save-run";
    let report =
        Report::of(run(&project).args(outputs.split(' ')).env("DYNOBOX_UPLOAD_URL", &hook.url));
    report.assert_verdicts("prints", "..F.F");
    report.assert_job("prints", "assertion_failed", "__REDACTED_DEPLOY_TOKEN__");
    report.assert_job("crashes", "harness_failed", "000__REDACTED_DEPLOY_TOKEN_PART");
    assert!(project.read("out/r.html").contains("+MODE=testing"));

    let regraded = Report::of(project.dynobox(["regrade", "out/kept"]));
    assert_eq!(regraded.job("prints")["assertions"], report.job("prints")["assertions"]);
    // The secrets are put back for an assertion that the run did not have.
    project
        .write("a.dyno.yaml", project.read("a.dyno.yaml").replace("text: REDACTED", "text: Tw4K"));
    Report::of(project.dynobox(["regrade", "out/kept"])).assert_verdicts("prints", "..F..");

    let logs = report.job("prints")["debugLogPaths"].as_object().unwrap().values();
    let mut written = Vec::from_iter(logs.map(|path| project.read(path.as_str().unwrap())));
    written
        .extend([project.sh("cat out/*"), String::from_utf8(hook.take().remove(0).body).unwrap()]);
    let text = project.dynobox(["regrade", "out/kept", "--verbose"]).run();
    written.extend([report.outcome, regraded.outcome, text].map(|it| it.stdout() + &it.stderr()));
    assert_absent(&[TOKEN, PASSWORD], &written.join("\n"));
}

const LEARNS_KEY: &str = r#"
scenarios:
  - name: s
    prompt: |
      curl -sS $ANTHROPIC_BASE_URL/v1/chat -d '{}' | grep -o '"[^"]*"}' | tr -d '"}\n'
    assertions:
      - {type: finalMessage.contains, text: 7c1f}
      - {type: transcript.contains, text: REDACTED}
"#;

/// The gateway removes a key from a response only where it is whole.
#[test]
fn a_key_that_reaches_the_agent_stays_on_its_worker() {
    let (nats, model) = (Nats::start(), Receiver::start(&[(200, streamed(KEY))]));
    let mut host = with_fake_harness(Backend::CHEAPEST);
    host.set("ANTHROPIC_BASE_URL", &model.url);
    let (_worker, client) = (Worker::in_env(host, &nats.url(), &[]), TestEnv::new());
    let project = client.directory("app", &[("a.dyno.yaml", LEARNS_KEY)]);
    let report = Report::of(project.dynobox(["run", "--evidence=kept", "--fleet", &nats.url()]));
    report.assert_verdicts("s", ".F");
    Report::of(project.dynobox(["regrade", "kept"])).assert_verdicts("s", ".F");
    assert_absent(&[KEY], &(project.read("kept") + &report.outcome.stdout()));
}

#[test]
fn the_hosts_own_secrets_stay_out_of_a_run_on_the_host() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno = "scenarios: [{name: s, prompt: printenv ANTHROPIC_API_KEY CI_JOB_TOKEN,
        assertions: [{type: finalMessage.contains, text: Hj57}, {type: finalMessage.contains, text: 7c1f}]}]";
    let broken = format!("env: DEPLOY_TOKEN={TOKEN}\n{dyno}");
    let project = env.directory("app", &[("a.dyno.yaml", dyno), ("b.dyno.yaml", &broken)]);
    let run = project.dynobox("run --isolation host --verbose --evidence=kept".split(' '));
    let run = run.env("CI_JOB_TOKEN", PASSWORD).run();
    run.assert_fails(1, "found a string");
    Report::of(project.dynobox(["regrade", "kept"])).assert_verdicts("s", "..");
    assert_absent(&[KEY, PASSWORD, TOKEN], &(project.read("kept") + &run.stdout() + &run.stderr()));
}

const RECORDED: &str = r#"
env: {DEPLOY_TOKEN: THE_TOKEN}
scenarios:
  - name: s
    prompt: |
      !ask() { curl -sS $ANTHROPIC_BASE_URL/v1/$1 -d "$2"; }
      !ask chat '{}' > stream
      !ask login "user[password]=THE_PASSWORD&user[secret]=Pq$((7777 * 7777))" > login; ask binary "{\"a\": {\"password\": \"Rr$((6 * 7)) of words\"}}" > binary; ask large x > large
      !ask chat "{\"messages\": [\"$(sed 's/"/\\"/g' stream | awk '{printf "%s\\n", $0}')\"]}" >/dev/null
      grep -o '"[^"]*"}' stream | tr -d '"}\n'
    assertions:
      - {type: finalMessage.contains, text: Use THE_TOKEN now}
      - {type: artifact.contains, path: login, text: THE_ISSUED}
      - {type: artifact.contains, path: binary, text: THE_PASSWORD}
      - {type: verify.command, command: tail -c 40 large, stdout: {includes: THE_TOKEN}}
      - {type: artifact.contains, path: stream, text: REDACTED}
"#;

#[test]
fn a_recording_holds_no_secret_and_replays_with_the_same_verdicts() {
    let env = with_fake_harness(Backend::Namespace);
    let project = with_secrets(&env, &RECORDED.replace("THE_ISSUED", ISSUED));
    let other = "Nn24kFs6Do83bUi7Gx";
    let login = json!({"data": {"access_token": ISSUED, "more": [{"client_secret": other}]}});
    let server = Receiver::start(&[
        (200, streamed(&format!("Use {TOKEN} now"))),
        (200, login.to_string().leak()),
        (200, format!("\0\u{1}{PASSWORD}\0").leak()),
        (200, format!("{}{TOKEN}", "\0".repeat(3 << 19)).leak()),
        (200, streamed(KEY)),
    ]);
    let record = project.dynobox("run --record tapes --network none".split(' '));
    let record = record.args(["--evidence", "kept"]).env("ANTHROPIC_BASE_URL", &server.url);
    let recorded = Report::of(record);
    recorded.assert_verdicts("s", "....F");
    let tapes = project.sh("find tapes -type f | xargs cat | tr -d '\\0'");
    assert_absent(&[TOKEN, PASSWORD, ISSUED, other, KEY, "Pq60481729", "Rr42 of"], &tapes);
    assert_absent(&[TOKEN, PASSWORD], &(project.read("kept") + &recorded.outcome.stdout()));

    let replay = project.dynobox(["run", "--replay", "tapes"]).env("ANTHROPIC_API_KEY", "");
    Report::of(replay).assert_verdicts("s", "....F");
}

const USES_TOKEN: &str = "
env: {DEPLOY_TOKEN: THE_TOKEN}
scenarios:
  - name: s
    prompt: Deploy.
    assertions:
      - {type: command.called, executable: echo, command: {args: [THE_TOKEN]}}
      - {type: artifact.contains, path: used, text: THE_TOKEN}
      - {type: transcript.contains, text: THE_PASSWORD}
";

/// The scripted model streams a tool's arguments six characters at a time.
fn streams_a_secret(id: &str, executable: &str, model_name: &str) {
    let env = with_fake_harness(Backend::Namespace);
    let project = with_secrets(&env, USES_TOKEN);
    let model = ScriptedModel::start(&[&format!("cat .env; echo {TOKEN} > used")]);
    let run = |words: &str| {
        let choice = ["--harness", id, "--model", model_name, "--permission-mode", "dangerous"];
        project.dynobox(words.split(' ')).args(choice).arg("--harness-path").arg(pinned(executable))
    };
    let record = run("run --network none --record out/tapes --evidence out/kept --html out/r.html");
    Report::of(record.env("ANTHROPIC_BASE_URL", model.url())).assert_verdicts("s", "...");
    assert_absent(&[TOKEN, PASSWORD], &project.sh("find out -type f | xargs cat"));
    Report::of(project.dynobox(["regrade", "out/kept"])).assert_verdicts("s", "...");
    let replay = run("run --replay out/tapes").env("ANTHROPIC_API_KEY", "");
    Report::of(replay).assert_verdicts("s", "...");
}

#[test]
fn claude_code() {
    streams_a_secret("claude-code", "claude", "sonnet");
}

/// Pi also passes each piece on in its transcript.
#[test]
fn pi() {
    streams_a_secret("pi", "pi", "anthropic/claude-sonnet-4-6");
}

/// Release 0.2.0 staged a skill's `.env`, so its recordings and evidence have that file's digest.
#[test]
fn what_was_kept_when_secrets_were_still_staged_still_counts() {
    let env = with_fake_harness(Backend::Namespace);
    let dyno =
        "scenarios: [{name: s, prompt: 'true', assertions: [{type: tool.called, tool: shell}]}]";
    let files = [(".env", "A=1"), ("SKILL.md", "Be brief."), ("a.dyno.yaml", dyno)];
    let project = env.directory("app/.agents/skills/x", &files);
    let run = |words: &str| Report::of(project.dynobox(words.split(' ')));
    run("run --network none --record ../tapes --evidence ../kept").assert_passed();

    let sha256 = |text: &str| hex::encode(Sha256::digest(text));
    let roots = [".agents/skills/x", ".claude/skills/x"];
    let tape = "../tapes/a.dyno.yaml/scenario.s.claude-code.iteration.0.json";
    let mut recording: Value = serde_json::from_str(&project.read(tape)).unwrap();
    for root in roots {
        recording["inputs"][format!("file {root}/.env")] =
            json!(format!("sha256_{:.32}", sha256("A=1")));
    }
    project.write(tape, recording.to_string());
    let digest = |staged: &[(&str, &str)]| {
        let listing = |root| {
            let entry = |&(name, text)| {
                json!([format!("{root}/{name}").as_bytes(), [b'0', 0], null, sha256(text)])
            };
            sha256(&Value::from_iter(staged.iter().map(entry)).to_string())
        };
        sha256(&json!(roots.map(listing)).to_string())
    };
    let (kept, now) = (project.read("../kept"), digest(&files[1..2]));
    assert!(kept.contains(&now));
    project.write("../kept", kept.replace(&now, &digest(&files[..2])));

    run("run --replay ../tapes").assert_passed();
    run("regrade ../kept").assert_passed();
    project.write("SKILL.md", "Be bold.");
    run("run --replay ../tapes").assert_job("s", "setup_failed", "Be bold.");
    run("regrade ../kept").outcome.assert_fails(1, "its fixtures or skill changed");
}

#[test]
fn a_stored_login_that_the_run_does_not_use_stays_out_of_its_report() {
    let env = with_fake_harness(Backend::Namespace);
    let login = json!({"tokens": {"access_token": ISSUED, "refresh_token": PASSWORD}});
    env.directory("user", &[(".codex/auth.json", &login.to_string())]);
    let dyno = "scenarios: [{name: s, prompt: 'cat ~/.codex/auth.json', assertions: [{type: finalMessage.contains, text: refresh_token}]}]";
    let project = env.directory("app", &[("a.dyno.yaml", dyno)]);
    project.dynobox(["run", "--isolation=host", "--html=r.html"]).ok();
    assert!(project.read("r.html").contains("refresh_token"));
    assert_absent(&[ISSUED, PASSWORD], &project.read("r.html"));
}

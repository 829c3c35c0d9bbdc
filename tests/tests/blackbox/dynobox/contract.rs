//! What holds wherever a job runs. Each case runs on the host, in a sandbox and on a fleet.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::fleet::{Nats, Worker};
use dynocap_tests::network::Origin;
use dynocap_tests::{Backend, Cmd, Project, TestEnv};

use super::Report;

#[derive(Clone, Copy, PartialEq)]
enum Site {
    Host,
    Sandbox,
    Fleet,
}

impl Site {
    /// The environment, and what must live as long as it is used.
    fn set_up(self) -> (TestEnv, Option<(Worker, Nats)>) {
        let mut env = with_fake_harness(Backend::Namespace);
        let fleet = self.join(&mut env, &mut Vec::new());
        (env, fleet)
    }

    /// On a fleet, these options are the worker's, and are taken from the run.
    fn join(self, env: &mut TestEnv, options: &mut Vec<String>) -> Option<(Worker, Nats)> {
        let nats = (self == Self::Fleet).then(Nats::start)?;
        env.set("DYNOBOX_FLEET", nats.url());
        let options = std::mem::take(options);
        let options: Vec<_> = options.iter().map(String::as_str).chain(["--slots=4"]).collect();
        Some((Worker::start(&nats.url(), &options), nats))
    }

    fn run(self, project: &Project) -> Cmd {
        let isolation = if self == Self::Host { "host" } else { "sandbox" };
        project.dynobox(["run", "--jobs", "4", "--isolation", isolation])
    }
}

macro_rules! everywhere {
    ($($case:ident),*) => {
        mod host {
            $(#[test] fn $case() { super::$case(super::Site::Host) })*
        }
        mod sandbox {
            $(#[test] fn $case() { super::$case(super::Site::Sandbox) })*
        }
        mod fleet {
            $(#[test] fn $case() { super::$case(super::Site::Fleet) })*
        }
    };
}

everywhere!(files_and_commands, job_errors, cli_mocks, handlers, patch, http, secrets);

fn secrets(site: Site) {
    let (env, _fleet) = site.set_up();
    super::secrets::stay_out_of_reports(&env, |project| site.run(project));
}

fn files_and_commands(site: Site) {
    let (env, _fleet) = site.set_up();
    let skill = ".claude/skills/tidy é";
    let project = env.project("my äpp", &[(".gitignore", "ignored\n.claude\n")]);
    for file in ["notes/more.md", "../common.md", "tests/helper.sh", "tests/fixtures/ignored"] {
        project.write(format!("{skill}/{file}"), "first\n");
    }
    project.symlink(format!("{skill}/SKILL.md"), "../common.md");
    project.write_executable(format!("{skill}/tests/fixtures/bin/tool"), "#!/bin/sh\n");
    project.symlink(format!("{skill}/tests/fixtures/link"), "ignored");
    project.write(format!("{skill}/tests/a.dyno.yaml"), include_str!("dynos/files.yaml"));

    let report = Report::of(site.run(&project));
    report.assert_verdicts("holds", ".............");
    report.assert_verdicts("does not hold", "FFFFFFFFF");
    let job = report.job("holds");
    assert_eq!(job["setup"]["commands"].as_array().unwrap().len(), 8, "{job:#}");
    assert_eq!(job["harness"]["version"], "1.2.3");
    assert_eq!(job["artifacts"], serde_json::json!([]));
    let kept = report.job("does not hold")["artifacts"][0]["path"].as_str().unwrap();
    assert_eq!(std::fs::read_to_string(format!("{kept}/ignored")).unwrap(), "FIRST\n");
    let left: Vec<_> =
        env.root().join("tmp").read_dir().unwrap().map(|e| e.unwrap().path()).collect();
    assert_eq!(left, [std::path::Path::new(kept)]);
}

fn job_errors(site: Site) {
    let (env, _fleet) = site.set_up();
    let project = env.directory("app", &[("a.dyno.yaml", include_str!("dynos/errors.yaml"))]);
    let report = Report::of(site.run(&project).arg("--debug"));
    let advice =
        if site == Site::Host { "Install it" } else { "Add it to the sandbox with --with" };
    report.assert_job("setup", "setup_failed", &format!("`no-such-tool` was not found. {advice}"));
    report.assert_job(
        "verify",
        "assertion_failed",
        &format!("`no-such-tool` was not found. {advice}"),
    );
    report.assert_job("exits", "harness_failed", "exited with code 3");
    report.assert_job("cut off", "harness_failed", "stopped before the end");
    report.assert_job("limited", "harness_failed", r#""errorCause":"rate_limit""#);
    report.assert_job("floods", "harness_failed", "wrote over 64 MiB");
    report.assert_job("mocks itself", "harness_failed", "cannot be mocked");
    report.assert_job("stray line", "passed", "not JSON");
    report.assert_job("lingers", "passed", "did not exit after its last event");
    report.assert_job("hangs", "harness_failed", r#""errorCause":"timeout""#);
    report.assert_job("answers and hangs", "harness_failed", r#""errorCause":"timeout""#);
    let transcript = report.job("lingers")["debugLogPaths"]["transcript"].as_str().unwrap();
    assert!(std::fs::read_to_string(transcript).unwrap().contains("echo kept"));
}

fn cli_mocks(site: Site) {
    let (env, _fleet) = site.set_up();
    let project = env.directory("app", &[("a.dyno.yaml", include_str!("dynos/mocks.yaml"))]);
    let report = Report::of(site.run(&project));
    report.assert_verdicts("answers", "......");
    report.assert_job("answers", "passed", r#""cliMockCallCount":17,"harnessCliMockCallCount":16"#);
    report.assert_job("runs out", "harness_failed", "responses were exhausted");
    report.assert_job("runs out later", "assertion_failed", "responses were exhausted");
    report.assert_verdicts("runs out later", ".");
}

fn handlers(site: Site) {
    let (env, _fleet) = site.set_up();
    let project = env.project(
        "app",
        &[
            ("a.dyno.ts", include_str!("dynos/handlers.ts")),
            ("b.dyno.mjs", include_str!("dynos/crashes.mjs")),
            ("helper.ts", "export enum Greeting { Plain = 'hello' }"),
            ("check.mjs", "import fs from 'node:fs'; console.log(fs.readdirSync('sub').join())"),
        ],
    );
    let report = Report::of(site.run(&project).args(["--scenario", "uses files,throws,invalid"]));
    report.assert_verdicts("uses files", "....");
    report.assert_job("throws", "harness_failed", "out of order");
    report.assert_job("invalid", "harness_failed", "its result is invalid");

    let isolation = if site == Site::Host { "host" } else { "sandbox" };
    let report =
        Report::of(project.dynobox(["run", "b.dyno.mjs", "--jobs=1", "--isolation", isolation]));
    report.assert_job("exits", "harness_failed", "Node ended");
    report.assert_job("after exit", "passed", "");
    report.assert_job("spins", "harness_failed", "Timed out");
    report.assert_job("after spin", "passed", "");
}

fn patch(site: Site) {
    let (env, _fleet) = site.set_up();
    let project = env.directory("app", &[("a.dyno.yaml", include_str!("dynos/patch.yaml"))]);
    super::html::assert_patch(&project, site.run(&project), site == Site::Host);
}

fn http(site: Site) {
    let mut env = with_fake_harness(Backend::Namespace);
    let origin = Origin::new(env.root(), &["localhost", "real.test"]);
    let port = origin.listen("127.0.0.1:0");
    let mut arguments = Vec::new();
    if site == Site::Host {
        env.set("SSL_CERT_FILE", origin.root());
        env.set("NO_PROXY", "localhost,mock.test");
        env.set("REAL", format!("https://localhost:{port}"));
        // Should the proxy be passed by, the name still leads nowhere but here.
        env.set("PIN", "--resolve mock.test:443:127.0.0.1 --resolve fixed.test:80:127.0.0.1");
    } else {
        env.set("REAL", format!("https://real.test:{port}"));
        env.set("PIN", "--noproxy *.test");
        arguments.extend(
            ["real", "mock", "fixed"].map(|name| format!("--resolve={name}.test=127.0.0.1")),
        );
        arguments.push(format!("--ca-cert={}", origin.root().display()));
    }
    if site == Site::Fleet {
        // A job's endpoints do not open what the worker has pinned.
        arguments.push(format!("--allow=real.test:{port}"));
    }
    let _fleet = site.join(&mut env, &mut arguments);
    let project = env.directory("app", &[("a.dyno.mjs", include_str!("dynos/http.mjs"))]);
    let report = Report::of(site.run(&project).args(arguments));
    report.assert_verdicts("requests", ".......FFFF");
    report.assert_job("requests", "assertion_failed", r#""httpEventCount":3"#);
    report.assert_verdicts("bodies", ".....FF");
    report.assert_job("bodies", "assertion_failed", "cannot tell: a request's body was too large");
    report.assert_job("bad handler", "harness_failed", "status: expected an integer");
    assert_eq!(origin.take_seen().len(), 5);
}

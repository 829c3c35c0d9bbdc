//! A running `dynobox dashboard`, and a person who uses it through curl.

use serde_json::{Value, json};

use super::{Browser, Reply, between, curl};
use crate::{Cmd, Running, TestEnv};

/// A dashboard process. Dropping the value ends the server.
pub struct Dashboard<'a> {
    env: &'a TestEnv,
    server: Running,
    pub url: String,
}

impl<'a> Dashboard<'a> {
    pub fn start(env: &'a TestEnv, options: &[&str]) -> Self {
        let mut server =
            env.dynobox(["dashboard", "--listen", "127.0.0.1:0"]).args(options).spawn();
        server.expect("Listening on ");
        crate::wait_until("its last line", || {
            let output = server.output();
            output.ends_with('\n') && (output.contains("?code=") || output.contains("invite"))
        });
        let url = between(&server.output(), "Listening on ", "\n").into();
        Self { env, server, url }
    }

    pub fn output(&self) -> String {
        self.server.output()
    }

    /// The path of the sign-in link that `output` holds.
    pub fn link(output: &str) -> String {
        format!("/sign-in?code={}", between(output, "?code=", "\n"))
    }

    pub fn request(&self, path: &str) -> Cmd {
        curl(self.env, &format!("{}{path}", self.url))
    }

    /// Invites a person, and follows their link.
    pub fn sign_in(&self, email: &str) -> Session<'_> {
        let link = self.invite(email);
        let (path, form) = link.split_once('?').unwrap();
        let reply = Reply::to(self.request(path).args(["-d", form]));
        let cookie = between(&reply.head, "set-cookie: ", ";").to_owned();
        let page = Reply::to(self.request("/cli-auth").args(["-b", &cookie])).body;
        let proof = between(&page, r#"name="proof" value=""#, "\"").into();
        Session { dashboard: self, cookie, proof }
    }

    pub fn sign_in_browser(&self, browser: &Browser) {
        browser.open(&format!("{}{}", self.url, self.invite("reader@example.com")));
        browser.click("Sign in");
        browser.expect("Sign out");
    }

    fn invite(&self, email: &str) -> String {
        Self::link(&self.env.dynobox(["dashboard", "invite", email]).ok().stdout())
    }

    pub fn upload(&self, token: &str, body: impl Into<Vec<u8>>) -> Reply {
        let request = self.request("/runs").args(["--oauth2-bearer", token, "--json", "@-"]);
        Reply::to(request.input(body))
    }
}

pub struct Session<'a> {
    dashboard: &'a Dashboard<'a>,
    pub cookie: String,
    pub proof: String,
}

impl Session<'_> {
    pub fn request(&self, path: &str) -> Cmd {
        self.dashboard.request(path).args(["-b", &self.cookie])
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(path))
    }

    pub fn form(&self, path: &str) -> Cmd {
        self.request(path).args(["-d", &format!("proof={}", self.proof)])
    }

    pub fn token(&self) -> String {
        between(&Reply::to(self.form("/cli-auth")).body, r#"id="token">"#, "<").into()
    }
}

/// A minimal schema v4 upload for one scenario, with a passing or failing job for each element of
/// `passes`.
pub fn sample_upload(created_at: &str, passes: &[bool]) -> Value {
    let job = |(iteration, &passed): (u32, &bool)| {
        json!({
            "jobId": format!("a::scenario.sorts.codex.iteration.{iteration}"),
            "scenario": {"id": "a::scenario.sorts", "name": "sorts"},
            "harness": {"id": "codex", "version": null},
            "iteration": iteration + 1,
            "status": if passed { "passed" } else { "assertion_failed" },
            "passed": passed,
            "durationMs": 1200,
            "assertions": [
                {"assertionId": "a", "label": "l", "type": "anyOf", "passed": passed, "message": "m"},
            ],
            "diagnostics": [],
            "warnings": [],
        })
    };
    let (jobs, passed) = (passes.len(), passes.iter().filter(|&&passed| passed).count());
    let status = if passed == jobs { "passed" } else { "failed" };
    let totals = json!({
        "jobs": jobs, "passed": passed, "failed": jobs - passed, "warnings": 0, "durationMs": 1200 * jobs,
    });
    let jobs: Value = (0..).zip(passes).map(job).collect();
    json!({
        "schemaVersion": 4, "createdAt": created_at, "cliVersion": "1", "git": null,
        "status": status, "totals": totals,
        "dynos": [{"dynoPath": "a.dyno.yaml", "target": "notes", "status": status, "totals": totals, "jobs": jobs}],
    })
}

//! A session between `dynocap mcp` and the official client, which `client.mjs` wraps.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::symlink;
use std::process::{Child, ChildStdout, Stdio};

use dynocap_tests::{Cmd, TestEnv, binary, dev_tool};
use serde_json::{Value, json};

pub struct Session {
    client: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// `tools`, `version`, `instructions` and the server's `pid`.
    pub offer: Value,
}

impl Session {
    /// Add the server's arguments, directory and variables, and pass it to [`Self::start`].
    pub fn command(env: &TestEnv, negotiation: &str) -> Cmd {
        let script = env.root().join("client.mjs");
        if !script.exists() {
            fs::write(&script, include_str!("client.mjs")).unwrap();
            symlink(dev_tool("clients/node_modules"), env.root().join("node_modules")).unwrap();
        }
        env.command("node").arg(script).arg(negotiation).arg(binary("dynocap")).arg("mcp")
    }

    pub fn start(command: Cmd) -> Self {
        let mut command = command.stdin(Stdio::piped()).into_std();
        let mut client = command.stderr(Stdio::inherit()).spawn().unwrap();
        let lines = BufReader::new(client.stdout.take().unwrap()).lines();
        let mut session = Self { client, lines, offer: Value::Null };
        session.offer = session.next();
        session
    }

    /// Calls a tool, whose name is `dynocap_` and this, and does not wait.
    pub fn send(&mut self, tool: &str, arguments: Value) {
        self.write(&json!({"name": format!("dynocap_{tool}"), "arguments": arguments}));
    }

    pub fn cancel(&mut self) {
        self.write(&json!("cancel"));
        assert!(self.outcome()["rejected"].is_string());
    }

    /// The next outcome or `progress`.
    pub fn next(&mut self) -> Value {
        let line = self.lines.next().expect("the client is running").unwrap();
        let line: Value = serde_json::from_str(&line).unwrap();
        assert!(line["broken"].is_null(), "{line}");
        line
    }

    pub fn outcome(&mut self) -> Value {
        loop {
            let line = self.next();
            if line["progress"].is_null() {
                return line;
            }
        }
    }

    /// Requires success, and the same answer as text and as structured content.
    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        self.send(tool, arguments);
        let outcome = self.outcome();
        assert!(outcome["isError"] != true && outcome["rejected"].is_null(), "{outcome}");
        let text = outcome["content"][0]["text"].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), outcome["structuredContent"]);
        outcome["structuredContent"].clone()
    }

    /// Requires a failure that the model gets to read, with `cause` in it.
    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, cause: &str) -> String {
        self.send(tool, arguments.clone());
        let outcome = self.outcome();
        let text = outcome["content"][0]["text"].as_str().unwrap_or_default();
        assert!(outcome["isError"] == true && text.contains(cause), "{arguments}: {outcome}");
        text.to_owned()
    }

    fn write(&mut self, line: &Value) {
        writeln!(self.client.stdin.as_ref().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Waiting closes its stdin, and it then closes the server's.
        let _ = self.client.wait();
    }
}

//! A dashboard on loopback, a TLS proxy, a fake upload server, and their clients: curl and browsers.

mod browser;
mod dashboard;
mod engine;
mod proxy;
mod receiver;

use serde_json::Value;

pub use browser::Browser;
pub use dashboard::{Dashboard, Session, sample_upload};
pub use engine::Engine;
pub use proxy::TlsProxy;
pub use receiver::{Received, Receiver};

use crate::{Cmd, TestEnv};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// The status line and headers. Header names are in lower case, as hyper writes them.
    pub head: String,
    pub body: String,
}

impl Reply {
    /// Runs a command from [`curl`].
    #[track_caller]
    pub fn to(request: Cmd) -> Self {
        let output = request.ok().stdout();
        let (head, body) = output.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Self { status, head: head.into(), body: body.into() }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub fn curl(env: &TestEnv, url: &str) -> Cmd {
    env.command("curl").args(["-sSig", "--noproxy", "*", "-H", "expect:", url])
}

/// Returns the text between the first `start` and the next `end`.
#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
    found.unwrap_or_else(|| panic!("no {start:?}…{end:?} in {text}")).0
}

//! The log of a sandbox's most recent connections.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::lock;
use crate::policy::RefusalKind;
use crate::upstream::ConnectError;

const MAX_ENTRIES: usize = 4096;
const MAX_REASON_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Dns,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Allowed,
    Refused(String),
    /// The policy allowed the connection, but the server could not be reached or verified.
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    pub started_at_unix: i64,
    pub protocol: Protocol,
    pub host: String,
    pub port: u16,
    pub outcome: Outcome,
    /// Set if the outcome is `Refused`, except in a log that version 0.2.0 stored.
    #[serde(default)]
    pub refusal: Option<RefusalKind>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Whether the connection is still open. This field is not stored, because a log that is read
    /// from a file describes a machine that has stopped.
    #[serde(skip)]
    pub open: bool,
    pub intercepted: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    pub connections: Vec<Connection>,
    /// How many older connections were dropped.
    pub omitted: u64,
}

/// The log of a running gateway, to which connections are added.
#[derive(Default)]
pub struct Recorder(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    connections: VecDeque<Arc<Mutex<Connection>>>,
    omitted: u64,
}

impl Recorder {
    pub fn resume(log: Log) -> Self {
        let connections = log.connections.into_iter().map(|c| Arc::new(Mutex::new(c))).collect();
        Self(Mutex::new(Recent { connections, omitted: log.omitted }))
    }

    pub fn open(&self, protocol: Protocol, host: &impl ToString, port: u16) -> OpenConnection {
        let connection = Arc::new(Mutex::new(Connection {
            started_at_unix: jiff::Timestamp::now().as_second(),
            protocol,
            host: host.to_string(),
            port,
            outcome: Outcome::Allowed,
            refusal: None,
            sent_bytes: 0,
            received_bytes: 0,
            open: true,
            intercepted: false,
        }));
        let mut recent = lock(&self.0);
        if recent.connections.len() >= MAX_ENTRIES {
            recent.connections.pop_front();
            recent.omitted += 1;
        }
        recent.connections.push_back(connection.clone());
        OpenConnection(connection)
    }

    pub fn snapshot(&self) -> Log {
        let recent = lock(&self.0);
        let connections = recent.connections.iter().map(|c| lock(c).clone()).collect();
        Log { connections, omitted: recent.omitted }
    }
}

/// A handle for updating one connection's log entry. Dropping the handle marks the entry as closed.
pub struct OpenConnection(Arc<Mutex<Connection>>);

impl OpenConnection {
    pub fn sent(&self, bytes: usize) {
        lock(&self.0).sent_bytes += bytes as u64;
    }

    pub fn received(&self, bytes: usize) {
        lock(&self.0).received_bytes += bytes as u64;
    }

    pub fn intercepted(&self) {
        lock(&self.0).intercepted = true;
    }

    pub fn fail(&self, error: &ConnectError) {
        // The error may quote a server's certificate, so its text is not trusted.
        let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
        let reason = error.to_string().chars().take(MAX_REASON_CHARS).map(printable).collect();
        let mut entry = lock(&self.0);
        (entry.outcome, entry.refusal) = match error {
            ConnectError::Refused(refusal) => (Outcome::Refused(reason), Some(refusal.kind())),
            _ => (Outcome::Failed(reason), None),
        };
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        lock(&self.0).open = false;
    }
}

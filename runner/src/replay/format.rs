//! The file format of a recording. It is JSON, with multi-line text split into lists of lines to
//! keep diffs readable.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::inputs::Inputs;
use super::routes::RecordedRoute;
use crate::json::{Visit, each_text};
use crate::redact::texts::{keys, members};

pub const FORMAT: &str = "dynobox.recording.v1";
const LINES: &str = "$lines";
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    pub format: String,
    pub job: String,
    pub harness_version: Option<String>,
    pub routes: Vec<RecordedRoute>,
    /// The variables that `--secret` named. A replay gives the guest the same placeholders.
    pub secret_variables: Vec<String>,
    /// The names of the markers for secrets that appear in the dyno itself.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub mentioned: BTreeSet<String>,
    /// Each `host:port` that received a request.
    pub hosts: BTreeSet<String>,
    /// Hosts that the job tried to reach without completing a request.
    pub unreached: BTreeSet<String>,
    pub inputs: Inputs,
    /// The agent's instruction files that setup commands or the harness's settings added.
    pub after_setup: Inputs,
    pub conversation: Vec<Turn>,
    pub requests: Vec<Fetch>,
}

/// One request to the model.
#[derive(Serialize, Deserialize)]
pub struct Turn {
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Continues>,
    /// The request's parts by name, without the parts that `continues` covers.
    pub request: Map<String, Value>,
    pub response: Option<Response>,
}

/// Says that a request starts with the first `parts` parts of an earlier turn. Those parts are not
/// stored again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Continues {
    /// The earlier turn's number, counted from 1.
    pub turn: usize,
    pub parts: usize,
}

/// A request that is not a model turn.
#[derive(Serialize, Deserialize)]
pub struct Fetch {
    pub request: Request,
    pub response: Option<Response>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub method: String,
    pub url: String,
    /// Only the headers that select among a URL's responses are stored.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The body if it is short text, and otherwise the body's digest.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub body: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Response {
    pub status: u16,
    /// Each header has the form `name: value`.
    pub headers: Vec<String>,
    pub body: Body,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub broke_off: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Body {
    Text(String),
    /// Server-sent events, each named by its `type`.
    Events(Vec<Value>),
    /// The name of a file in the `bodies` directory.
    Sha256(String),
    /// The name of a file in `bodies` whose secrets are replaced with markers.
    Redacted(String),
    /// A file in `bodies` with an encrypted archive. The key is made from the named `secrets`,
    /// which the archive contains.
    Encrypted {
        sha256: String,
        salt: String,
        secrets: Vec<String>,
    },
}

impl Body {
    /// The name of the body's file in the `bodies` directory, or `None` for an inline body.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Sha256(sha256) | Self::Redacted(sha256) | Self::Encrypted { sha256, .. } => {
                Some(sha256)
            }
            Self::Text(_) | Self::Events(_) => None,
        }
    }
}

impl Response {
    fn each_text(&mut self, visit: Visit) {
        self.headers.iter_mut().for_each(&mut *visit);
        match &mut self.body {
            Body::Text(text) => visit(text),
            Body::Events(events) => events.iter_mut().for_each(|event| each_text(event, visit)),
            Body::Sha256(_) | Body::Redacted(_) | Body::Encrypted { .. } => {}
        }
    }
}

impl Recording {
    /// Visits every text that comes from the job or from its traffic.
    pub fn each_text(&mut self, visit: Visit) {
        self.harness_version.iter_mut().for_each(&mut *visit);
        members(&mut self.hosts, visit);
        members(&mut self.unreached, visit);
        for inputs in [&mut self.inputs, &mut self.after_setup] {
            keys(inputs, visit);
            inputs.values_mut().for_each(&mut *visit);
        }
        for Turn { url, request, response, continues: _ } in &mut self.conversation {
            visit(url);
            request.values_mut().for_each(|part| each_text(part, visit));
            response.iter_mut().for_each(|response| response.each_text(visit));
        }
        for Fetch { request: Request { method, url, headers, body }, response } in
            &mut self.requests
        {
            [method, url, body].into_iter().chain(headers.values_mut()).for_each(&mut *visit);
            response.iter_mut().for_each(|response| response.each_text(visit));
        }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let mut text = String::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        check_size(text.len())?;
        let mut value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        if value["format"] != FORMAT {
            let found = crate::text::shorten(&value["format"].to_string(), 60);
            return Err(io::Error::other(format!(
                "its format is {found}, and this dynobox reads \"{FORMAT}\""
            )));
        }
        join_lines(&mut value);
        serde_path_to_error::deserialize(value).map_err(io::Error::other)
    }

    /// Writes the recording atomically, so that a failure leaves an earlier recording intact.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut value = serde_json::to_value(self)?;
        split_lines(&mut value);
        let text = format!("{value:#}\n");
        check_size(text.len())?;
        let mut file = new_file(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        Ok(file.persist(path).map(drop)?)
    }
}

/// Creates a temporary file with the permissions of an ordinary file.
pub fn new_file(directory: &Path) -> io::Result<tempfile::NamedTempFile> {
    fs::create_dir_all(directory)?;
    tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(directory)
}

fn check_size(bytes: usize) -> io::Result<()> {
    if bytes as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}

fn split_lines(value: &mut Value) {
    match value {
        Value::String(text) if text.trim_end().contains('\n') => {
            *value = json!({LINES: Vec::from_iter(text.split('\n'))});
        }
        Value::Array(items) => items.iter_mut().for_each(split_lines),
        Value::Object(members) => members.values_mut().for_each(split_lines),
        _ => {}
    }
}

fn join_lines(value: &mut Value) {
    let lines = value.get(LINES).and_then(Value::as_array);
    match lines.and_then(|lines| lines.iter().map(Value::as_str).collect::<Option<Vec<_>>>()) {
        Some(lines) => *value = lines.join("\n").into(),
        None => match value {
            Value::Array(items) => items.iter_mut().for_each(join_lines),
            Value::Object(members) => members.values_mut().for_each(join_lines),
            _ => {}
        },
    }
}

//! The Node process that imports a JavaScript or TypeScript dyno, and then runs the dyno's
//! handlers.
//!
//! Each dyno file has its own process, so a handler that crashes or hangs cannot affect the jobs of
//! other files. The process runs `js/host.mjs`. It exchanges lines of JSON with the runner over a
//! socket on stdin, so the dyno is free to print to stdout.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::read_source;
use crate::dyno::HandlerId;
use crate::dyno::document::{Location, Node, Problem, Value};

const LOAD_LIMIT: Duration = Duration::from_secs(60);
const HANDLER_LIMIT: Duration = Duration::from_secs(30);
const PING_LIMIT: Duration = Duration::from_secs(3);
const FILES: [(&str, &str); 9] = [
    ("host.mjs", include_str!("../../../js/host.mjs")),
    ("hooks.mjs", include_str!("../../../js/hooks.mjs")),
    ("confine.mjs", include_str!("../../../js/confine.mjs")),
    ("sdk.mjs", include_str!("../../../js/sdk.mjs")),
    ("bundled.mjs", include_str!("../../../js/bundled.mjs")),
    ("check.mjs", include_str!("../../../js/check.mjs")),
    ("compiler.mjs", include_str!("../../../js/compiler.mjs")),
    ("encode.mjs", include_str!("../../../js/encode.mjs")),
    ("ir.mjs", include_str!("../../../js/ir.mjs")),
];

/// A temporary directory with the bundled JavaScript. The directory lives as long as any script.
pub struct Sdk(tempfile::TempDir);

impl Sdk {
    pub fn unpack() -> Result<Arc<Self>, Problem> {
        let unpack = || {
            let directory = tempfile::Builder::new().prefix("dynobox-sdk-").tempdir()?;
            FILES
                .iter()
                .try_for_each(|(name, text)| std::fs::write(directory.path().join(name), text))?;
            io::Result::Ok(Arc::new(Self(directory)))
        };
        unpack().map_err(|error| Problem::at(None, format!("cannot unpack the SDK: {error}")))
    }
}

/// The directories that a handler may access through `node:fs` when its input comes from a guest.
#[derive(Debug, Serialize)]
pub struct Confinement {
    pub write: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
}

pub struct Script {
    sdk: Arc<Sdk>,
    file: PathBuf,
    project: PathBuf,
    process: tokio::sync::Mutex<Arc<Process>>,
}

impl Script {
    /// Returns the file's default export. Also returns the script if the file has handlers to run.
    pub(super) async fn load(
        sdk: Arc<Sdk>,
        file: &Path,
        cwd: &Path,
    ) -> Result<(Node, Option<Arc<Self>>), Problem> {
        let (process, mut loaded) = Process::start(&sdk, file).await?;
        let script = Self {
            sdk,
            file: file.into(),
            project: super::project_root(file, cwd),
            process: Arc::new(process).into(),
        };
        Ok((decode(loaded["config"].take()), (loaded["handlers"] != 0).then(|| Arc::new(script))))
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    pub async fn call(
        &self,
        handler: HandlerId,
        input: Json,
        confinement: Option<Confinement>,
    ) -> Result<Json, Problem> {
        let request = json!({"handler": handler, "input": input, "confinement": confinement});
        self.healthy().await?.ask(request, HANDLER_LIMIT).await
    }

    /// Returns the Node process. The process is restarted first if an earlier handler ended it or
    /// made it hang.
    async fn healthy(&self) -> Result<Arc<Process>, Problem> {
        let mut process = self.process.lock().await;
        let is_suspect = process.outbox.is_closed()
            || process.waiting.lock().unwrap().values().any(|caller| caller.is_closed());
        if is_suspect && process.ask(json!({}), PING_LIMIT).await.is_err() {
            *process = Arc::new(Process::start(&self.sdk, &self.file).await?.0);
        }
        Ok(process.clone())
    }
}

type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Result<Json, Problem>>>>>;

struct Process {
    outbox: mpsc::UnboundedSender<Json>,
    waiting: Waiting,
    next_id: AtomicU64,
    _exchange: AbortOnDropHandle<io::Result<()>>,
    _child: tokio::process::Child,
}

#[derive(Deserialize)]
struct Incoming {
    id: u64,
    /// A TypeScript file that Node asks the runner to transpile. A message without this field is
    /// the response to a request from the runner.
    transpile: Option<PathBuf>,
    error: Option<String>,
    #[serde(rename = "place")]
    location: Option<Location>,
    #[serde(default)]
    result: Json,
}

impl Process {
    async fn start(sdk: &Sdk, file: &Path) -> Result<(Self, Json), Problem> {
        let process = Self::spawn(sdk).map_err(|error| {
            Problem::at(None, format!("this dyno needs Node 20.6 or later on PATH ({error})"))
        })?;
        let program = std::env::current_exe().unwrap_or_else(|_| "dynobox".into());
        let request = json!({"load": file.to_string_lossy(), "program": program.to_string_lossy()});
        let loaded = process.ask(request, LOAD_LIMIT).await?;
        Ok((process, loaded))
    }

    fn spawn(sdk: &Sdk) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let child = tokio::process::Command::new("node")
            .arg("--enable-source-maps")
            .arg(sdk.0.path().join("host.mjs"))
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .kill_on_drop(true)
            .spawn()?;
        let socket = UnixStream::from_std(ours)?;
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let waiting = Waiting::default();
        let exchange = tokio::spawn(exchange(socket, outbox.clone(), outgoing, waiting.clone()));
        let _exchange = AbortOnDropHandle::new(exchange);
        Ok(Self { outbox, waiting, next_id: 0.into(), _exchange, _child: child })
    }

    async fn ask(&self, mut request: Json, limit: Duration) -> Result<Json, Problem> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (caller, answer) = oneshot::channel();
        self.waiting.lock().unwrap().insert(id, caller);
        request["id"] = id.into();
        let answered = async {
            self.outbox.send(request).ok()?;
            tokio::select! {
                biased;
                answer = answer => answer.ok(),
                () = self.outbox.closed() => None,
            }
        };
        match timeout(limit, answered).await {
            Ok(Some(answer)) => answer,
            Ok(None) => Err(Problem::at(None, "Node ended without an answer")),
            Err(_) => Err(Problem::at(None, format!("no answer in {} seconds", limit.as_secs()))),
        }
    }
}

async fn exchange(
    mut socket: UnixStream,
    outbox: mpsc::UnboundedSender<Json>,
    mut outgoing: mpsc::UnboundedReceiver<Json>,
    waiting: Waiting,
) -> io::Result<()> {
    let (reader, mut writer) = socket.split();
    let write = async {
        while let Some(message) = outgoing.recv().await {
            writer.write_all(format!("{message}\n").as_bytes()).await?;
        }
        Ok(())
    };
    let read = async {
        let mut lines = BufReader::new(reader).lines();
        while let Some(line) = lines.next_line().await? {
            let Incoming { id, transpile, error, location, result } = serde_json::from_str(&line)?;
            if let Some(path) = transpile {
                outbox.send(transpiled(id, &path)).ok();
            } else if let Some(caller) = waiting.lock().unwrap().remove(&id) {
                caller
                    .send(error.map_or(Ok(result), |error| Err(Problem::at(location, error))))
                    .ok();
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = write => ended,
        ended = read => ended,
    }
}

fn transpiled(id: u64, path: &Path) -> Json {
    match read_source(path).map(|source| dynobox_typescript::transpile(path, &source)) {
        Ok(Ok(code)) => json!({"transpiled": id, "code": code}),
        Ok(Err(e)) => json!({"transpiled": id, "error": e.message, "place": [e.line, e.column]}),
        Err(problem) => json!({"transpiled": id, "error": problem.message, "place": [1, 1]}),
    }
}

/// Decodes the output of `js/encode.mjs`. Values that JSON cannot represent are stored under keys
/// that start with NUL.
pub fn decode(json: Json) -> Node {
    let mut location = None;
    let value = match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(value),
        Json::Number(value) => Value::Number(value),
        Json::String(value) => Value::String(value),
        Json::Array(items) => Value::List(items.into_iter().map(decode).collect()),
        Json::Object(mut object) => {
            location = take(&mut object, "\0place");
            if let Some((source, flags)) = take(&mut object, "\0regex") {
                Value::Regex { source, flags }
            } else if let Some(id) = take(&mut object, "\0function") {
                Value::Function(id)
            } else if let Some(words) = take(&mut object, "\0other") {
                Value::Other(words)
            } else {
                Value::Map(object.into_iter().map(|(key, value)| (key, decode(value))).collect())
            }
        }
    };
    Node { value, location }
}

fn take<T: serde::de::DeserializeOwned>(
    object: &mut serde_json::Map<String, Json>,
    key: &str,
) -> Option<T> {
    serde_json::from_value(object.shift_remove(key)?).ok()
}

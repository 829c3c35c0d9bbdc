//! Serves a job's MCP mocks over streamable HTTP on loopback, and connects the harness to them.

mod protocol;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dynocap_client::archive::GeneratedArchive;
use dynocap_harness::mcp::{self, McpServer};
use dynocap_harness::{Conversation, Launch};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::address::is_loopback;
use crate::evidence::{Cause, JobError, McpFailure, McpLog};
use crate::plan::Job;
use crate::run::site::{JobEnvironment, SiteError};
use protocol::Mocks;

const MAX_REQUEST_BYTES: usize = 256 << 10;
const MAX_CONNECTIONS: usize = 64;
const REQUEST_TIME: Duration = Duration::from_secs(30);

pub struct McpMocks {
    pub servers: Vec<McpServer>,
    mocks: Arc<Mutex<Mocks>>,
    _listening: AbortOnDropHandle<()>,
}

impl McpMocks {
    /// Returns `None` for a job without MCP mocks.
    pub async fn start(
        job: &Job,
        environment: &dyn JobEnvironment,
    ) -> Result<Option<Self>, SiteError> {
        if job.spec.mcp_mocks.is_empty() {
            return Ok(None);
        }
        // Other users of this machine can reach the port, so the servers' paths start with a secret.
        let random = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
        let root =
            format!("/{}/", hex::encode(random.expect("the system has randomness").expose()));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = environment.expose_port(listener.local_addr()?.port()).await?;
        let servers = job.spec.mcp_mocks.iter().map(|(name, mock)| McpServer {
            name: name.clone(),
            url: format!("http://127.0.0.1:{port}{root}{name}"),
            tools: mock.tools.keys().cloned().collect(),
        });
        let (servers, mocks) = (servers.collect(), Arc::new(Mutex::new(Mocks::new(job))));
        let listening = AbortOnDropHandle::new(tokio::spawn(listen(listener, root, mocks.clone())));
        Ok(Some(Self { servers, mocks, _listening: listening }))
    }

    pub async fn connect(
        &self,
        job: &Job,
        environment: &dyn JobEnvironment,
        launch: &mut Launch,
    ) -> Result<(), JobError> {
        let (directory, name) = (&environment.layout().scratch_dir, mcp::file_name(job.harness.id));
        let text =
            mcp::connect(job.harness.id, &self.servers, &format!("{directory}/{name}"), launch)
                .map_err(|error| JobError::new(Cause::Mock, error))?;
        let mut files = GeneratedArchive::default();
        let tar = files.file(name, 0o600, text.as_bytes()).and_then(|()| files.finish());
        Ok(environment.unpack(tar.map_err(SiteError::from)?, directory).await?)
    }

    /// Returns the log, and a diagnostic for each failure. `conversation` is `None` if the harness
    /// failed.
    pub fn finish(self, conversation: Option<&Conversation>) -> (McpLog, Vec<String>) {
        self.mocks.lock().unwrap().finish(conversation)
    }
}

async fn listen(listener: TcpListener, root: String, mocks: Arc<Mutex<Mocks>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        if connections.len() == MAX_CONNECTIONS {
            let why = format!("The MCP mocks got over {MAX_CONNECTIONS} connections at once.");
            mocks.lock().unwrap().fail(McpFailure::LimitExceeded, why);
            continue;
        }
        let (root, mocks) = (root.clone(), mocks.clone());
        let service = hyper::service::service_fn(move |request| {
            let (root, mocks) = (root.clone(), mocks.clone());
            async move {
                let (status, body) = respond(request, &root, &mocks).await;
                let response = Response::builder().status(status);
                let response = response.header(header::CONTENT_TYPE, "application/json").body(body);
                Ok::<_, Infallible>(response.expect("the header is valid"))
            }
        });
        let server = hyper::server::conn::http1::Builder::new();
        connections.spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    request: Request<Incoming>,
    root: &str,
    mocks: &Mutex<Mocks>,
) -> (StatusCode, String) {
    let (head, body) = request.into_parts();
    let server = head.uri.path().strip_prefix(root).filter(|it| mocks.lock().unwrap().has(it));
    let is_foreign = |name, scheme| {
        let url = head.headers.get(name).map(|it| format!("{scheme}{}", it.to_str().unwrap_or("")));
        url.is_some_and(|url| !url.parse().is_ok_and(|url| is_loopback(&url)))
    };
    let bare = |status| (status, String::new());
    let Some(server) = server else { return bare(StatusCode::NOT_FOUND) };
    if is_foreign(header::HOST, "http://") || is_foreign(header::ORIGIN, "") {
        return bare(StatusCode::FORBIDDEN);
    }
    if head.method != Method::POST {
        return bare(StatusCode::METHOD_NOT_ALLOWED);
    }
    let body =
        tokio::time::timeout(REQUEST_TIME, Limited::new(body, MAX_REQUEST_BYTES).collect()).await;
    let mocks = &mut *mocks.lock().unwrap();
    match body {
        Ok(Ok(body)) => mocks.answer(server, &body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let why = format!(
                "The MCP mock `{server}` got a request of over {} KiB.",
                MAX_REQUEST_BYTES >> 10
            );
            mocks.fail(McpFailure::LimitExceeded, why);
            bare(StatusCode::PAYLOAD_TOO_LARGE)
        }
        // The harness has exited in the middle of a notification, or of a call that the transcript
        // then shows.
        Ok(Err(_)) => bare(StatusCode::BAD_REQUEST),
        Err(_) => {
            let why = format!("A request to the MCP mock `{server}` did not arrive whole.");
            mocks.fail(McpFailure::ProtocolFailed, why);
            bare(StatusCode::REQUEST_TIMEOUT)
        }
    }
}

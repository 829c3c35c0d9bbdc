//! Stand-ins for the services behind subscriptions, under their real names in an isolated network.
//!
//! Their paths and answers follow the source of the harnesses that call them. A request for a
//! completion is passed on to a [`ScriptedModel`].

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::ScriptedModel;
use crate::network::{IsolatedNetwork, Seen, tls_acceptor};

const HOSTS: [&str; 5] =
    ["api.anthropic.com", "api.openai.com", "auth.openai.com", "chatgpt.com", "opencode.ai"];

pub struct Services {
    state: Arc<State>,
    root: PathBuf,
    _model: ScriptedModel,
    _runtime: Runtime,
}

struct State {
    model_address: String,
    seen: Mutex<Vec<Seen>>,
}

impl Services {
    /// The id of the ChatGPT account that every token belongs to.
    pub const ACCOUNT: &str = "account-of-the-test";
    /// The access token that a refresh token is traded for.
    pub const RENEWED_TOKEN: &str = "canary-renewed-access-token";

    /// Starts the services, and writes the certificate of their CA into `directory`.
    pub fn start(network: &IsolatedNetwork, directory: &Path, model: ScriptedModel) -> Self {
        HOSTS.iter().for_each(|host| network.point(host, IsolatedNetwork::PUBLIC));
        let (tls, root) = tls_acceptor(directory, &HOSTS, &["http/1.1"]);
        let (runtime, state) = (
            Runtime::new().unwrap(),
            Arc::new(State {
                model_address: model.url().replace("http://", ""),
                seen: Mutex::default(),
            }),
        );
        let listener = runtime.block_on(TcpListener::bind((IsolatedNetwork::PUBLIC, 443))).unwrap();
        let served = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, state) = (tls.clone(), served.clone());
                tokio::spawn(async move {
                    let Ok(stream) = tls.accept(stream).await else { return };
                    let service =
                        hyper::service::service_fn(|request| state.clone().respond(request));
                    let server = hyper::server::conn::http1::Builder::new();
                    let _ = server.serve_connection(TokioIo::new(stream), service).await;
                });
            }
        });
        Self { state, root, _model: model, _runtime: runtime }
    }

    /// The CA's certificate.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The requests since the last call. Each line has the method, the host and the path.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.state.seen.lock().unwrap())
    }
}

impl State {
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> hyper::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let mut body = body.collect().await?.to_bytes();
        if head.headers.get("content-encoding").is_some_and(|it| it == "zstd") {
            body = zstd::decode_all(&body[..]).unwrap().into();
        }
        let line = format!(
            "{} {}{}",
            head.method,
            head.headers["host"].to_str().unwrap(),
            head.uri.path()
        );
        self.seen.lock().unwrap().push(Seen { line: line.clone(), headers: head.headers });
        let (status, answer) = match &*line {
            "POST chatgpt.com/backend-api/codex/responses" | "POST api.openai.com/v1/responses" => {
                return self.complete("/v1/responses", body).await;
            }
            "POST api.anthropic.com/v1/messages"
            | "POST opencode.ai/inference/go/anthropic/v1/messages" => {
                return self.complete("/v1/messages", body).await;
            }
            // This status makes a harness give up WebSockets.
            "GET chatgpt.com/backend-api/codex/responses" => (426, json!({})),
            "GET auth.openai.com/api/accounts/v1/user-auth-credential/whoami" => (
                200,
                json!({
                    "email": "test@example.com", "chatgpt_user_id": "user", "chatgpt_plan_type": "business",
                    "chatgpt_account_id": Services::ACCOUNT, "chatgpt_account_is_fedramp": false,
                }),
            ),
            "GET chatgpt.com/backend-api/wham/accounts/check" => (
                200,
                json!({"accounts": [{
                    "id": Services::ACCOUNT, "workspace_backend_origin": "https://chatgpt.com",
                    "account_routing_override": "NO_CONSTRAINT",
                }]}),
            ),
            "GET chatgpt.com/backend-api/wham/config/bundle" => (200, json!({})),
            "POST auth.openai.com/api/accounts/oauth/token" => (
                200,
                json!({
                    "access_token": Services::RENEWED_TOKEN, "refresh_token": "canary-second-refresh-token",
                    "expires_in": 3600, "scope": "chatgpt.tokens.use.direct",
                }),
            ),
            _ => (404, json!({})),
        };
        let response =
            Response::builder().status(status).header("content-type", "application/json");
        Ok(response.body(answer.to_string().into()).unwrap())
    }

    async fn complete(&self, path: &str, body: Bytes) -> hyper::Result<Response<Full<Bytes>>> {
        let stream = TcpStream::connect(&self.model_address).await.unwrap();
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response =
            sender.send_request(Request::post(path).body(Full::new(body)).unwrap()).await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes().into()))
    }
}

//! The API that `login`, `whoami` and `--save-run` call. It accepts a token, and never a cookie.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use dynobox_runner::blocking;
use dynobox_runner::report::upload::schema::{Invalid, MAX_BYTES, Run, VIEW_FEATURE};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::App;
use crate::error::ApiError;
use crate::store::{SecretKind, SecretOwner};

const BODY_TIME_LIMIT: Duration = Duration::from_secs(120);
const DISCARD_TIME_LIMIT: Duration = Duration::from_secs(10);

pub async fn identity(State(app): State<App>, headers: HeaderMap) -> Result<Json<Value>, ApiError> {
    let SecretOwner { person, email, .. } = bearer(&app, &headers).await?;
    let identity = json!({"email": email, "provider": "dynobox", "subjectId": person.to_string()});
    Ok(Json(json!({"identity": identity, "accepts": [VIEW_FEATURE]})))
}

pub async fn upload(
    State(app): State<App>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let mut chunks = body.into_data_stream();
    let received = receive(&app, &headers, &mut chunks).await;
    if received.is_err() {
        // Read the rest of the body. A client that is disconnected while sending misses the error.
        let rest = async move { while let Some(Ok(_)) = chunks.next().await {} };
        tokio::spawn(timeout(DISCARD_TIME_LIMIT, rest));
    }
    let (owner, json) = received?;
    let run = blocking(move || Run::parse(&json)).await;
    let run = run.map_err(|invalid| ApiError::Upload(StatusCode::BAD_REQUEST, invalid))?;
    let id = app.store.add_run(owner.email, run).await?;
    let reply = json!({"id": id.to_string(), "url": format!("{}runs/{id}", app.url)});
    Ok((StatusCode::CREATED, Json(reply)))
}

async fn receive(
    app: &App,
    headers: &HeaderMap,
    chunks: &mut BodyDataStream,
) -> Result<(SecretOwner, Vec<u8>), ApiError> {
    let owner = bearer(app, headers).await?;
    let refuse = |status, problem: &str| ApiError::Upload(status, Invalid::new("body", problem));
    let read = async {
        let mut json = Vec::new();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| refuse(StatusCode::BAD_REQUEST, "it was cut off"))?;
            if json.len() + chunk.len() > MAX_BYTES {
                return Err(ApiError::Upload(StatusCode::PAYLOAD_TOO_LARGE, Invalid::too_large()));
            }
            json.extend_from_slice(&chunk);
        }
        Ok(json)
    };
    let json = timeout(BODY_TIME_LIMIT, read).await;
    Ok((owner, json.map_err(|_| refuse(StatusCode::REQUEST_TIMEOUT, "it took over two minutes"))??))
}

async fn bearer(app: &App, headers: &HeaderMap) -> Result<SecretOwner, ApiError> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let words = value.and_then(|value| value.split_once(' '));
    let (_, token) = (words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")))
        .ok_or(ApiError::InvalidToken)?;
    match app.store.find_owner(SecretKind::Token, token.trim()).await? {
        Some(owner) if owner.is_expired => Err(ApiError::ExpiredToken),
        owner => owner.ok_or(ApiError::InvalidToken),
    }
}

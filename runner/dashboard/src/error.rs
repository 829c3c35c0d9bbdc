//! The errors of pages and API calls, and the HTTP response for each.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use dynobox_runner::report::upload::schema::Invalid;
use dynobox_runner::text::note;
use maud::html;
use serde_json::json;

use crate::layout;
use crate::store::StoreError;

const STORE_FAILED: &str = "The dashboard's database failed. Its output says why.";

/// An error that is shown as a page in a browser.
pub enum PageError {
    SignedOut,
    UsedOrExpiredLink,
    CrossSite,
    NotFound,
    Store(StoreError),
}

impl From<StoreError> for PageError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let invite = html! {
            p { "Signing in takes a link. Whoever runs this dashboard makes one with:" }
            p.command { code { "dynobox dashboard invite you@example.com" } }
        };
        let (status, title, advice) = match self {
            Self::SignedOut => (StatusCode::UNAUTHORIZED, "You are not signed in", invite),
            Self::UsedOrExpiredLink => {
                (StatusCode::UNAUTHORIZED, "This link is used or expired", invite)
            }
            Self::CrossSite => (
                StatusCode::FORBIDDEN,
                "This form was not accepted",
                html! { p { "It came from another site or an earlier sign-in. Reload its page." } },
            ),
            Self::NotFound => (
                StatusCode::NOT_FOUND,
                "There is no such page",
                html! { p { a href="/" { "See the list of runs" } } },
            ),
            Self::Store(error) => {
                note(&format!("error: {error}"));
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "Something failed",
                    html! { p { (STORE_FAILED) } },
                )
            }
        };
        let main = html! { h1 { (title) } (advice) };
        (status, layout::render(title, html! {}, main)).into_response()
    }
}

/// An error that is returned as JSON to a program.
pub enum ApiError {
    InvalidToken,
    ExpiredToken,
    Upload(StatusCode, Invalid),
    Store(StoreError),
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = |code, message| Json(json!({"error": {"code": code, "message": message}}));
        let unauthorized = |body| {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
        };
        match self {
            Self::InvalidToken => {
                unauthorized(body("invalid_token", "The token is missing, invalid or revoked."))
            }
            Self::ExpiredToken => unauthorized(body("token_expired", "The token has expired.")),
            Self::Upload(status, invalid) => {
                let (message, field) = (invalid.to_string(), invalid.field);
                let error = json!({"code": "invalid_upload", "message": message, "field": field});
                (status, Json(json!({"error": error}))).into_response()
            }
            Self::Store(error) => {
                note(&format!("error: {error}"));
                (StatusCode::INTERNAL_SERVER_ERROR, body("internal", STORE_FAILED)).into_response()
            }
        }
    }
}

//! The errors of pages and API calls, and the HTTP response for each.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use dynobox_runner::report::upload::schema::Invalid;
use dynobox_runner::text::note;
use maud::{Markup, html};
use serde_json::json;

use crate::store::StoreError;

const STORE_FAILED: &str = "The dashboard's database failed. Its output says why.";

/// An error that is shown as a page in a browser.
#[derive(Clone, Copy)]
pub enum PageError {
    SignedOut,
    UsedOrExpiredLink,
    CrossSite,
    NotFound,
    NotTwoRuns,
    NotYourRun(i64),
    Store,
}

impl From<StoreError> for PageError {
    fn from(error: StoreError) -> Self {
        note(&format!("error: {error}"));
        Self::Store
    }
}

impl PageError {
    /// Returns the page's title and its advice.
    pub fn describe(self) -> (&'static str, Markup) {
        let command =
            |advice, command: &str| html! { p { (advice) } p.command { code { (command) } } };
        let invite = command(
            "Signing in takes a link. Whoever runs this dashboard makes one with:",
            "dynobox dashboard invite you@example.com",
        );
        let list = html! { p { a href="/" { "See the list of runs" } } };
        match self {
            Self::SignedOut => ("You are not signed in", invite),
            Self::UsedOrExpiredLink => ("This link is used or expired", invite),
            Self::CrossSite => (
                "This form was not accepted",
                html! { p { "It came from another site or an earlier sign-in. Reload its page." } },
            ),
            Self::NotFound => ("There is no such page", list),
            Self::NotTwoRuns => ("Tick exactly two runs to compare", list),
            Self::NotYourRun(id) => (
                "Someone else saved this run",
                command(
                    "Whoever runs this dashboard can delete it with:",
                    &format!("dynobox dashboard delete {id}"),
                ),
            ),
            Self::Store => ("Something failed", html! { p { (STORE_FAILED) } }),
        }
    }
}

/// The response only carries the error. A middleware that knows the visitor renders its page.
impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::SignedOut | Self::UsedOrExpiredLink => StatusCode::UNAUTHORIZED,
            Self::CrossSite | Self::NotYourRun(_) => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::NotTwoRuns => StatusCode::BAD_REQUEST,
            Self::Store => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Extension(self)).into_response()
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

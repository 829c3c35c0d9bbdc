//! The dashboard: a web server that stores uploaded runs and shows them to signed-in users.
//!
//! `api` serves the command line, which sends a token. `pages` serves browsers, whose sessions
//! `access` checks. All data is in one SQLite file, the [`Store`].

mod access;
mod api;
mod error;
mod pages;
mod store;
mod uploaded;

use std::io;
use std::sync::Arc;

use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;
use url::Url;

pub use store::{Email, Store, StoreError};

#[derive(Clone)]
struct App {
    store: Store,
    /// The URL at which users reach the dashboard, which may be the URL of a proxy.
    url: Arc<Url>,
}

/// Serves the dashboard. Returns only if the listener fails.
pub async fn serve(listener: TcpListener, store: Store, url: Url) -> io::Result<()> {
    let app = App { store, url: url.into() };
    let pages = Router::new()
        .route("/", get(pages::runs::list))
        .route("/runs/{id}", get(pages::runs::show))
        .route("/runs", get(Redirect::to("/")))
        .route("/runs/{id}/jobs/{number}", get(pages::jobs::show))
        .route("/compare", get(pages::compare::show))
        .route("/compare/{old}/{old_job}/{new}/{new_job}", get(pages::jobs::compare))
        .route("/runs/{id}/delete", post(pages::runs::delete))
        .route("/trends", get(pages::trends::show))
        .route("/cli-auth", get(pages::tokens::list).post(pages::tokens::create))
        .route("/tokens/{id}/revoke", post(pages::tokens::revoke))
        .route("/sign-in", get(pages::sign_in::show).post(pages::sign_in::accept))
        .route("/sign-out", post(pages::sign_in::sign_out))
        .fallback(|| async { error::PageError::NotFound })
        .layer(middleware::from_fn_with_state(app.clone(), access::guard))
        .layer(middleware::from_fn_with_state(app.clone(), pages::errors::render));
    let api =
        Router::new().route("/auth/identity", get(api::identity)).route("/runs", post(api::upload));
    axum::serve(listener, pages.merge(api).with_state(app)).await
}

/// Builds the one-time link that signs a person in.
pub fn sign_in_link(dashboard: &str, code: &str) -> String {
    format!("{dashboard}sign-in?code={code}")
}

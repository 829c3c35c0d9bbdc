//! The dashboard: a web server that stores uploaded runs, and shows them to those who are signed in.
//!
//! `api` answers the command line and `pages` the browser. Both get their caller from
//! `access`, and everything else from one SQLite file, the [`Store`].

mod access;
mod api;
mod error;
mod pages;
mod store;
mod uploaded;

use std::io;
use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;
use url::Url;

pub use error::StoreError;
pub use store::{Email, Store};

#[derive(Clone)]
struct App {
    store: Store,
    /// Where people reach the dashboard, which may be a proxy.
    url: Arc<Url>,
}

/// Returns only if the listener fails.
pub async fn serve(listener: TcpListener, store: Store, url: Url) -> io::Result<()> {
    let app = App { store, url: url.into() };
    let pages = Router::new()
        .route("/", get(pages::runs::list))
        .route("/runs/{id}", get(pages::runs::show))
        .route("/runs/{id}/delete", post(pages::runs::delete))
        .route("/trends", get(pages::trends::show))
        .route("/cli-auth", get(pages::tokens::list).post(pages::tokens::create))
        .route("/tokens/{id}/revoke", post(pages::tokens::revoke))
        .route("/sign-in", get(pages::sign_in::offer).post(pages::sign_in::accept))
        .route("/sign-out", post(pages::sign_in::leave))
        .fallback(|| async { error::Refusal::NotFound })
        .layer(middleware::from_fn_with_state(app.clone(), access::guard));
    let api =
        Router::new().route("/auth/identity", get(api::identity)).route("/runs", post(api::upload));
    axum::serve(listener, pages.merge(api).with_state(app)).await
}

/// The link that signs a person in, once.
pub fn sign_in_link(dashboard: &str, code: &str) -> String {
    format!("{dashboard}sign-in?code={code}")
}

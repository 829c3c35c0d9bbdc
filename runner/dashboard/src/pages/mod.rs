//! The pages, and the navigation that they share.

pub mod compare;
pub mod errors;
pub mod jobs;
pub mod runs;
pub mod sign_in;
pub mod tokens;
pub mod trends;

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Html;
use dynobox_runner::report::html::document;
use maud::{Markup, html};

use crate::App;
use crate::access::Visitor;
use crate::error::PageError;
use crate::store::StoredRun;

type Page = Result<Html<String>, PageError>;

const SECTIONS: [(&str, &str); 3] = [("Runs", "/"), ("Trends", "/trends"), ("Tokens", "/cli-auth")];

pub fn page(title: &str, visitor: Option<&Visitor>, main: Markup) -> Html<String> {
    let navigation = html! {
        @if let Some(visitor) = visitor {
            nav {
                @for (name, path) in SECTIONS {
                    a href=(path) aria-current=[(name == title).then_some("page")] { (name) }
                }
            }
            (visitor.form("/sign-out", html! {
                span.dim { (visitor.owner.email) }
                button { "Sign out" }
            }))
        }
    };
    Html(document(title, include_str!("../style.css"), navigation, main))
}

async fn find_run(app: &App, id: i64) -> Result<StoredRun, PageError> {
    app.store.run(id).await?.ok_or(PageError::NotFound)
}

/// Which part of a long list a page shows.
#[derive(Clone, Copy)]
pub struct Paging {
    skip: u32,
}

impl FromRequestParts<App> for Paging {
    type Rejection = Infallible;

    /// A `skip` that is not a number means the first page.
    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Infallible> {
        let mut query = parts.uri.query().unwrap_or_default().split('&');
        let skip = query.find_map(|pair| pair.strip_prefix("skip=")?.parse().ok());
        Ok(Self { skip: skip.unwrap_or(0) })
    }
}

impl Paging {
    /// Links to the previous and next pages. `found` exceeds `size` if there is a next page.
    fn links(self, found: usize, size: u32) -> Markup {
        html! {
            p.paging {
                @if self.skip > 0 { a href={ "?skip=" (self.skip.saturating_sub(size)) } { "← Previous" } }
                @if found > size as usize { a href={ "?skip=" (self.skip.saturating_add(size)) } { "Next →" } }
            }
        }
    }
}

fn no_runs() -> Markup {
    html! {
        p { "No run has been saved. " a href="/cli-auth" { "Make a token" } ", and then:" }
        p.command { code { "dynobox run --save-run" } }
    }
}

//! The pages, and the navigation that they share.

pub mod runs;
pub mod sign_in;
pub mod tokens;
pub mod trends;

use axum::response::Html;
use maud::{Markup, html};
use serde::Deserialize;

use crate::access::Visitor;
use crate::error::PageError;
use crate::layout;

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
    layout::render(title, navigation, main)
}

/// Which part of a long list a page shows.
#[derive(Clone, Copy, Deserialize)]
pub struct Paging {
    #[serde(default)]
    skip: u32,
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

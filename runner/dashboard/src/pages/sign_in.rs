//! Signing in with a one-time link, and signing out.

use axum::Form;
use axum::extract::{Query, State};
use axum::response::Redirect;
use axum_extra::extract::CookieJar;
use maud::html;
use serde::Deserialize;

use super::{Page, page};
use crate::App;
use crate::access::{Submitted, session_cookie};
use crate::error::Refusal;
use crate::store::Kind;

#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    code: String,
}

/// Opening a link does not use it up, because chat programs open links to preview them.
pub async fn offer(State(app): State<App>, Query(Link { code }): Query<Link>) -> Page {
    let holder = app.store.holder(Kind::Link, &code).await?;
    let holder = holder.filter(|holder| !holder.is_expired).ok_or(Refusal::SpentLink)?;
    let main = html! {
        h1 { "Sign in" }
        p { "This link works once. It signs this browser in as " b { (holder.email) } " for 30 days." }
        form method="post" action="/sign-in" {
            input type="hidden" name="code" value=(code);
            button.primary { "Sign in" }
        }
    };
    Ok(page("Sign in", None, main))
}

pub async fn accept(
    State(app): State<App>,
    jar: CookieJar,
    Form(link): Form<Link>,
) -> Result<(CookieJar, Redirect), Refusal> {
    let session = app.store.sign_in(&link.code).await?.ok_or(Refusal::SpentLink)?;
    Ok((jar.add(session_cookie(&app.url, session)), Redirect::to("/")))
}

pub async fn leave(
    State(app): State<App>,
    jar: CookieJar,
    Submitted { visitor, .. }: Submitted,
) -> Result<(CookieJar, Redirect), Refusal> {
    app.store.revoke(visitor.holder.person, visitor.holder.secret).await?;
    Ok((jar.remove(session_cookie(&app.url, String::new())), Redirect::to("/")))
}

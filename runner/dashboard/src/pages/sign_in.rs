//! Signing in with a one-time link, and signing out.

use axum::Form;
use axum::extract::{Query, State};
use axum::response::Redirect;
use axum_extra::extract::CookieJar;
use maud::html;
use serde::Deserialize;

use super::{Page, page};
use crate::App;
use crate::access::{Nonce, SubmittedForm, session_cookie};
use crate::error::PageError;
use crate::store::SecretKind;

#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    code: String,
    #[serde(default)]
    nonce: Nonce,
}

/// Shows the sign-in button. Opening a link does not use it up, because chat programs open links to
/// preview them.
pub async fn show(State(app): State<App>, Query(Link { code, .. }): Query<Link>) -> Page {
    let owner = app.store.find_owner(SecretKind::Link, &code).await?;
    let owner = owner.filter(|owner| !owner.is_expired).ok_or(PageError::UsedOrExpiredLink)?;
    let main = html! {
        h1 { "Sign in" }
        p { "This link works once. It signs this browser in as " b { (owner.email) } " for 30 days." }
        form method="post" action="/sign-in" {
            input type="hidden" name="code" value=(code);
            (Nonce::field())
            button.primary { "Sign in" }
        }
    };
    Ok(page("Sign in", None, main))
}

pub async fn accept(
    State(app): State<App>,
    jar: CookieJar,
    Form(link): Form<Link>,
) -> Result<(CookieJar, Redirect), PageError> {
    let session = app.store.sign_in(&link.code, link.nonce.key(&link.code)).await?;
    let session = session.ok_or(PageError::UsedOrExpiredLink)?;
    Ok((jar.add(session_cookie(&app.url, session)), Redirect::to("/")))
}

pub async fn sign_out(
    State(app): State<App>,
    jar: CookieJar,
    SubmittedForm { visitor, .. }: SubmittedForm,
) -> Result<(CookieJar, Redirect), PageError> {
    app.store.revoke(visitor.owner.person, visitor.owner.secret).await?;
    Ok((jar.remove(session_cookie(&app.url, String::new())), Redirect::to("/")))
}

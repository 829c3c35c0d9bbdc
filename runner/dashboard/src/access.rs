//! Identifies a browser's signed-in user, and blocks cross-site request forgery (CSRF).
//!
//! A `SameSite` cookie is not enough, because browsers treat every port of this host as the same
//! site, and jobs run servers on those ports.

use axum::Form;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use dynobox_runner::report::html::CONTENT_POLICY;
use maud::{Markup, html};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use crate::App;
use crate::error::PageError;
use crate::store::{SecretKind, SecretOwner};

/// A user who is signed in.
pub struct Visitor {
    pub owner: SecretOwner,
    /// The token that each of this user's forms includes. No other site can learn the token.
    csrf_token: String,
    session: String,
}

/// A random value that a page puts into a form that makes a secret. The secret is derived from the
/// value, so a form that is sent twice makes one secret.
#[derive(Deserialize)]
pub struct Nonce(String);

impl Default for Nonce {
    fn default() -> Self {
        Self(hex::encode(rand::random::<[u8; 32]>()))
    }
}

impl Nonce {
    pub fn field() -> Markup {
        html! { input type="hidden" name="nonce" value=(Self::default().0); }
    }

    /// Derives the key of a new secret. `parent` is the secret that allows making it.
    pub fn key(&self, parent: &str) -> [u8; 32] {
        Sha256::digest(format!("key {parent} {}", self.0)).into()
    }
}

impl Visitor {
    pub fn form(&self, action: &str, inside: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="proof" value=(self.csrf_token);
                (inside)
            }
        }
    }
}

impl FromRequestParts<App> for Visitor {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, PageError> {
        let jar = CookieJar::from_headers(&parts.headers);
        let session = jar.get(&cookie_name(&app.url)).ok_or(PageError::SignedOut)?.value();
        let owner = app.store.find_owner(SecretKind::Session, session).await?;
        let owner = owner.filter(|owner| !owner.is_expired).ok_or(PageError::SignedOut)?;
        let csrf_token = hex::encode(Sha256::digest(format!("form {session}")));
        Ok(Self { owner, csrf_token, session: session.into() })
    }
}

/// A form from a signed-in user, whose CSRF token has been checked.
pub struct SubmittedForm {
    pub visitor: Visitor,
    pub label: String,
    /// The key for a secret that the form makes.
    pub key: [u8; 32],
}

impl FromRequest<App> for SubmittedForm {
    type Rejection = PageError;

    async fn from_request(request: Request, app: &App) -> Result<Self, PageError> {
        #[derive(Deserialize)]
        struct Fields {
            #[serde(rename = "proof")]
            csrf_token: String,
            #[serde(default)]
            label: String,
            #[serde(default)]
            nonce: Nonce,
        }
        let (mut parts, body) = request.into_parts();
        let visitor = Visitor::from_request_parts(&mut parts, app).await?;
        match Form::<Fields>::from_request(Request::from_parts(parts, body), app).await {
            // Compare digests, so that the comparison's timing reveals nothing about the token.
            Ok(Form(form))
                if Sha256::digest(&form.csrf_token) == Sha256::digest(&visitor.csrf_token) =>
            {
                Ok(Self { key: form.nonce.key(&visitor.session), visitor, label: form.label })
            }
            _ => Err(PageError::CrossSite),
        }
    }
}

pub fn session_cookie(url: &Url, session: String) -> Cookie<'static> {
    Cookie::build((cookie_name(url), session))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(url.scheme() == "https")
        .max_age(SecretKind::Session.lifetime().try_into().unwrap_or_default())
        .build()
}

/// Browsers share cookies between the ports of a host, so the cookie's name includes the port.
fn cookie_name(url: &Url) -> String {
    format!("dynobox-session-{}", url.port_or_known_default().unwrap_or_default())
}

/// Middleware for every page: refuses cross-site requests that change state, and adds security
/// headers. This also protects the sign-in form, which has no session and so no CSRF token.
pub async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    let mut response =
        match request.method().is_safe() || is_same_origin(request.headers(), &app.url) {
            true => next.run(request).await,
            false => PageError::CrossSite.into_response(),
        };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}

/// Whether a request comes from the dashboard's own pages. A request with neither `Sec-Fetch-Site`
/// nor `Origin` does not come from a browser, so it is allowed.
fn is_same_origin(headers: &HeaderMap, url: &Url) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin == url.origin().ascii_serialization()
                || origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host"))
        }
        (None, None) => true,
    }
}

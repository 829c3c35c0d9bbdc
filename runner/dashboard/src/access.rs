//! Who a browser is signed in as, and the checks that keep other sites from acting as them.
//!
//! A `SameSite` cookie is not enough: every port of this host is the same site, and jobs run
//! servers on those.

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
use crate::error::Refusal;
use crate::store::{Holder, Kind};

/// Someone who is signed in.
pub struct Visitor {
    pub holder: Holder,
    /// What each of their forms carries, and no other site can know.
    proof: String,
}

impl Visitor {
    pub fn form(&self, action: &str, inside: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="proof" value=(self.proof);
                (inside)
            }
        }
    }
}

impl FromRequestParts<App> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Refusal> {
        let jar = CookieJar::from_headers(&parts.headers);
        let session = jar.get(&cookie_name(&app.url)).ok_or(Refusal::SignedOut)?.value();
        let holder = app.store.holder(Kind::Session, session).await?;
        let holder = holder.filter(|holder| !holder.is_expired).ok_or(Refusal::SignedOut)?;
        Ok(Self { holder, proof: hex::encode(Sha256::digest(format!("form {session}"))) })
    }
}

/// A form that a visitor sent from one of our pages.
pub struct Submitted {
    pub visitor: Visitor,
    pub label: String,
}

impl FromRequest<App> for Submitted {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Fields {
            proof: String,
            #[serde(default)]
            label: String,
        }
        let (mut parts, body) = request.into_parts();
        let visitor = Visitor::from_request_parts(&mut parts, app).await?;
        match Form::<Fields>::from_request(Request::from_parts(parts, body), app).await {
            // Comparing digests takes a time that says nothing about the proof.
            Ok(Form(form)) if Sha256::digest(&form.proof) == Sha256::digest(&visitor.proof) => {
                Ok(Self { visitor, label: form.label })
            }
            _ => Err(Refusal::CrossSite),
        }
    }
}

pub fn session_cookie(url: &Url, session: String) -> Cookie<'static> {
    Cookie::build((cookie_name(url), session))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(url.scheme() == "https")
        .max_age(Kind::Session.lifetime().try_into().unwrap_or_default())
        .build()
}

/// Browsers keep cookies by host, so two dashboards on one host need two names.
fn cookie_name(url: &Url) -> String {
    format!("dynobox-session-{}", url.port_or_known_default().unwrap_or_default())
}

/// Around every page. It also covers the sign-in form, which has no session to prove itself by.
pub async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    let mut response = match request.method().is_safe() || is_ours(request.headers(), &app.url) {
        true => next.run(request).await,
        false => Refusal::CrossSite.into_response(),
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

/// A request with neither header does not come from a browser.
fn is_ours(headers: &HeaderMap, url: &Url) -> bool {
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

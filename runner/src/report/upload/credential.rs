//! Pairs a token with the only address to which the token may be sent.
//!
//! A request with a token can be made only from a [`Credential`]. A credential's address comes from
//! the saved login or from the token itself, and `DYNOBOX_API_URL` must agree with that address.
//! `DYNOBOX_API_URL` chooses the address only for a token that names no address and is supplied
//! together with the variable.

use url::Url;

use crate::address::{is_loopback, origin, web_url};
use crate::token::{self, variable};

use super::{AuthError, DEFAULT_ADDRESS};

const API_VARIABLE: &str = "DYNOBOX_API_URL";
const PAGE_VARIABLE: &str = "DYNOBOX_DASHBOARD_URL";

pub struct Credential {
    token: String,
    api: Url,
}

impl Credential {
    /// Uses the token in the environment, or else the saved token.
    pub fn find() -> Result<Self, AuthError> {
        let (named, saved) = (named_url(API_VARIABLE)?, token::saved());
        let is_saved = |token: &String| {
            saved.as_ref().is_some_and(|login| login.token == *token && login.url.is_some())
        };
        if let Some(token) = token::from_environment().filter(|token| !is_saved(token)) {
            return Self::given(token, named, None);
        }
        let token::Login { token, url } = saved.ok_or(AuthError::NoToken)?;
        match (url, named) {
            (Some(api), Some(named)) if !is_same_server(&api, &named) => {
                Err(AuthError::OtherAddress(origin(&api), origin(&named)))
            }
            (Some(api), Some(named)) if base_path(&api) != base_path(&named) => {
                Err(AuthError::OtherPath(origin(&api)))
            }
            (Some(api), _) => Ok(Self { token, api }),
            (None, named) if token::issuer(&token).is_some() => Self::given(token, named, None),
            (None, _) => Err(AuthError::LoginWithoutAddress),
        }
    }

    /// Uses a token that the user pasted after being directed to [`token_page`].
    pub fn pasted(token: &str) -> Result<Self, AuthError> {
        // If the token page is on another server than the usual dashboard, the token must not go to
        // the usual dashboard.
        let page = named_url(PAGE_VARIABLE)?;
        let usual = Some(usual_api())
            .filter(|api| page.as_ref().is_none_or(|page| is_same_server(api, page)));
        Self::given(token.into(), named_url(API_VARIABLE)?, usual)
    }

    /// `usual` is the address to use if neither the token nor `DYNOBOX_API_URL` names one.
    fn given(token: String, named: Option<Url>, usual: Option<Url>) -> Result<Self, AuthError> {
        let api = match (token::issuer(&token), named) {
            (Some(issuer), Some(named)) if !is_same_server(&issuer, &named) => {
                return Err(AuthError::OtherAddress(origin(&issuer), origin(&named)));
            }
            (Some(mut issuer), Some(named)) => {
                issuer.set_path(named.path());
                issuer
            }
            (issuer, named) => issuer.or(named).or(usual).ok_or(AuthError::TokenWithoutAddress)?,
        };
        Ok(Self { token, api })
    }

    pub fn save(&self) -> std::io::Result<()> {
        token::save(&self.token, &self.api)
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    /// The URL of an endpoint of the dashboard's API.
    pub(super) fn url(&self, call: &str) -> Url {
        below(&self.api, call)
    }
}

/// The page on which a person makes a token.
pub fn token_page() -> Result<Url, AuthError> {
    let named = named_url(PAGE_VARIABLE)?.or(named_url(API_VARIABLE)?);
    Ok(below(&named.unwrap_or_else(usual_api), "cli-auth"))
}

/// The dashboard of the last login, or else the default address of `dynobox dashboard`.
fn usual_api() -> Url {
    let default = || web_url(&format!("http://{DEFAULT_ADDRESS}")).expect("the default is a URL");
    token::saved().and_then(|login| login.url).unwrap_or_else(default)
}

fn named_url(name: &'static str) -> Result<Option<Url>, AuthError> {
    variable(name).map(|text| web_url(&text).ok_or(AuthError::BadUrl(name))).transpose()
}

/// Whether two URLs name the same server, with all loopback hosts treated as equal. The token is
/// still sent to the exact host that it was issued for.
fn is_same_server(a: &Url, b: &Url) -> bool {
    let service = |url: &Url| (url.scheme().to_owned(), url.port_or_known_default());
    a.origin() == b.origin() || (is_loopback(a) && is_loopback(b) && service(a) == service(b))
}

fn base_path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base_path(base)));
    url
}

//! The two requests that dynobox sends to a dashboard: checking a token and saving a run.
//!
//! Messages show only the origin of a URL, because the path of a webhook is often a secret.

use std::error::Error;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use super::fit::fit;
use super::schema::{Invalid, MAX_BYTES, Run, VIEW_FEATURE};
use super::{Composed, Credential};
use crate::address::{is_loopback, origin, web_url};
use crate::text::{count, printable, shorten};
use crate::token::variable;

/// The default address of `dynobox dashboard`, which the other commands also use.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// An upload has this much more time for each MiB.
const TIME_PER_MIB: Duration = Duration::from_secs(2);
/// The size of a second try, after a proxy has refused an upload as too large. It is just under
/// nginx's default limit.
const SMALL_BYTES: usize = 1_000_000;
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(200)];
const MAX_REPLY_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("You are not signed in. Run `dynobox login`, or set DYNOBOX_TOKEN.")]
    NoToken,
    #[error("The token has expired. Run `dynobox login` for a new one.")]
    Expired,
    #[error("The token is invalid or has been revoked. Run `dynobox login` for a new one.")]
    Invalid,
    #[error("The dashboard at {0} answered with status {1}.")]
    Api(String, StatusCode),
    #[error(
        "The dashboard at {0} cannot be reached: {1}. Start it with `dynobox dashboard`, or sign in to another with `dynobox login`."
    )]
    Unreachable(String, String),
    #[error("{0} must be a URL that starts with http:// or https://.")]
    BadUrl(&'static str),
    #[error(
        "The token is for the dashboard at {0}, so it was not sent to {1}. Unset DYNOBOX_API_URL, or run `dynobox login` with a token from {1}."
    )]
    OtherAddress(String, String),
    #[error(
        "The token is for another path at {0} than DYNOBOX_API_URL names, so it was not sent. Unset that variable, or run `dynobox login` again."
    )]
    OtherPath(String),
    #[error(
        "The saved token does not say which dashboard it is for, so it was not sent. Run `dynobox login` again."
    )]
    LoginWithoutAddress,
    #[error(
        "The token does not say which dashboard it is for, so it was not sent. Set DYNOBOX_API_URL to that dashboard's address."
    )]
    TokenWithoutAddress,
}

/// Why a run was not saved. Each message is a clause.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error("it does not fit the upload schema: {0}")]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Address(AuthError),
    #[error("{origin} cannot be reached: {}", cause(source))]
    Unreachable { origin: String, source: reqwest::Error },
    #[error("{origin} answered with status {status}{}", reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default())]
    Refused { origin: String, status: StatusCode, reason: Option<String> },
}

/// What a dashboard says about a token, and about itself.
pub struct Identity {
    /// The address of the token's owner, if the dashboard knows it.
    pub email: Option<String>,
    takes_view: bool,
}

pub struct Saved {
    /// The URL of the run's page, if the receiver gives one.
    pub url: Option<String>,
    pub warning: Option<String>,
}

impl Credential {
    /// Checks the token.
    pub async fn identity(&self) -> Result<Identity, AuthError> {
        if !self.token().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(AuthError::Invalid);
        }
        let url = self.url("auth/identity");
        let (place, reply) = (origin(&url), send(url, Some(self.token()), None).await);
        let (status, body) =
            reply.map_err(|why| AuthError::Unreachable(place.clone(), cause(&why)))?;
        match status {
            _ if status.is_success() => Ok(Identity {
                email: text(&body["identity"]["email"]),
                takes_view: body["accepts"]
                    .as_array()
                    .is_some_and(|it| it.contains(&VIEW_FEATURE.into())),
            }),
            StatusCode::UNAUTHORIZED if body["error"]["code"] == "token_expired" => {
                Err(AuthError::Expired)
            }
            StatusCode::UNAUTHORIZED => Err(AuthError::Invalid),
            _ => Err(AuthError::Api(place, status)),
        }
    }
}

/// Where `--save-run` sends a run.
pub enum Destination {
    Dashboard(Credential, Identity),
    /// The URL in `DYNOBOX_UPLOAD_URL`. The token is never sent to this URL.
    Custom(String),
}

impl Destination {
    /// Checks the token before the run starts, so that a bad token does not waste a run.
    pub async fn prepare() -> Result<Self, AuthError> {
        if let Some(url) = variable("DYNOBOX_UPLOAD_URL") {
            return Ok(Self::Custom(url));
        }
        let credential = Credential::find()?;
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            match (credential.identity().await, pauses.next()) {
                (Err(AuthError::Api(..) | AuthError::Unreachable(..)), Some(pause)) => {
                    tokio::time::sleep(pause).await;
                }
                (checked, _) => {
                    return checked.map(|identity| Self::Dashboard(credential, identity));
                }
            }
        }
    }

    /// Whether the receiver is a dashboard that shows conversations and patches. No other receiver
    /// is sent them.
    pub fn takes_view(&self) -> bool {
        matches!(self, Self::Dashboard(_, identity) if identity.takes_view)
    }

    /// Uploads the run. If the receiver refuses its version or its size, tries once more with less.
    pub async fn save(&self, Composed { mut run, fallback }: Composed) -> Result<Saved, SaveError> {
        let shortened = fit(&mut run, MAX_BYTES)?;
        let (sent, warning) = match (self.post(&run).await, fallback) {
            (
                Err(SaveError::Refused {
                    status: StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY,
                    ..
                }),
                Some(older),
            ) => (self.post(&older).await, None),
            (Err(SaveError::Refused { status: StatusCode::PAYLOAD_TOO_LARGE, origin, .. }), _)
                if run.view.is_some() =>
            {
                let jobs = count(fit(&mut run, SMALL_BYTES)?, "job");
                let warning = format!(
                    "{origin} refused the upload as too large, so it was sent again with {jobs} shortened. Let its proxy accept {} MiB.",
                    MAX_BYTES >> 20
                );
                (self.post(&run).await, Some(warning))
            }
            (sent, _) => {
                let (jobs, limit) = (count(shortened, "job"), MAX_BYTES >> 20);
                (
                    sent,
                    (shortened > 0).then(|| {
                        format!("{jobs} had to be shortened to fit an upload's {limit} MiB.")
                    }),
                )
            }
        };
        Ok(Saved { url: sent?, warning })
    }

    async fn post(&self, run: &Run) -> Result<Option<String>, SaveError> {
        let json = serde_json::to_vec(run)?;
        Run::parse(&json)?;
        let (url, token) = match self {
            Self::Dashboard(..) if json.len() > MAX_BYTES => {
                return Err(Invalid::too_large().into());
            }
            Self::Dashboard(credential, _) => (credential.url("runs"), Some(credential.token())),
            Self::Custom(url) => (
                web_url(url).ok_or(SaveError::Address(AuthError::BadUrl("DYNOBOX_UPLOAD_URL")))?,
                None,
            ),
        };
        let place = origin(&url);
        let reply = send(url, token, Some(json)).await;
        let (status, body) =
            reply.map_err(|source| SaveError::Unreachable { origin: place.clone(), source })?;
        if status.is_success() {
            return Ok(text(&body["url"]));
        }
        Err(SaveError::Refused { origin: place, status, reason: text(&body["error"]["message"]) })
    }
}

/// Sends a POST if there is a body, and a GET otherwise. A response that is not JSON is returned as
/// null.
async fn send(
    url: Url,
    token: Option<&str>,
    body: Option<Vec<u8>>,
) -> reqwest::Result<(StatusCode, Value)> {
    crate::tls::install_provider();
    let mebibytes = body.as_ref().map_or(0, |body| body.len() >> 20);
    let time_limit = TIME_LIMIT + TIME_PER_MIB * mebibytes as u32;
    // A redirect could lead the token or the run somewhere else.
    let mut client =
        reqwest::Client::builder().timeout(time_limit).redirect(reqwest::redirect::Policy::none());
    // A proxy is bypassed for a plain HTTP request with a token, because the proxy could read the
    // token. An HTTPS request is only tunnelled.
    if is_loopback(&url) || (token.is_some() && url.scheme() == "http") {
        client = client.no_proxy();
    }
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request = client.build().map_err(reqwest::Error::without_url)?.request(method, url);
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    if let Some(body) = body {
        request = request.header(http::header::CONTENT_TYPE, "application/json").body(body);
    }
    let (mut response, mut reply) =
        (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
    while reply.len() <= MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        reply.extend(chunk);
    }
    Ok((response.status(), serde_json::from_slice(&reply).unwrap_or_default()))
}

fn cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".into();
    }
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Returns a string from a response, shortened and escaped for a terminal.
fn text(value: &Value) -> Option<String> {
    Some(printable(&shorten(value.as_str()?, 2000))).filter(|text| !text.is_empty())
}

//! How the harness reached its model, so that a replay can offer it the same way with no key.
//!
//! A base URL of the user's own may be private, and its port may change. A recording has a stand-in
//! on the guest's loopback in its place, which a replay then gives to the harness.

use dynocap_harness::{Access, HarnessId, Route, SUBSCRIPTION_PREFIX};
use serde::{Deserialize, Serialize};
use url::Url;

use super::matching::replace_word;
use crate::address::{host_of, origin};

/// Below the ports that Linux hands out, and no common server's.
const FIRST_ALIAS_PORT: usize = 21_801;
/// A harness may add this to a base URL that lacks it, so the stand-in keeps it.
const VERSION: &str = "/v1";
pub const NO_KEY: &str = "a-replay-has-no-key";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedRoute {
    provider: String,
    variable: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    subscription: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_url: Option<Url>,
}

#[derive(Default)]
pub struct Routes {
    pub recorded: Vec<RecordedRoute>,
    /// Each real prefix, with its stand-in.
    aliases: Vec<(String, String)>,
    /// What the URLs of models start with.
    models: Vec<String>,
}

impl Routes {
    pub fn new(access: &[Access]) -> Self {
        let mut this = Self::default();
        for Access { route, secret } in access {
            let base = route.base_url.as_ref().map(|url| this.alias(url, route));
            match &base {
                Some(base) => this.models.push(format!("{}/", origin(base))),
                None => {
                    this.models.extend(route.provider.hosts.iter().map(|h| format!("https://{h}/")))
                }
            }
            this.recorded.push(RecordedRoute {
                provider: route.provider.name.into(),
                variable: route.variable.into(),
                subscription: secret.starts_with(SUBSCRIPTION_PREFIX),
                base_url: base,
            });
        }
        this
    }

    /// For a replay, whose harness is given the recorded URLs themselves.
    pub fn of_replay(access: &[Access]) -> Self {
        let mut this = Self::new(access);
        this.aliases.clear();
        this
    }

    /// `text` with stand-ins for base URLs.
    pub fn with_aliases(&self, text: &str) -> String {
        let mut longest_first = Vec::from_iter(&self.aliases);
        longest_first.sort_by_key(|(real, _)| std::cmp::Reverse(real.len()));
        longest_first.iter().fold(text.to_owned(), |text, (real, to)| replace_word(&text, real, to))
    }

    /// Whether a stand-in takes this host's place.
    pub fn has_alias(&self, host: &str) -> bool {
        self.aliases.iter().any(|(real, _)| host_of(real) == host)
    }

    pub fn is_model(&self, aliased_url: &str) -> bool {
        self.models.iter().any(|start| aliased_url.starts_with(start))
    }

    fn alias(&mut self, url: &Url, route: &Route) -> Url {
        let (origin, path) = (origin(url), url.path().trim_end_matches('/'));
        let (path, version) = path.strip_suffix(VERSION).map_or((path, ""), |path| (path, VERSION));
        let real = format!("{origin}{path}");
        // A harness may treat its provider's own host unlike any other.
        let base = if url.host_str().is_some_and(|host| route.provider.hosts.contains(&host)) {
            real
        } else if let Some((_, known)) = self.aliases.iter().find(|(known, _)| *known == real) {
            known.clone()
        } else {
            let alias = format!("http://127.0.0.1:{}", FIRST_ALIAS_PORT + self.aliases.len());
            self.aliases.push((real, alias.clone()));
            alias
        };
        Url::parse(&format!("{base}{version}")).expect("it is made of a URL's parts")
    }
}

impl RecordedRoute {
    /// None if the harness has no such route.
    pub fn access(&self, harness: HarnessId) -> Option<Access> {
        let provider = harness.harness().providers.iter().find(|p| p.name == self.provider)?;
        let variable = provider.credentials.iter().find(|&&name| name == self.variable)?;
        let prefix = if self.subscription { SUBSCRIPTION_PREFIX } else { "" };
        let route = Route { provider, variable, base_url: self.base_url.clone() };
        Some(Access { route, secret: format!("{prefix}{NO_KEY}") })
    }
}

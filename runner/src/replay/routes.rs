//! Records how the harness reached its model, so that a replay can provide the same route without a
//! key.
//!
//! A user's custom base URL may be private, and its port may change. So a recording replaces that
//! URL with an alias on the guest's loopback, and a replay gives the alias to the harness.

use dynocap_harness::{Access, HarnessId, OPENAI_KEY_PREFIX, Route, SUBSCRIPTION_PREFIX};
use serde::{Deserialize, Serialize};
use url::Url;

use super::matching::replace_word;
use crate::address::{host_of, origin};

/// This port is below Linux's range of ephemeral ports, and no common server uses it.
const FIRST_ALIAS_PORT: usize = 21_801;
/// A harness may append this suffix to a base URL that lacks it, so an alias keeps the real URL's
/// suffix.
const VERSION: &str = "/v1";
pub const NO_KEY: &str = "a-replay-has-no-key";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedRoute {
    provider: String,
    variable: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    subscription: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    openai_key: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_url: Option<Url>,
}

#[derive(Default)]
pub struct Routes {
    pub recorded: Vec<RecordedRoute>,
    /// Pairs of a real URL prefix and its alias.
    aliases: Vec<(String, String)>,
    /// The URL prefixes of the models.
    models: Vec<String>,
}

impl Routes {
    pub fn new(access: &[Access]) -> Self {
        let mut this = Self::default();
        for access @ Access { route, secret } in access {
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
                openai_key: access.is_openai_key(),
                base_url: base,
            });
        }
        this
    }

    /// Returns the routes for a replay. They have no aliases, because the harness is given the
    /// recorded URLs.
    pub fn of_replay(access: &[Access]) -> Self {
        let mut this = Self::new(access);
        this.aliases.clear();
        this
    }

    /// Replaces the real base URLs in `text` with their aliases.
    pub fn with_aliases(&self, text: &str) -> String {
        let mut longest_first = Vec::from_iter(&self.aliases);
        longest_first.sort_by_key(|(real, _)| std::cmp::Reverse(real.len()));
        longest_first.iter().fold(text.to_owned(), |text, (real, to)| replace_word(&text, real, to))
    }

    /// Whether a base URL on this host has an alias.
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
        // The provider's own host gets no alias, because a harness may treat that host specially.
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
    /// Returns the route with a dummy key, or `None` if the harness has no such route.
    pub fn access(&self, harness: HarnessId) -> Option<Access> {
        let provider = harness.harness().providers.iter().find(|p| p.name == self.provider)?;
        let variable = provider.credentials.iter().find(|&&name| name == self.variable)?;
        let prefix = match (self.subscription, self.openai_key) {
            (true, _) => SUBSCRIPTION_PREFIX,
            (_, true) => OPENAI_KEY_PREFIX,
            _ => "",
        };
        let route = Route::new(provider, variable, self.base_url.clone());
        Some(Access { route, secret: format!("{prefix}{NO_KEY}") })
    }
}

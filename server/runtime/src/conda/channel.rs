//! The location of conda-forge, which is rattler's default URL or the host's mirror.

use rattler_conda_types::{Channel, ChannelConfig};
use reqwest::header::HeaderMap;
use url::Url;

use crate::http::{self, unreachable};
use crate::{RuntimeError, sources};

pub(super) struct Source {
    /// The channel without the mirror's login, because rattler writes URLs to the log and its
    /// cache.
    pub channel: Channel,
    alias: Url,
}

impl Source {
    pub fn new(alias: Option<&str>) -> Result<Self, RuntimeError> {
        let mut config = ChannelConfig::default_with_root_dir("/".into());
        let alias = match alias {
            Some(alias) => sources::base_url("CONDA_CHANNEL_ALIAS", alias)?,
            None => config.channel_alias,
        };
        config.channel_alias = with_userinfo(alias.clone(), "", None);
        Ok(Self { channel: Channel::from_name("conda-forge", &config), alias })
    }

    /// Returns the HTTP client for the channel's index. The client sends the login as a header.
    pub fn client(&self) -> Result<reqwest::Client, RuntimeError> {
        let build = || {
            let mut headers = HeaderMap::new();
            if self.alias.password().is_some() || !self.alias.username().is_empty() {
                // Building a request makes reqwest turn the URL's login into an `Authorization`
                // header.
                let request = http::client().build()?.get(self.alias.clone()).build()?;
                headers = request.headers().clone();
            }
            http::client().default_headers(headers).build()
        };
        build().map_err(|error| unreachable("the index of conda-forge", &error))
    }

    /// Adds the login to a package's URL, if the URL has the mirror's origin.
    pub fn with_login(&self, url: Url) -> Url {
        if url.origin() != self.alias.origin() {
            return url;
        }
        with_userinfo(url, self.alias.username(), self.alias.password())
    }
}

fn with_userinfo(mut url: Url, name: &str, password: Option<&str>) -> Url {
    url.set_username(name).and(url.set_password(password)).expect("an HTTP address has a host");
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_sent_only_to_the_mirror() {
        let source = Source::new(Some("https://me:p%40ss@mirror.test/conda")).unwrap();
        assert_eq!(source.channel.base_url.as_str(), "https://mirror.test/conda/conda-forge/");
        let address = |url: &str| source.with_login(url.parse().unwrap()).to_string();
        assert_eq!(address("https://mirror.test/a"), "https://me:p%40ss@mirror.test/a");
        assert_eq!(address("https://other.test/a"), "https://other.test/a");
    }
}

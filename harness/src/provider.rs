//! Model providers: the variables that hold their credentials, and the hosts that may see them.

use url::Url;

use super::HarnessConfig;

/// Harnesses tell a subscription's token from an API key by how it starts.
pub const SUBSCRIPTION_PREFIX: &str = "sk-ant-oat";

#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    /// As in a model's name, such as `anthropic/claude-sonnet-4-6`.
    pub name: &'static str,
    /// The variables that may hold a credential, the usual one first.
    pub credentials: &'static [&'static str],
    pub hosts: &'static [&'static str],
    /// The variable whose URL takes the place of `hosts`.
    pub base_url: Option<&'static str>,
}

pub(super) const ANTHROPIC: Provider = Provider {
    name: "anthropic",
    credentials: &["ANTHROPIC_API_KEY"],
    hosts: &["api.anthropic.com"],
    base_url: Some("ANTHROPIC_BASE_URL"),
};
pub(super) const OPENAI: Provider = Provider {
    name: "openai",
    credentials: &["OPENAI_API_KEY"],
    hosts: &["api.openai.com"],
    base_url: Some("OPENAI_BASE_URL"),
};
pub(super) const GOOGLE: Provider = Provider {
    name: "google",
    credentials: &["GEMINI_API_KEY"],
    hosts: &["generativelanguage.googleapis.com"],
    base_url: None,
};
pub(super) const OPENROUTER: Provider = Provider {
    name: "openrouter",
    credentials: &["OPENROUTER_API_KEY"],
    hosts: &["openrouter.ai"],
    base_url: None,
};

/// A provider that the user has a credential for. It has no `Debug`, as it holds the secret.
pub struct Access {
    pub route: Route,
    pub secret: String,
}

/// How a harness reaches a provider.
#[derive(Clone, Debug)]
pub struct Route {
    pub provider: &'static Provider,
    /// The variable that holds the credential.
    pub variable: &'static str,
    pub base_url: Option<Url>,
}

impl Route {
    /// The base URL as harnesses want it, without a final slash.
    pub(super) fn base(&self) -> Option<&str> {
        self.base_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }
}

impl Access {
    /// `alternative` is a further clause of advice, for when there is no credential.
    pub fn from_environment(
        config: &HarnessConfig,
        alternative: &str,
    ) -> Result<Vec<Self>, String> {
        Self::find(config, |name| std::env::var(name).ok(), alternative)
    }

    /// What `env` offers a harness. A model that names its provider gets that one's alone.
    pub(super) fn find(
        config: &HarnessConfig,
        env: impl Fn(&str) -> Option<String>,
        alternative: &str,
    ) -> Result<Vec<Self>, String> {
        let env = |name: &str| env(name).filter(|value| !value.trim().is_empty());
        let providers = config.id.harness().providers;
        let named = config.model.as_deref().and_then(|model| Some(model.split_once('/')?.0));
        let wanted = match providers.iter().find(|provider| Some(provider.name) == named) {
            Some(provider) => std::slice::from_ref(provider),
            None => providers,
        };
        let mut found = Vec::new();
        for provider in wanted {
            let set = provider.credentials.iter().find_map(|&name| Some((name, env(name)?)));
            let Some((variable, secret)) = set else { continue };
            let base_url = provider.base_url.and_then(|name| {
                let url = Url::parse(env(name)?.trim()).ok();
                let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
                Some(url.ok_or(format!("{name} is not an http or https URL.")))
            });
            let route = Route { provider, variable, base_url: base_url.transpose()? };
            found.push(Self { route, secret: secret.trim().to_owned() });
        }
        if found.is_empty() {
            let names: Vec<_> = wanted.iter().flat_map(|p| p.credentials).copied().collect();
            return Err(format!(
                "{} has no credential that a sandbox can use. Set {}{alternative}.",
                config.id,
                names.join(" or "),
            ));
        }
        Ok(found)
    }
}

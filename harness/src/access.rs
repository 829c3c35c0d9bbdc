//! Finds the user's credentials for a harness's model providers in the environment.

use url::Url;

use crate::agents::HarnessConfig;
use crate::error::HarnessError;
use crate::provider::{OPENAI, OPENAI_KEY_PREFIX, Route};

/// A provider, and the user's credential for that provider. This type has no `Debug`, because it
/// holds the secret.
pub struct Access {
    pub route: Route,
    pub secret: String,
}

impl Access {
    /// Finds the harness's credentials in this process's environment. If there are none,
    /// `alternative` is appended to the advice in the error.
    pub fn from_environment(
        config: &HarnessConfig,
        alternative: &'static str,
    ) -> Result<Vec<Self>, HarnessError> {
        Self::find(config, |name| std::env::var(name).ok(), alternative)
    }

    /// Whether the credential is an API key of OpenAI, by its form.
    pub fn is_openai_key(&self) -> bool {
        self.route.provider.name == OPENAI.name && self.secret.starts_with(OPENAI_KEY_PREFIX)
    }

    /// Finds the harness's credentials in `env`. If the model's name starts with a provider's name,
    /// only that provider's credential is returned.
    pub(crate) fn find(
        config: &HarnessConfig,
        env: impl Fn(&str) -> Option<String>,
        alternative: &'static str,
    ) -> Result<Vec<Self>, HarnessError> {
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
                Some(url.ok_or(HarnessError::InvalidBaseUrl(name)))
            });
            let route = Route { provider, variable, base_url: base_url.transpose()? };
            found.push(Self { route, secret: secret.trim().to_owned() });
        }
        if found.is_empty() {
            let variables = wanted.iter().flat_map(|p| p.credentials).copied().collect();
            return Err(HarnessError::NoCredential { id: config.id, variables, alternative });
        }
        Ok(found)
    }
}

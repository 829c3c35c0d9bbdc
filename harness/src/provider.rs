//! Model providers: the variables that hold their credentials, and the hosts that may see them.

use url::Url;

/// Harnesses distinguish a subscription's token from an API key by this prefix.
pub const SUBSCRIPTION_PREFIX: &str = "sk-ant-oat";
/// Pi takes an OpenAI credential without this prefix for a ChatGPT login, and sends other requests.
pub const OPENAI_KEY_PREFIX: &str = "sk-";

#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    /// The provider's name, as it appears in a model name such as `anthropic/claude-sonnet-4-6`.
    pub name: &'static str,
    /// The variables that may hold a credential, with the most common variable first.
    pub credentials: &'static [&'static str],
    pub hosts: &'static [&'static str],
    /// The variable that may hold a custom base URL, which then replaces `hosts`.
    pub base_url: Option<&'static str>,
}

impl Provider {
    /// Whether a harness trades the credential for tokens, which the gateway must hide too.
    pub(crate) fn issues_tokens(&self) -> bool {
        self.name == "cursor"
    }
}

pub(crate) const ANTHROPIC: Provider = Provider {
    name: "anthropic",
    credentials: &["ANTHROPIC_API_KEY"],
    hosts: &["api.anthropic.com"],
    base_url: Some("ANTHROPIC_BASE_URL"),
};
pub(crate) const OPENAI: Provider = Provider {
    name: "openai",
    credentials: &["OPENAI_API_KEY"],
    hosts: &["api.openai.com"],
    base_url: Some("OPENAI_BASE_URL"),
};
pub(crate) const GOOGLE: Provider = Provider {
    name: "google",
    credentials: &["GEMINI_API_KEY"],
    hosts: &["generativelanguage.googleapis.com"],
    base_url: None,
};
pub(crate) const OPENROUTER: Provider = Provider {
    name: "openrouter",
    credentials: &["OPENROUTER_API_KEY"],
    hosts: &["openrouter.ai"],
    base_url: None,
};

/// How a harness reaches a provider.
#[derive(Clone, Debug)]
pub struct Route {
    pub provider: &'static Provider,
    /// The variable that holds the credential.
    pub variable: &'static str,
    pub base_url: Option<Url>,
}

impl Route {
    /// The base URL without a trailing slash, which is the form that harnesses expect.
    pub(crate) fn base(&self) -> Option<&str> {
        self.base_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }
}

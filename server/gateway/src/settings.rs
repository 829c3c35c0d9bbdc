//! The settings of a gateway, and the errors that invalid settings cause.

use hyper_util::client::proxy::matcher::Matcher;

use crate::{Policy, Reach, Roots, Secret};

#[derive(Clone, Default)]
pub struct Settings {
    pub policy: Policy,
    pub secrets: Vec<Secret>,
    pub proxy: Proxy,
    pub roots: Roots,
    pub reach: Reach,
}

/// The user's proxy variables. They may contain a password, so the type does not implement `Debug`.
#[derive(Clone, Default)]
pub struct Proxy {
    pub http: String,
    pub https: String,
    pub no: String,
}

impl Proxy {
    pub(crate) fn matcher(&self) -> Matcher {
        Matcher::builder().http(&self.http).https(&self.https).no(&self.no).build()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{pattern:?} is not a host pattern: {why}.")]
    Pattern { pattern: String, why: &'static str },
    #[error("A host pattern cannot have a scheme, a user or a path.")]
    Url,
    #[error("The loopback cannot be allowed: in a sandbox it is the guest's own.")]
    Loopback,
    #[error("{0:?} is not a host name.")]
    Name(String),
    #[error("A secret needs a host, and the name of a variable: letters, digits and underscores.")]
    Variable,
    #[error("The secret {variable} cannot be used: {why}.")]
    Secret { variable: String, why: &'static str },
    #[error("The extra CA roots cannot be used: {0}.")]
    Roots(&'static str),
}

impl SettingsError {
    pub fn recovery(&self) -> &'static str {
        match self {
            Self::Pattern { .. } | Self::Url => {
                "Write HOST or HOST:PORT, such as example.com, example.com:8443 or '*.example.com'."
            }
            Self::Loopback => "Bring a port of this machine in with `dynocap forward --reverse`.",
            Self::Name(_) => "Pin a whole name, as in `--resolve db.example.com=10.0.0.5`.",
            Self::Variable | Self::Secret { .. } => {
                "Export the value in a variable, and give its name as `--secret VAR@HOST`."
            }
            Self::Roots(_) => "Give PEM certificates, at most 1 MiB of them.",
        }
    }
}

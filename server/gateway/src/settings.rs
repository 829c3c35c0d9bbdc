//! The settings of a gateway.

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

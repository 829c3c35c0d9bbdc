//! What a sandbox may reach.

use dynocap_proto::v1;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    None,
}

/// The part of a sandbox's network that is stored. It never holds a secret's value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub mode: Mode,
}

impl Settings {
    pub fn parse(spec: v1::NetworkSpec) -> Result<Self> {
        match spec.mode() {
            v1::NetworkMode::Unspecified | v1::NetworkMode::None => Ok(Self::default()),
            _ => Err(Error::usage("This build has no network gateway.", "Use --network none.")),
        }
    }
}

impl From<Mode> for v1::NetworkMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::None => Self::None,
        }
    }
}

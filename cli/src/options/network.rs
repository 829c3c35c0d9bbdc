//! What a sandbox may reach.

use dynocap_proto::v1;

use crate::error::Result;

#[derive(clap::Args)]
pub struct NetworkOptions {
    /// What the sandbox may reach: nothing, its package registries, or the internet [default: none]
    #[arg(long, value_name = "MODE")]
    network: Option<Mode>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Mode {
    None,
    Filtered,
    Nat,
}

impl NetworkOptions {
    /// Absent if no option was given, so that the daemon's default or the old setting holds.
    pub fn spec(&self) -> Result<Option<v1::NetworkSpec>> {
        Ok(self.network.map(|mode| v1::NetworkSpec {
            mode: v1::NetworkMode::from(mode).into(),
            ..Default::default()
        }))
    }
}

impl From<Mode> for v1::NetworkMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::None => Self::None,
            Mode::Filtered => Self::Filtered,
            Mode::Nat => Self::Nat,
        }
    }
}

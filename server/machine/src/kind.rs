//! The names of the backends.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Qemu,
    Vz,
    Namespace,
}

impl BackendKind {
    pub fn host_default() -> Self {
        if cfg!(target_os = "macos") { Self::Vz } else { Self::Qemu }
    }

    pub fn needs_kernel(self) -> bool {
        self != Self::Namespace
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Vz => "vz",
            Self::Namespace => "namespace",
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

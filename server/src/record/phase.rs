//! The lifecycle's state machine.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Booting,
    Running,
    /// The task is being finished, and accepts no new command.
    Stopping,
    /// The sandbox has no machine, but its disk is kept.
    Stopped,
    /// A result was published.
    Completed,
    /// `rm --force` discarded the work.
    Failed,
}

impl Phase {
    pub fn leads_to(self, next: Self) -> bool {
        use Phase::*;
        matches!(
            (self, next),
            (Booting, Running | Stopped)
                | (Running, Stopping | Stopped | Failed)
                | (Stopping, Running | Stopped | Completed)
                | (Stopped, Booting | Stopping | Failed)
        )
    }

    /// Whether the sandbox's machine is starting, running or stopping.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Booting | Self::Running | Self::Stopping)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Booting => "booting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Completed => "completed",
            Self::Failed => "failed",
        })
    }
}

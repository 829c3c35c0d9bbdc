//! One scenario for one harness, once: everything needed to run it, as a plain value.
//!
//! A job names no file on the host that planned it. Files travel as archives, by digest, and
//! handlers by number, so that a job can be stored or sent elsewhere.

use std::path::PathBuf;

use dynocap_harness::HarnessConfig;
use serde::{Deserialize, Serialize};

use super::ArchiveId;
use crate::dyno::{Machine, ScenarioSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub harness: HarnessConfig,
    /// From 1.
    pub iteration: u32,
    pub setup: Vec<SetupStep>,
    #[serde(rename = "task")]
    pub spec: ScenarioSpec,
    pub timeout_seconds: u32,
    pub machine: Machine,
    /// Where setup and verify commands expect the dyno's project, if the job needs it.
    pub project: Option<PathBuf>,
    /// A report will show what the agent changed. No verdict depends on this.
    #[serde(default)]
    pub wants_patch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetupStep {
    /// Unpacks fixtures or a skill in the work directory.
    Copy {
        label: String,
        archive: ArchiveId,
    },
    Run(String),
    /// A copy whose files could not be read. It fails this job, and no other.
    Unreadable {
        label: String,
        reason: String,
    },
}

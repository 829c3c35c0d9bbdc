//! A job is one iteration of one scenario with one harness, as a plain value.
//!
//! A job refers to files by archive digest and to handlers by number, and never to a file on the
//! host that planned the job. So a job can be stored or sent to another host.

use std::path::PathBuf;

use dynocap_harness::HarnessConfig;
use serde::{Deserialize, Serialize};

use super::ArchiveId;
use crate::dyno::{Machine, ScenarioSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub harness: HarnessConfig,
    /// The iteration's number, counted from 1.
    pub iteration: u32,
    pub setup: Vec<SetupStep>,
    #[serde(rename = "task")]
    pub spec: ScenarioSpec,
    pub timeout_seconds: u32,
    pub machine: Machine,
    /// The path at which setup and verify commands expect the dyno's project. `None` if the job
    /// does not need the project.
    pub project: Option<PathBuf>,
    /// Whether to collect the agent's changes for a report. No verdict depends on the patch.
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
    /// A copy step whose files could not be read. The step fails only this job.
    Unreadable {
        label: String,
        reason: String,
    },
}

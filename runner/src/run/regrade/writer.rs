//! Writes the evidence file: a header line for the run, and then a line for each job as the job
//! ends.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use dynocap_harness::{HarnessConfig, HarnessId, PermissionMode};
use serde::{Deserialize, Serialize};

use super::inputs::{Digester, Inputs};
use crate::address::origin;
use crate::dyno::{Loaded, Machine};
use crate::evidence::JobEvidence;
use crate::judge::JobResult;
use crate::plan::{Job, Plan, Selection};
use crate::report::{Reporter, cannot_write, make_parent};

pub const SCHEMA: &str = "dynobox.evidence.v1";

/// The settings needed to plan the same jobs again.
#[derive(Serialize, Deserialize)]
pub struct EvidenceHeader {
    pub schema: String,
    pub files: Vec<String>,
    harnesses: Vec<HarnessId>,
    models: Vec<String>,
    permission_mode: Option<PermissionMode>,
    patterns: Vec<String>,
    pub iterations: u32,
    threshold: Option<f64>,
    machine: Machine,
}

impl EvidenceHeader {
    pub fn selection(&self) -> Selection {
        Selection {
            harnesses: self.harnesses.clone(),
            models: self.models.clone(),
            permission_mode: self.permission_mode,
            patterns: self.patterns.clone(),
            iterations: self.iterations,
            threshold: self.threshold,
            machine: self.machine.clone(),
            ..Selection::default()
        }
    }
}

/// One job's line in the file. The type is generic, so that evidence can be written by reference.
#[derive(Serialize, Deserialize)]
pub struct StoredJob<R = JobEvidence> {
    pub id: String,
    pub harness: HarnessConfig,
    pub scope: Scope,
    #[serde(rename = "record")]
    pub evidence: R,
}

/// A job's inputs, and which evidence the run gathered.
#[derive(Serialize, Deserialize)]
pub struct Scope {
    pub inputs: Inputs,
    pub watched_origins: Vec<String>,
    pub has_bodies: bool,
    /// The digests of the verify commands, from [`Digester::command`].
    pub verify: Vec<String>,
}

/// The reporter that writes the evidence file.
pub struct EvidenceWriter {
    path: PathBuf,
    header: EvidenceHeader,
    file: Option<File>,
    scopes: HashMap<(String, HarnessConfig), Scope>,
}

impl EvidenceWriter {
    /// `plan` must be the unredacted plan, because the digests must also cover the secrets.
    pub fn new(
        path: &Path,
        files: &[Loaded],
        selection: Selection,
        plan: &Plan,
        cwd: &Path,
    ) -> io::Result<Self> {
        let header = EvidenceHeader {
            schema: SCHEMA.into(),
            files: files.iter().map(|file| file.shown.clone()).collect(),
            harnesses: selection.harnesses,
            models: selection.models,
            permission_mode: selection.permission_mode,
            patterns: selection.patterns,
            iterations: selection.iterations,
            threshold: selection.threshold,
            machine: selection.machine,
        };
        let (mut digester, mut scopes) = (Digester::new(plan, cwd), HashMap::new());
        for (index, job) in plan.jobs.iter().enumerate() {
            let redactor = &plan.job_group_of(index).0.redactor;
            let origins = job.spec.routes().map(|route| redactor.redact(&origin(&route.url)));
            let scope = Scope {
                inputs: digester.inputs(job)?,
                watched_origins: origins.collect(),
                has_bodies: job.spec.reads_bodies(),
                verify: job.spec.verify_commands().map(|line| digester.command(line)).collect(),
            };
            scopes.insert((job.id.clone(), job.harness.clone()), scope);
        }
        Ok(Self { path: path.into(), header, file: None, scopes })
    }

    fn write(&self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        let written = self.file.as_ref().map_or(Ok(()), |mut file| file.write_all(&line));
        written.map_err(|error| cannot_write(&self.path, error))
    }
}

impl Reporter for EvidenceWriter {
    fn start(&mut self, _: &Plan) -> io::Result<()> {
        // Only the owner may read the file, because a transcript holds whatever the agent read.
        let mut private = OpenOptions::new();
        private.write(true).create(true).truncate(true).mode(0o600);
        let file = make_parent(&self.path).and_then(|()| private.open(&self.path));
        self.file = Some(file.map_err(|error| cannot_write(&self.path, error))?);
        self.write(&self.header)
    }

    fn evidence(&mut self, job: &Job, result: &JobResult) -> io::Result<()> {
        let (id, harness) = (job.id.clone(), job.harness.clone());
        match self.scopes.remove(&(id.clone(), harness.clone())) {
            Some(scope) => {
                self.write(&StoredJob { id, harness, scope, evidence: &result.evidence })
            }
            None => Ok(()),
        }
    }
}

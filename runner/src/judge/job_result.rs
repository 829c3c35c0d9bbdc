//! A judged job with its kept files. Reports are made from these results.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Judgement, Status};
use crate::evidence::{Cause, JobEvidence};
use crate::plan::Job;
use crate::text::{MAX_SHOWN_CHARS, clip};

pub struct JobResult {
    pub evidence: JobEvidence,
    pub judgement: Judgement,
    /// The job's files on the host, if they were kept.
    pub work_dir: Option<PathBuf>,
    pub logs: Vec<(&'static DebugLog, PathBuf)>,
    pub is_baseline: bool,
}

impl JobResult {
    pub fn new(job: &Job, evidence: JobEvidence, judgement: Judgement) -> Self {
        let is_baseline = job.is_baseline();
        Self { evidence, judgement, work_dir: None, logs: Vec::new(), is_baseline }
    }

    pub fn is_stale(&self) -> bool {
        self.evidence.has_error(Cause::Replay)
    }

    /// Whether the job was a replay, even if its recording was rejected before the job started.
    pub fn is_replayed(&self) -> bool {
        self.evidence.is_replayed || self.is_stale()
    }

    pub fn passed(&self) -> bool {
        self.judgement.status == Status::Passed
    }

    /// Whether the job counts as a failure of the run. A baseline is expected to fail its assertions,
    /// so only its errors count.
    pub fn is_failure(&self) -> bool {
        if self.is_baseline { self.is_error() } else { !self.passed() }
    }

    pub fn is_error(&self) -> bool {
        self.judgement.status.is_error()
    }

    /// Records where the job's files are kept. With `debug`, also writes the job's logs into that
    /// directory.
    pub fn keep(&mut self, work_dir: PathBuf, debug: bool) -> io::Result<()> {
        let directory = self.work_dir.insert(work_dir);
        for log in LOGS.iter().filter(|_| debug) {
            if let Some(content) = (log.content)(&self.evidence).filter(|text| !text.is_empty()) {
                let path = directory.join(log.file);
                replace(&path, &content)?;
                self.logs.push((log, path));
            }
        }
        Ok(())
    }

    /// Drops the evidence that no report shows, so that a long run does not hold it all in memory.
    pub fn without_large_evidence(mut self) -> Self {
        self.evidence.files_after.clear();
        let requests = self.evidence.http.iter_mut().flat_map(|capture| &mut capture.events);
        requests.for_each(|request| request.body = None);
        if let Some(run) = &mut self.evidence.harness {
            run.transcript = String::new();
            let outputs = run.conversation.tool_events.iter_mut().flat_map(|it| &mut it.output);
            outputs.for_each(|output| clip(output, MAX_SHOWN_CHARS));
        }
        self
    }
}

pub struct DebugLog {
    pub label: &'static str,
    /// The log's key in the JSON report.
    pub key: &'static str,
    file: &'static str,
    content: fn(&JobEvidence) -> Option<String>,
}

const LOGS: &[DebugLog] = &[
    DebugLog {
        label: "transcript",
        key: "transcript",
        file: "dynobox-transcript.log",
        content: |evidence| Some(evidence.harness.as_ref()?.transcript.clone()),
    },
    DebugLog {
        label: "chat_jsonl",
        key: "chatHistory",
        file: "dynobox-chat-history.jsonl",
        content: |evidence| Some(evidence.harness.as_ref()?.transcript.clone()),
    },
    DebugLog {
        label: "stderr",
        key: "stderr",
        file: "dynobox-stderr.log",
        content: |evidence| Some(evidence.harness.as_ref()?.stderr.clone()),
    },
    DebugLog {
        label: "tool_events",
        key: "toolEvents",
        file: "dynobox-tool-events.json",
        content: |evidence| json_list(&evidence.harness.as_ref()?.conversation.tool_events),
    },
    DebugLog {
        label: "cli_mocks",
        key: "cliMocks",
        file: "dynobox-cli-mocks.json",
        content: |evidence| json_list(&evidence.mock_calls),
    },
];

/// Replaces the file at `path`, without following a link that the agent may have left there.
fn replace(path: &Path, content: &str) -> io::Result<()> {
    fs::remove_file(path).ok();
    io::Write::write_all(&mut fs::File::create_new(path)?, content.as_bytes())
}

fn json_list<T: serde::Serialize>(items: &[T]) -> Option<String> {
    serde_json::to_string_pretty(items).ok().filter(|_| !items.is_empty())
}

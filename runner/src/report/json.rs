//! The JSON report: one object on each line, written as soon as its content is known.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Cell, Reporter, Summary, UsageTotal};
use crate::dyno::Assertion;
use crate::evidence::{Accessor, JobEvidence, Phase};
use crate::judge::statistics::{pass_at_k, pass_hat_k, rate, wilson};
use crate::judge::{JobResult, Verdict, agent_files, message};
use crate::plan::Plan;
use crate::text::is_unprintable;

pub const SCHEMA: &str = "dynobox.report.v2";

pub struct Json;

impl Reporter for Json {
    fn job(&mut self, plan: &Plan, results: &[JobResult]) -> io::Result<()> {
        let index = results.len() - 1;
        let (job, scenario, result) =
            (&plan.jobs[index], plan.job_group_of(index).0, &results[index]);
        let (evidence, judgement, timing) =
            (&result.evidence, &result.judgement, result.evidence.timing);
        let run = evidence.harness.as_ref();
        let mut harness = without_nulls(json!({"id": job.harness.id, "model": job.harness.model}));
        harness["version"] = json!(run.and_then(|run| run.version.as_ref()));
        job.harness.permission_mode.iter().for_each(|mode| harness["permissionMode"] = json!(mode));
        let logs: Value =
            result.logs.iter().map(|(log, path)| (log.key, path.to_string_lossy())).collect();
        let artifacts = result
            .work_dir
            .iter()
            .map(|path| json!({"kind": "work_dir", "path": path.to_string_lossy()}));
        let commands = (evidence.setup.iter()).map(
            |c| json!({"command": c.command, "exitCode": c.exit_code, "durationMs": c.duration_ms}),
        );
        let assertions = job.spec.assertions.iter().zip(&judgement.verdicts).map(assertion);
        print(&without_nulls(json!({
            "schema": SCHEMA,
            "type": "job",
            "jobId": job.id,
            "scenario": {"id": scenario.id, "name": scenario.name},
            "harness": harness,
            "iteration": job.iteration,
            "status": judgement.status,
            "passed": result.passed(),
            "timing": {
                "setupMs": timing.setup_ms,
                "harnessMs": timing.harness_ms,
                "assertionsMs": timing.assertions_ms,
                "totalMs": timing.total_ms(),
            },
            "diagnostics": judgement.diagnostics,
            "warnings": judgement.warnings,
            "artifacts": artifacts.collect::<Value>(),
            "debugLogPaths": (!result.logs.is_empty()).then_some(logs),
            "setup": {
                "success": matches!(timing.reached, Phase::Harness | Phase::Assertions),
                "commands": commands.collect::<Value>(),
            },
            "harnessOutput": run.map(|run| json!({"exitCode": run.exit_code, "durationMs": run.duration_ms})),
            "observations": {
                "toolEventCount": run.map_or(0, |run| run.conversation.tool_events.len()),
                "httpEventCount": evidence.http.as_ref().map_or(0, |capture| capture.events.len()),
                "cliMockCallCount": evidence.mock_calls.len(),
                "harnessCliMockCallCount": evidence.mock_calls.iter().filter(|c| c.phase == Phase::Harness).count(),
            },
            "audit": audit(evidence),
            "assertions": assertions.collect::<Value>(),
            "errorCause": evidence.error.as_ref().map(|error| error.cause),
            "usage": run.and_then(|run| run.conversation.usage),
            "replayed": result.is_replayed().then_some(true),
        })))
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        let results = summary.results;
        let ids = |jobs: std::ops::Range<usize>, wanted: fn(&JobResult) -> bool| -> Vec<_> {
            jobs.filter(|&index| wanted(&results[index]))
                .map(|index| &plan.jobs[index].id)
                .collect()
        };
        let cells = plan.job_groups().map(|(scenario, job_group)| {
            let failed = ids(job_group.jobs.clone(), |result| !result.passed());
            let cell = Cell::new(plan, scenario, job_group, results);
            let (low, high) = wilson(cell.passed, cell.total);
            without_nulls(json!({
                "scenarioId": scenario.id,
                "scenarioName": scenario.name,
                "harness": job_group.harness,
                "passed": job_group.jobs.len() - failed.len(),
                "failed": failed.len(),
                "total": job_group.jobs.len(),
                "failedJobs": failed,
                "errors": cell.errors,
                "skipped": cell.skipped,
                "passRate": rate(cell.passed, cell.total),
                "wilson95": {"low": low, "high": high},
                "passAtK": by_tries(&cell, pass_at_k),
                "passHatK": by_tries(&cell, pass_hat_k),
                "threshold": cell.threshold,
                "thresholdMet": cell.meets_threshold(),
                "usage": cell.usage,
            }))
        });
        let harnesses = plan.harnesses();
        print(&without_nulls(json!({
            "schema": SCHEMA,
            "type": "summary",
            "status": if summary.passed() { "passed" } else { "failed" },
            "totals": {
                "jobs": results.len(),
                "passed": results.len() - summary.failed(),
                "failed": summary.failed(),
                "configErrors": summary.config_errors,
                "warnings": summary.warnings(),
                "durationMs": results.iter().map(|result| result.evidence.timing.total_ms()).sum::<u64>(),
                "elapsedMs": summary.elapsed.as_millis() as u64,
                "errors": results.iter().filter(|result| result.is_error()).count(),
                "skipped": summary.skipped,
            },
            "plan": {"scenarios": plan.scenarios.len(), "harnesses": harnesses.len(), "iterations": plan.iterations},
            "matrix": {
                "scenarios": plan.scenarios.iter().map(|s| json!({"id": s.id, "name": s.name})).collect::<Value>(),
                "harnesses": harnesses,
                "iterations": (1..=plan.iterations).collect::<Value>(),
                "cells": cells.collect::<Value>(),
            },
            "failedJobs": ids(0..results.len(), |result| !result.passed()),
            "warningJobs": ids(0..results.len(), |result| !result.judgement.warnings.is_empty()),
            "usage": UsageTotal::of(results),
            "replayed": summary.is_replayed().then_some(true),
            "exitCode": u8::from(!summary.is_accepted(plan)),
        })))
    }
}

/// Maps each commonly used number of tries to the estimate for that number.
fn by_tries(cell: &Cell, estimate: fn(usize, usize, usize) -> f64) -> Value {
    let tries = (1..=10).chain([20, 50, 100]).filter(|&k| k <= cell.total);
    tries.map(|k| (k.to_string(), estimate(cell.passed, cell.total, k))).collect()
}

/// The agent's processes and file accesses, for a job that ran in a sandbox.
fn audit(evidence: &JobEvidence) -> Option<Value> {
    let audit = evidence.audit.as_ref()?;
    let files = agent_files(evidence).map(|(file, _)| {
        let process = if let Accessor::Process(index) = file.by { Some(index) } else { None };
        json!({"path": file.path, "access": file.access, "process": process})
    });
    Some(
        json!({"processes": audit.processes, "files": files.collect::<Value>(), "gaps": audit.gaps}),
    )
}

fn assertion((assertion, verdict): (&Assertion, &Verdict)) -> Value {
    without_nulls(json!({
        "assertionId": assertion.id,
        "label": assertion.label,
        "type": assertion.check.type_name(),
        "passed": verdict.passed,
        "message": message(&assertion.check, verdict),
        "matchedBranchIndex": verdict.matched_branch,
        "needsNewRun": verdict.needs_new_run.then_some(true),
    }))
}

/// An object without its null members.
fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}

/// Prints one line of JSON. The control characters that JSON allows unescaped are escaped too,
/// because a terminal would interpret them.
pub fn print(value: &Value) -> io::Result<()> {
    let mut line = String::new();
    for c in value.to_string().chars() {
        match is_unprintable(c) {
            true => line += &format!("\\u{:04x}", u32::from(c)),
            false => line.push(c),
        }
    }
    writeln!(io::stdout(), "{line}")
}

//! The JSON report: one object on each line, written as soon as its content is known.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::baseline::BaselineComparison;
use super::triggers::TriggerSummary;
use super::{Cell, Reporter, Summary, UsageTotal};
use crate::dyno::{Assertion, Check};
use crate::evidence::{Accessor, JobEvidence, McpLog, Phase};
use crate::judge::statistics::{pass_at_k, pass_hat_k, rate, wilson};
use crate::judge::{JobResult, Verdict, agent_files, mcp_calls, message};
use crate::plan::Plan;
use crate::text::is_unprintable;

/// A run has the first of these that has fields for all that it uses: v3 adds `mcpMocks`, and v4 `user`.
pub const SCHEMAS: [&str; 3] = ["dynobox.report.v2", "dynobox.report.v3", "dynobox.report.v4"];

#[derive(Default)]
pub struct Json {
    /// The index of the run's schema.
    version: usize,
}

impl Reporter for Json {
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        let versions = plan.jobs.iter().map(|job| match job.spec.user {
            Some(_) => 2,
            None => usize::from(!job.spec.mcp_mocks.is_empty()),
        });
        self.version = versions.max().unwrap_or(0);
        Ok(())
    }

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
        let assertions = job.spec.assertions.iter().zip(&judgement.verdicts);
        let assertions = assertions.map(|(it, verdict)| assertion(it, verdict, evidence));
        let turns = evidence.turns.iter().map(|turn| {
            json!({"prompt": turn.prompt, "finalMessage": turn.final_message, "durationMs": turn.duration_ms})
        });
        print(&without_nulls(json!({
            "schema": SCHEMAS[self.version],
            "type": "job",
            "jobId": job.id,
            "scenario": {"id": scenario.id, "name": scenario.name},
            "harness": harness,
            "iteration": job.iteration,
            "arm": job.arm,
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
            "mcp": evidence.mcp.as_ref().map(mcp_log),
            "turns": job.spec.user.as_ref().map(|_| turns.collect::<Value>()),
            "personaUsage": evidence.persona_usage,
            "judge": evidence.grading.as_ref().map(|it| without_nulls(json!({"harness": it.judge, "usage": it.usage}))),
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
            let cell = Cell::new(scenario, job_group, results);
            let (low, high) = wilson(cell.passed, cell.total);
            without_nulls(json!({
                "scenarioId": scenario.id,
                "scenarioName": scenario.name,
                "harness": job_group.harness,
                "arm": job_group.arm,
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
            "schema": SCHEMAS[self.version],
            "type": "summary",
            "status": if summary.passed() { "passed" } else { "failed" },
            "totals": {
                "jobs": results.len(),
                "passed": results.iter().filter(|result| result.passed()).count(),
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
            "failedJobs": ids(0..results.len(), JobResult::is_failure),
            "warningJobs": ids(0..results.len(), |result| !result.judgement.warnings.is_empty()),
            "usage": UsageTotal::of(results),
            "judgeAndPersonaUsage": UsageTotal::of_judges_and_personas(results),
            "baselines": Some(BaselineComparison::all(plan, results)).filter(|all| !all.is_empty()),
            "triggers": Some(TriggerSummary::all(plan, results)).filter(|all| !all.is_empty()),
            "cutShort": summary.cut_short,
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

fn mcp_log(McpLog { ready, failures, calls }: &McpLog) -> Value {
    let listed = calls.iter().zip(1..).map(|(call, sequence)| {
        json!({"sequence": sequence, "server": call.server, "tool": call.tool, "category": call.category})
    });
    let calls = Vec::from_iter(listed);
    json!({"ready": ready, "finalized": true, "failures": failures, "callCount": calls.len(), "calls": calls})
}

fn mcp_counts(check: &Check, evidence: &JobEvidence) -> Option<Value> {
    let matcher = check.mcp()?;
    Some(json!({
        "server": matcher.server,
        "tool": matcher.tool,
        "hasInput": matcher.input.is_some(),
        "callCount": mcp_calls(matcher, evidence).count(),
        "matchCount": mcp_calls(matcher, evidence).filter(|(_, fits)| *fits).count(),
    }))
}

fn mcp_branches(check: &Check, evidence: &JobEvidence) -> Option<Vec<Value>> {
    let Check::AnyOf(branches) = check else { return None };
    let listed = branches.iter().zip(1..).filter_map(|(branch, number)| {
        let mut counts = mcp_counts(branch, evidence)?;
        counts["passed"] =
            json!((counts["matchCount"] != 0) == matches!(branch, Check::McpCalled(_)));
        counts["branchIndex"] = json!(number);
        Some(counts)
    });
    Some(Vec::from_iter(listed)).filter(|listed| !listed.is_empty())
}

fn assertion(assertion: &Assertion, verdict: &Verdict, evidence: &JobEvidence) -> Value {
    let grade =
        if let Check::Rubric(text) = &assertion.check { evidence.grade(text) } else { None };
    without_nulls(json!({
        "assertionId": assertion.id,
        "label": assertion.label,
        "type": assertion.check.type_name(),
        "passed": verdict.passed,
        "message": message(&assertion.check, verdict),
        "matchedBranchIndex": verdict.matched_branch,
        "needsNewRun": verdict.needs_new_run.then_some(true),
        "mcp": mcp_counts(&assertion.check, evidence),
        "mcpBranches": mcp_branches(&assertion.check, evidence),
        "votes": grade.map(|grade| &grade.votes),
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

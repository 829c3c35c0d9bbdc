//! Writes a run in the layout of skill-creator's workspace, which its viewer and scripts read.

use std::path::{Path, PathBuf};
use std::{fs, io};

use dynocap_harness::HarnessConfig;
use serde_json::{Map, Value, json};

use super::baseline::compared;
use super::{Reporter, Summary, cannot_write};
use crate::dyno::{Assertion, Check, Kind};
use crate::judge::statistics::{deviation, mean, rate};
use crate::judge::{JobResult, labelled_title};
use crate::plan::{Arm, Job, Plan, PlannedScenario};
use crate::text::{dashed, is_id_char, note};

/// The figures of a run that are summed up, each with the decimals of its difference.
const FIGURES: [(&str, usize); 3] = [("pass_rate", 2), ("time_seconds", 1), ("tokens", 0)];

/// Holds the workspace's directory. Each run gets a new `iteration-N` in it.
pub struct Benchmark(pub PathBuf);

impl Reporter for Benchmark {
    fn start(&mut self, _: &Plan) -> io::Result<()> {
        fs::create_dir_all(&self.0).map_err(|error| cannot_write(&self.0, error))
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        let mut parts = Vec::new();
        for scenarios in plan.dynos() {
            let cases = scenarios.iter().filter(|it| !matches!(it.kind, Kind::Trigger { .. }));
            for harness in plan.harnesses() {
                let has_harness =
                    |it: &&PlannedScenario| it.job_groups.iter().any(|it| it.harness == harness);
                let cases = Vec::from_iter(cases.clone().filter(has_harness));
                parts.extend((!cases.is_empty()).then_some((cases, harness)));
            }
        }
        let mut names = (1..).map(|number| self.0.join(format!("iteration-{number}")));
        let iteration = names.find(|path| !path.exists()).expect("a directory has an end");
        for (cases, harness) in &parts {
            let file = cases[0].id.split("::").next().unwrap_or_default();
            let own_name = dashed(&format!("{file}.{harness}"), is_id_char);
            let directory =
                if parts.len() == 1 { iteration.clone() } else { iteration.join(own_name) };
            write(&directory, plan, cases, harness, summary.results)
                .map_err(|error| cannot_write(&directory, error))?;
            note(&format!("Wrote {}", directory.join("benchmark.json").display()));
        }
        Ok(())
    }
}

fn write(
    directory: &Path,
    plan: &Plan,
    cases: &[&PlannedScenario],
    harness: &HarnessConfig,
    results: &[JobResult],
) -> io::Result<()> {
    let (mut runs, mut notes, mut ids) = (Vec::new(), Vec::new(), Vec::new());
    for (case, position) in cases.iter().zip(1..) {
        let id = if let Kind::Eval(id) = &case.kind { id.clone() } else { json!(position) };
        let slug = case.id.rsplit_once("::scenario.").map_or("", |(_, slug)| slug);
        let case_directory = directory.join(format!("eval-{slug}"));
        let groups = Vec::from_iter(case.job_groups.iter().filter(|it| it.harness == *harness));
        let last = &plan.jobs[groups[groups.len() - 1].jobs.start];
        let checks = compared(last);
        let statements =
            Vec::from_iter(checks.iter().map(|&it| statement(&last.spec.assertions[it])));
        let metadata = json!({"eval_id": id, "eval_name": case.name, "prompt": last.spec.prompt, "assertions": statements});
        save(&case_directory.join("eval_metadata.json"), &format!("{metadata:#}\n"))?;
        for index in groups.iter().flat_map(|group| group.jobs.clone()) {
            let (job, result) = (&plan.jobs[index], &results[index]);
            if result.is_error() {
                notes.push(format!("{} ended in an error, and is left out.", job.id));
                continue;
            }
            let mut run = write_run(&case_directory, job, result, &checks)?;
            (run["eval_id"], run["eval_name"]) = (id.clone(), json!(case.name));
            runs.push(run);
        }
        ids.push(id);
    }
    let skill = cases[0].skill.as_deref().unwrap_or("".as_ref());
    let benchmark = json!({
        "metadata": {
            "skill_name": skill.file_name().unwrap_or_default().to_string_lossy(),
            "skill_path": skill.to_string_lossy(),
            "executor_model": harness.to_string(),
            "analyzer_model": plan.judge.of(harness).to_string(),
            "timestamp": jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            "evals_run": ids,
            "runs_per_configuration": cases[0].iterations,
        },
        "run_summary": sum_up(&runs),
        "runs": runs,
        "notes": notes,
    });
    save(&directory.join("benchmark.json"), &format!("{benchmark:#}\n"))
}

/// Writes a job's directory, and returns the job's entry in `benchmark.json`.
fn write_run(
    case_directory: &Path,
    job: &Job,
    result: &JobResult,
    checks: &[usize],
) -> io::Result<Value> {
    let arm = job.arm.unwrap_or(Arm::WithSkill);
    let directory = case_directory.join(format!("{arm}/run-{}", job.iteration));
    let verdicts = checks
        .iter()
        .map(|&index| (&job.spec.assertions[index], &result.judgement.verdicts[index]));
    let expectations = Vec::from_iter(verdicts.clone().map(|(assertion, verdict)| {
        json!({"text": statement(assertion), "passed": verdict.passed, "evidence": verdict.observed})
    }));
    let (passed, total) = (verdicts.filter(|(_, verdict)| verdict.passed).count(), checks.len());
    let counts = json!({"passed": passed, "failed": total - passed, "total": total, "pass_rate": rate(passed, total)});
    let run = result.evidence.harness.clone().unwrap_or_default();
    let tokens =
        run.conversation.usage.map_or(0, |it| it.input_tokens.saturating_add(it.output_tokens));
    let (seconds, events) = (run.duration_ms as f64 / 1000.0, &run.conversation.tool_events);
    let errors = events.iter().filter(|event| event.message.is_some()).count();
    let metrics = json!({"total_tool_calls": events.len(), "errors_encountered": errors});
    let grading =
        json!({"expectations": expectations, "summary": counts, "execution_metrics": metrics});
    let timing = json!({"total_tokens": tokens, "duration_ms": run.duration_ms, "total_duration_seconds": seconds});
    let diffs = result.evidence.patch.iter().flat_map(|patch| &patch.files).map(|file| &*file.diff);
    for (name, text) in [
        ("grading.json", format!("{grading:#}\n")),
        ("timing.json", format!("{timing:#}\n")),
        ("outputs/reply.md", run.conversation.final_message.clone().unwrap_or_default()),
        ("outputs/changes.txt", diffs.collect()),
    ] {
        save(&directory.join(name), &text)?;
    }
    let mut figures = counts;
    for (name, value) in [
        ("time_seconds", json!(seconds)),
        ("tokens", json!(tokens)),
        ("tool_calls", json!(events.len())),
        ("errors", json!(errors)),
    ] {
        figures[name] = value;
    }
    Ok(json!({
        "configuration": arm, "run_number": job.iteration, "result": figures, "expectations": expectations, "notes": [],
    }))
}

fn sum_up(runs: &[Value]) -> Value {
    let values = |arm: Arm, figure: &str| {
        let own = runs.iter().filter(|run| run["configuration"] == arm.to_string());
        Vec::from_iter(own.filter_map(|run| run["result"][figure].as_f64()))
    };
    let arms = [Arm::WithSkill, Arm::WithoutSkill, Arm::OldSkill].into_iter();
    let arms = Vec::from_iter(arms.filter(|&arm| !values(arm, "tokens").is_empty()));
    let mut summary = Map::new();
    for &arm in &arms {
        let figures = FIGURES.map(|(figure, _)| {
            let values = values(arm, figure);
            let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().fold(f64::NAN, pick);
            let all = [
                ("mean", mean(&values)),
                ("stddev", deviation(&values)),
                ("min", extreme(f64::min)),
                ("max", extreme(f64::max)),
            ];
            (figure, Value::from_iter(all.map(|(name, value)| (name, (value * 1e4).round() / 1e4))))
        });
        summary.insert(arm.to_string(), Value::from_iter(figures));
    }
    if let [own, other] = arms[..] {
        let deltas = FIGURES.map(|(figure, decimals)| {
            (
                figure,
                format!(
                    "{:+.decimals$}",
                    mean(&values(own, figure)) - mean(&values(other, figure))
                ),
            )
        });
        summary.insert("delta".into(), Value::from_iter(deltas));
    }
    summary.into()
}

fn statement(assertion: &Assertion) -> String {
    if let Check::Rubric(text) = &assertion.check {
        text.clone()
    } else {
        labelled_title(assertion)
    }
}

fn save(path: &Path, text: &str) -> io::Result<()> {
    super::make_parent(path).and_then(|()| fs::write(path, text))
}

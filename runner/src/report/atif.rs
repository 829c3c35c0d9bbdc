//! Writes each job's trajectory in Harbor's Agent Trajectory Interchange Format (ATIF).

use std::path::PathBuf;
use std::{fs, io};

use dynocap_harness::ToolEvent;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Reporter, cannot_write};
use crate::evidence::{HarnessRun, Turn};
use crate::judge::JobResult;
use crate::plan::{Job, Plan};
use crate::text::{dashed, is_id_char};

/// Holds the directory of the trajectories.
pub struct Atif(pub PathBuf);

impl Reporter for Atif {
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        fs::create_dir_all(&self.0).map_err(|error| cannot_write(&self.0, error))?;
        // An earlier run's file must not pass for that of a job whose harness never starts.
        for path in plan.jobs.iter().map(|job| self.path(job)).filter(|path| path.exists()) {
            fs::remove_file(&path).map_err(|error| cannot_write(&path, error))?;
        }
        Ok(())
    }

    fn evidence(&mut self, job: &Job, result: &JobResult) -> io::Result<()> {
        let Some(run) = &result.evidence.harness else { return Ok(()) };
        let (path, text) = (self.path(job), format!("{:#}\n", trajectory(job, result, run)));
        fs::write(&path, text).map_err(|error| cannot_write(&path, error))
    }
}

impl Atif {
    /// The hash tells apart ids that differ only in characters which the name lacks.
    fn path(&self, job: &Job) -> PathBuf {
        let (name, hash) = (dashed(&job.id, is_id_char), hex::encode(Sha256::digest(&job.id)));
        self.0.join(format!("{:.200}.{hash:.8}.json", name.trim_start_matches(['.', '-'])))
    }
}

fn trajectory(job: &Job, result: &JobResult, run: &HarnessRun) -> Value {
    let conversation = &run.conversation;
    let whole = [Turn {
        prompt: job.prompt(),
        final_message: conversation.final_message.clone(),
        duration_ms: run.duration_ms,
        tool_calls: conversation.tool_events.len(),
    }];
    let turns = if result.evidence.turns.is_empty() { &whole[..] } else { &result.evidence.turns };
    let mut calls = conversation.tool_events.iter().zip(1..).map(|(it, n)| tool_step(it, n));
    let mut steps = Vec::new();
    for turn in turns {
        steps.push(json!({"source": "user", "message": turn.prompt}));
        steps.extend(calls.by_ref().take(turn.tool_calls));
        steps.extend(turn.final_message.iter().map(|it| json!({"source": "agent", "message": it})));
    }
    // The calls that are left belong to a turn that did not finish.
    steps.extend(calls);
    for (step, id) in steps.iter_mut().zip(1..) {
        step["step_id"] = json!(id);
    }
    let usage = conversation.usage;
    json!({
        "schema_version": "ATIF-v1.8",
        "trajectory_id": job.id,
        "agent": {
            "name": job.harness.id,
            "version": run.version.as_deref().unwrap_or("unknown"),
            "model_name": job.harness.model,
        },
        "final_metrics": {
            "total_prompt_tokens": usage.map(|it| it.input_tokens),
            "total_completion_tokens": usage.map(|it| it.output_tokens),
            "total_cost_usd": usage.and_then(|it| it.cost_usd),
            "total_steps": steps.len(),
        },
        "extra": {"passed": result.passed()},
        "steps": steps,
    })
}

fn tool_step(event: &ToolEvent, number: usize) -> Value {
    let id = format!("call-{number}");
    let arguments = match &event.input {
        Value::Object(_) => event.input.clone(),
        Value::Null => json!({}),
        other => json!({"input": other}),
    };
    json!({
        "source": "agent",
        "message": event.preamble.as_deref().unwrap_or_default(),
        "tool_calls": [{"tool_call_id": id, "function_name": event.raw_name, "arguments": arguments}],
        "observation": event.output.as_ref().or(event.message.as_ref()).map(|content| {
            json!({"results": [{"source_call_id": id, "content": content}]})
        }),
        "extra": {"kind": event.kind, "status": event.status, "denied": event.denied},
    })
}

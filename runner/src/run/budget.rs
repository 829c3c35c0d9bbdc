//! Counts what a run's agents, personas and judges spend, against `--max-cost` and `--max-turns`.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use dynocap_harness::{Conversation, Usage};

use crate::evidence::JobEvidence;
use crate::plan::Job;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub cost_usd: Option<f64>,
    pub turns: Option<usize>,
}

impl Limits {
    pub fn is_set(self) -> bool {
        self.cost_usd.is_some() || self.turns.is_some()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Spend {
    /// Claude Code reports no cost until it has answered.
    cost_usd: Option<f64>,
    /// Each tool call and each answer of a model is a turn. All harnesses report both.
    turns: usize,
}

impl Spend {
    pub fn of(job: &Job, evidence: &JobEvidence) -> Self {
        let answers = evidence.turns.len().max(1);
        let run = evidence.harness.as_ref();
        run.map(|run| Self::so_far(job, &run.conversation, answers, evidence.persona_usage))
            .unwrap_or_default()
    }

    /// What a job has spent by the time that its agent has given this many `answers`.
    pub fn so_far(job: &Job, agent: &Conversation, answers: usize, persona: Option<Usage>) -> Self {
        // A persona is asked after each of the agent's answers, except after the last one allowed.
        let most = job.spec.user.as_ref().map_or(1, |user| user.max_turns());
        let asked = persona.map_or(0, |_| answers.min(most - 1));
        let cost_usd = Usage::sum([agent.usage, persona]).and_then(|usage| usage.cost_usd);
        Self { cost_usd, turns: agent.tool_events.len() + answers + asked }
    }
}

pub struct Budget {
    limits: Limits,
    /// What each job has spent so far, by the job's id.
    spent: RefCell<HashMap<String, Spend>>,
    /// The reason that was first given for stopping something.
    cut_short: OnceCell<String>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, spent: RefCell::default(), cut_short: OnceCell::new() }
    }

    pub fn note(&self, job_id: &str, spend: Spend) {
        self.spent.borrow_mut().insert(job_id.into(), spend);
    }

    /// Returns the reason if nothing is left for new work. The caller must not start that work.
    pub fn check_start(&self) -> Option<String> {
        self.check(1)
    }

    /// Returns the reason if running work must end. A running turn is counted already.
    pub fn check_running(&self) -> Option<String> {
        self.check(0)
    }

    /// Why the run was cut short, if it was.
    pub fn cut_short(&self) -> Option<&str> {
        self.cut_short.get().map(String::as_str)
    }

    fn check(&self, further_turns: usize) -> Option<String> {
        let spent = self.spent.borrow();
        let turns: usize = spent.values().map(|spend| spend.turns).sum();
        let priced = || spent.values().filter(|spend| spend.cost_usd.is_some());
        let priced_turns: usize = priced().map(|spend| spend.turns).sum();
        // A turn whose cost is not known is taken to cost the mean of the others.
        let reported: f64 = priced().filter_map(|spend| spend.cost_usd).sum();
        let cost = reported * turns as f64 / priced_turns.max(1) as f64;
        let about = if priced_turns < turns { "about " } else { "" };
        let reason = match self.limits {
            Limits { cost_usd: Some(limit), .. } if cost >= limit => {
                format!("The run has cost {about}${cost:.4}, and --max-cost is {limit}.")
            }
            Limits { turns: Some(limit), .. } if turns + further_turns > limit => {
                format!("The run needs more turns than the {limit} of --max-turns.")
            }
            _ => return None,
        };
        Some(self.cut_short.get_or_init(|| reason).clone())
    }
}

//! Decides whether a stored job's evidence serves a job of today's plan.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use dynocap_harness::HarnessConfig;

use super::gaps;
use super::inputs::Digester;
use super::writer::{Scope, StoredJob};
use crate::evidence::JobEvidence;
use crate::judge::Gap;
use crate::plan::Plan;

pub enum Reuse {
    /// The plan has no such job.
    Unplanned,
    /// Holds the job's index, and what has changed.
    Outdated(usize, String),
    /// Holds the job's index, and the evidence with the job's own secrets put back.
    Fits(usize, Box<JobEvidence>),
}

pub struct Matcher<'a> {
    plan: &'a Plan,
    indices: HashMap<(&'a str, &'a HarnessConfig), usize>,
    digester: Digester<'a>,
    former: Digester<'a>,
}

impl<'a> Matcher<'a> {
    pub fn new(plan: &'a Plan, cwd: &Path) -> Self {
        let jobs = plan.jobs.iter().enumerate();
        let indices = jobs.map(|(index, job)| ((&*job.id, &job.harness), index)).collect();
        Self {
            plan,
            indices,
            digester: Digester::new(plan, cwd),
            former: Digester::former(plan, cwd),
        }
    }

    pub fn find(&mut self, stored: &StoredJob) -> io::Result<Reuse> {
        let Some(&index) = self.indices.get(&(&*stored.id, &stored.harness)) else {
            return Ok(Reuse::Unplanned);
        };
        let (job, then) = (&self.plan.jobs[index], &stored.scope.inputs);
        let inputs = self.digester.inputs(job)?;
        let changed = inputs.changed_since(then);
        if !changed.is_empty() && !self.former.inputs(job)?.changed_since(then).is_empty() {
            return Ok(Reuse::Outdated(index, format!("its {} changed", changed.join(" and "))));
        }
        let mut evidence = Box::new(stored.evidence.clone());
        self.plan.job_group_of(index).0.redactor.restore_evidence(&mut evidence);
        Ok(Reuse::Fits(index, evidence))
    }

    pub fn gaps(&self, index: usize, scope: &Scope, evidence: &mut JobEvidence) -> Vec<Gap<'a>> {
        let (mut scope, redactor) = (scope.clone(), &self.plan.job_group_of(index).0.redactor);
        scope.watched_origins.iter_mut().for_each(|text| *text = redactor.restore(text));
        gaps::find(&self.plan.jobs[index], &scope, evidence, &self.digester)
    }
}

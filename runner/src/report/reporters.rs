//! Combines several reporters.

use std::io;

use super::{Progress, Reporter, Summary};
use crate::judge::JobResult;
use crate::plan::{Job, Plan};

/// Calls every reporter, even after a reporter fails, so that a closed stdout does not prevent
/// writing a file.
pub struct Reporters(pub Vec<Box<dyn Reporter>>);

impl Reporters {
    fn each(&mut self, call: impl Fn(&mut dyn Reporter) -> io::Result<()>) -> io::Result<()> {
        let outcomes: Vec<_> = self.0.iter_mut().map(|reporter| call(&mut **reporter)).collect();
        outcomes.into_iter().collect()
    }
}

impl Reporter for Reporters {
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        self.each(|reporter| reporter.start(plan))
    }

    fn progress(&mut self, job: usize, progress: Progress) {
        self.0.iter_mut().for_each(|reporter| reporter.progress(job, progress.clone()));
    }

    fn tick(&mut self, plan: &Plan) -> io::Result<()> {
        self.each(|reporter| reporter.tick(plan))
    }

    fn evidence(&mut self, job: &Job, result: &JobResult) -> io::Result<()> {
        self.each(|reporter| reporter.evidence(job, result))
    }

    fn ungraded(&mut self, job: &Job, result: &JobResult) -> io::Result<()> {
        self.each(|reporter| reporter.ungraded(job, result))
    }

    fn job(&mut self, plan: &Plan, results: &[JobResult]) -> io::Result<()> {
        self.each(|reporter| reporter.job(plan, results))
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        self.each(|reporter| reporter.finish(plan, summary))
    }
}

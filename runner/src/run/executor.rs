//! An executor runs whole jobs, either in this process at a [`Site`] or on workers behind a queue.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use dynocap_client::Failure;
use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::evidence::JobEvidence;
use crate::plan::{Job, JobGroup, Plan};
use crate::run::job::{Context, execute};
use crate::run::site::{Files, JobEnvironment, Site};

pub type Executed<'a> = (JobEvidence, Option<Box<dyn FinishedJob + 'a>>);

pub trait Executor {
    /// Runs a job. An executor with a queue reports the first phase when the job leaves the queue.
    /// Dropping the future ends the job.
    fn execute<'a>(
        &'a self,
        job: &'a Job,
        context: &'a Context,
    ) -> LocalBoxFuture<'a, Executed<'a>>;
}

/// A finished job's environment, which stays open until the verdict decides whether to keep the
/// files.
pub trait FinishedJob {
    /// Closes the environment. With `keep`, also returns the job's files.
    fn close<'a>(self: Box<Self>, keep: bool) -> LocalBoxFuture<'a, Option<Result<Files, Failure>>>
    where
        Self: 'a;
}

impl Executor for Box<dyn Site> {
    fn execute<'a>(
        &'a self,
        job: &'a Job,
        context: &'a Context,
    ) -> LocalBoxFuture<'a, Executed<'a>> {
        let executed = execute(job, &**self, context);
        Box::pin(executed.map(|(evidence, environment)| {
            (evidence, environment.map(|p| Box::new(LocalJob(p)) as _))
        }))
    }
}

struct LocalJob(Box<dyn JobEnvironment>);

impl FinishedJob for LocalJob {
    fn close<'a>(
        self: Box<Self>,
        keep: bool,
    ) -> LocalBoxFuture<'a, Option<Result<Files, Failure>>> {
        Box::pin(async move {
            let files = if keep { Some(self.0.files().await.map_err(Failure::from)) } else { None };
            self.0.close(keep).await;
            files
        })
    }
}

/// A job's slot in the backlog of jobs that wait for a worker.
#[derive(Default)]
pub(crate) struct BacklogSlot(Mutex<Option<OwnedSemaphorePermit>>);

impl BacklogSlot {
    pub fn end(&self) {
        self.0.lock().unwrap().take();
    }
}

/// Starts each job as a separate group, once fewer than `backlog` jobs of the same harness are
/// waiting. The queue thus stays short, and a long run does not delay a run that starts later.
pub(crate) async fn enqueue_jobs<F: Future<Output = ()>>(
    plan: &Plan,
    backlog: usize,
    start: impl Fn(JobGroup, BacklogSlot) -> F,
) {
    let mut by_harness = HashMap::<_, Vec<_>>::new();
    for (index, job) in plan.jobs.iter().enumerate() {
        by_harness.entry(job.harness.id).or_default().push(index);
    }
    let start = &start;
    let queues = by_harness.into_values().map(|indices| {
        let slots = Arc::new(Semaphore::new(backlog));
        let with_slots = stream::iter(indices)
            .then(move |index| slots.clone().acquire_owned().map(move |p| (index, p.ok())));
        with_slots.for_each_concurrent(None, move |(index, slot)| {
            let job_group =
                JobGroup { jobs: index..index + 1, ..plan.job_group_of(index).1.clone() };
            start(job_group, BacklogSlot(slot.into()))
        })
    });
    join_all(queues).await;
}

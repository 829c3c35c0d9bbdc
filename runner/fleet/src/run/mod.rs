//! The `dynobox run` side of a fleet: queues jobs for workers, and answers the workers' calls.

mod calls;
mod claimed_job;
mod queued_job;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use dynobox_runner::evidence::{JobEvidence, Warning, WarningKind};
use dynobox_runner::plan::{ArchiveId, Job, Plan};
use dynobox_runner::run::executor::{Executed, Executor};
use dynobox_runner::run::job::Context;
use dynocap_client::Failure;
use dynocap_client::archive::Member;
use dynocap_harness::HarnessId;
use futures::future::{LocalBoxFuture, join_all};
use tokio_util::task::TaskTracker;

use crate::Queue;
use crate::error::RunError;
use crate::payload::{MAX_ARCHIVE_BYTES, check_size};
use claimed_job::{AttemptError, ClaimedJob};
use queued_job::QueuedJob;

/// How many workers may be lost on one job. Retries are limited because the job itself may be what
/// kills the workers.
const ATTEMPTS: usize = 3;
/// How long a run waits for an unreachable queue or a missing worker, as a number of leases.
const OUTAGE_LEASES: u32 = 6;
/// How long a new run looks for workers. After a server restart, workers need time to reconnect.
const WORKER_SEARCH: Duration = Duration::from_secs(2);
/// How long a run that is ending waits for its tickets and objects to be deleted.
const CLEANUP_LIMIT: Duration = Duration::from_secs(3);

pub struct FleetOptions<'a> {
    /// How long a worker may be silent before it loses its job.
    pub lease_seconds: u16,
    pub share_project: bool,
    /// Lists the files of the project in the given root directory.
    pub project_files: &'a dyn Fn(&Path) -> Result<Vec<Member>, Failure>,
}

/// Executes one run's jobs on workers. Dropping the `Fleet` withdraws the run from the queue.
pub struct Fleet {
    queue: Queue,
    id: String,
    queued_count: Cell<u64>,
    lease_seconds: u16,
    share_project: bool,
    projects: HashMap<PathBuf, ArchiveId>,
    /// The archives that a worker has asked for, each with the time of its upload.
    supplied: tokio::sync::Mutex<HashMap<ArchiveId, Instant>>,
    /// For each harness whose jobs cannot reach a worker, the time when that problem began.
    outages: RefCell<HashMap<HarnessId, Instant>>,
    /// The background tasks that delete tickets and objects after jobs end.
    cleanup_tasks: TaskTracker,
}

impl Fleet {
    /// Checks that each harness of the `jobs` has a worker, and adds the projects to the plan's archives.
    pub async fn new(
        queue: Queue,
        plan: &Plan,
        jobs: &[&Job],
        options: FleetOptions<'_>,
    ) -> Result<Self, RunError> {
        let started = Instant::now();
        for harness in
            jobs.iter().flat_map(|job| job.harnesses()).map(|it| it.id).collect::<HashSet<_>>()
        {
            while let Err(error) = queue.find_worker(harness).await {
                if started.elapsed() > WORKER_SEARCH {
                    return Err(error.into());
                }
                tokio::time::sleep(WORKER_SEARCH / 8).await;
            }
        }
        let mut projects = HashMap::new();
        for root in jobs.iter().filter_map(|job| job.project.as_ref()).collect::<HashSet<_>>() {
            let members = (options.project_files)(root).map_err(RunError::ListProject)?;
            let sizes = members.iter().filter_map(|member| member.source.symlink_metadata().ok());
            // Leave out times and owners, so that a fresh checkout has the same digest.
            let archive = check_size(sizes.map(|file| file.len()).sum(), MAX_ARCHIVE_BYTES)
                .and_then(|()| plan.archives.add_as(&members, tar::HeaderMode::Deterministic))
                .map_err(|source| RunError::PackProject { root: root.clone(), source })?;
            projects.insert(root.clone(), archive);
        }
        Ok(Self {
            id: queue.unique_id(),
            queue,
            queued_count: Cell::new(0),
            lease_seconds: options.lease_seconds,
            share_project: options.share_project,
            projects,
            supplied: Default::default(),
            outages: Default::default(),
            cleanup_tasks: TaskTracker::new(),
        })
    }

    /// Ignores an error until errors for this harness have lasted `OUTAGE_LEASES` leases. All of
    /// the harness's jobs share one timer, so that each job does not wait the full time again.
    fn tolerate_outage(
        &self,
        harness: HarnessId,
        outcome: Result<(), Failure>,
    ) -> Result<(), RunError> {
        let outages = &mut *self.outages.borrow_mut();
        let limit = u32::from(self.lease_seconds) * OUTAGE_LEASES;
        match outcome {
            Ok(()) => drop(outages.remove(&harness)),
            Err(cause) => {
                if outages.entry(harness).or_insert_with(Instant::now).elapsed().as_secs()
                    >= limit.into()
                {
                    return Err(RunError::LongOutage { seconds: limit, cause });
                }
            }
        }
        Ok(())
    }

    /// Runs the job on up to `ATTEMPTS` workers in turn. Adds to `lost` the name of each worker
    /// that stopped responding.
    async fn attempts<'a>(
        &'a self,
        job: &'a Job,
        context: &'a Context<'a>,
        lost: &mut Vec<String>,
    ) -> Result<Executed<'a>, RunError> {
        let queued_job = Rc::new(QueuedJob::new(self, job, context).await?);
        while lost.len() < ATTEMPTS {
            let mut claimed_job =
                ClaimedJob::new(queued_job.clone(), queued_job.wait_for_claim().await?);
            match claimed_job.evidence().await {
                Ok((evidence, has_files)) => {
                    return Ok((evidence, has_files.then(|| Box::new(claimed_job) as _)));
                }
                Err(AttemptError::Unconfirmed) => {}
                Err(AttemptError::Silent(worker)) => lost.push(worker),
                Err(AttemptError::Failed(error)) => return Err(error),
            }
        }
        Err(RunError::TooManyWorkersLost(ATTEMPTS))
    }

    fn object_name(&self, archive: &ArchiveId) -> String {
        format!("{}/{archive}", self.id)
    }

    fn delete(&self, names: Vec<String>) {
        let objects = self.queue.objects.clone();
        self.cleanup_tasks
            .spawn(async move { drop(join_all(names.iter().map(|n| objects.delete(n))).await) });
    }
}

impl Executor for Fleet {
    fn execute<'a>(
        &'a self,
        job: &'a Job,
        context: &'a Context,
    ) -> LocalBoxFuture<'a, Executed<'a>> {
        Box::pin(async move {
            let mut lost = Vec::new();
            let executed = self.attempts(job, context, &mut lost).await;
            let (mut evidence, finished_job) =
                executed.unwrap_or_else(|error| (JobEvidence::not_run(error), None));
            evidence.warnings.extend(lost.iter().map(|worker| {
                let message = format!(
                    "The worker {worker} fell silent, and its attempt at this job is not counted."
                );
                Warning::new(WarningKind::WorkerLost, message)
            }));
            (evidence, finished_job)
        })
    }
}

impl Drop for Fleet {
    /// Blocks until the cleanup is done, because the process exits next. The cleanup itself runs on
    /// the async runtime's own thread.
    fn drop(&mut self) {
        self.delete(
            self.supplied
                .try_lock()
                .iter()
                .flat_map(|all| all.keys())
                .map(|id| self.object_name(id))
                .collect(),
        );
        let (cleanup_tasks, queue, (done, wait)) =
            (self.cleanup_tasks.clone(), self.queue.clone(), std::sync::mpsc::channel());
        cleanup_tasks.close();
        tokio::spawn(async move {
            if queue.check_connected().is_ok() {
                cleanup_tasks.wait().await;
                queue.client.flush().await.ok();
            }
            done.send(()).ok();
        });
        wait.recv_timeout(CLEANUP_LIMIT).ok();
    }
}

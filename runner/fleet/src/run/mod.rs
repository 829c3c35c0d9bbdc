//! The side of `dynobox run`: it hands jobs to workers, and stays to answer them.

mod calls;
mod holder;
mod posting;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use dynobox_runner::archive::{ArchiveId, Member};
use dynobox_runner::execute::Context;
use dynobox_runner::executor::{Executed, Executor};
use dynobox_runner::harness::HarnessId;
use dynobox_runner::job::Job;
use dynobox_runner::plan::Plan;
use dynobox_runner::record::{Record, Warning, WarningKind};
use futures::future::{LocalBoxFuture, join_all};
use tokio_util::task::TaskTracker;

use crate::parcel::{MAX_ARCHIVE_BYTES, check_size};
use crate::{Queue, Result};
use holder::{Holder, Loss};
use posting::Posting;

/// How many workers may die with one job, which may be what kills them.
const ATTEMPTS: usize = 3;
/// How many leases long a run does without the queue, or without any worker for a harness.
const PATIENCE: u32 = 6;
/// Workers that were running before a server's restart need a moment to find it again.
const WORKER_SEARCH: Duration = Duration::from_secs(2);
const WITHDRAWAL_LIMIT: Duration = Duration::from_secs(3);

pub struct FleetOptions<'a> {
    /// How long a silent worker keeps its job.
    pub lease_seconds: u16,
    pub share_project: bool,
    /// Lists the files of the project at a root.
    pub project_files: &'a dyn Fn(&Path) -> Result<Vec<Member>>,
}

/// One run's use of the workers. Dropping it withdraws the run.
pub struct Fleet {
    queue: Queue,
    id: String,
    posted: Cell<u64>,
    lease_seconds: u16,
    share_project: bool,
    projects: HashMap<PathBuf, ArchiveId>,
    /// The archives that a worker has asked for, each with the time of its upload.
    supplied: tokio::sync::Mutex<HashMap<ArchiveId, Instant>>,
    /// Since when a harness's jobs have had nowhere to go.
    troubles: RefCell<HashMap<HarnessId, Instant>>,
    /// Clears up after jobs.
    chores: TaskTracker,
}

impl Fleet {
    /// Checks that each harness has a worker, and adds the projects to the plan's archives.
    pub async fn new(queue: Queue, plan: &Plan, options: FleetOptions<'_>) -> Result<Self> {
        let started = Instant::now();
        for harness in plan.jobs.iter().map(|job| job.harness.id).collect::<HashSet<_>>() {
            while let Err(error) = queue.find_worker(harness).await {
                if started.elapsed() > WORKER_SEARCH {
                    return Err(error);
                }
                tokio::time::sleep(WORKER_SEARCH / 8).await;
            }
        }
        let mut projects = HashMap::new();
        for root in plan.jobs.iter().filter_map(|job| job.project.as_ref()).collect::<HashSet<_>>()
        {
            let members = (options.project_files)(root)?;
            let sizes = members.iter().filter_map(|member| member.source.symlink_metadata().ok());
            // Without times and owners, so that a fresh checkout has the same digest.
            let archive = check_size(sizes.map(|file| file.len()).sum(), MAX_ARCHIVE_BYTES)
                .and_then(|()| plan.archives.add_as(&members, tar::HeaderMode::Deterministic))
                .map_err(|error| {
                    format!("Cannot send the project at {}: {error}.", root.display())
                })?;
            projects.insert(root.clone(), archive);
        }
        Ok(Self {
            id: queue.unique(),
            queue,
            posted: Cell::new(0),
            lease_seconds: options.lease_seconds,
            share_project: options.share_project,
            projects,
            supplied: Default::default(),
            troubles: Default::default(),
            chores: TaskTracker::new(),
        })
    }

    /// Passes an error on once errors have lasted too long. The time is shared, so that a thousand
    /// jobs do not each wait it out.
    fn endure(&self, harness: HarnessId, outcome: Result<()>) -> Result<()> {
        let troubles = &mut *self.troubles.borrow_mut();
        let patience = u32::from(self.lease_seconds) * PATIENCE;
        match outcome {
            Ok(()) => drop(troubles.remove(&harness)),
            Err(error) => {
                if troubles.entry(harness).or_insert_with(Instant::now).elapsed().as_secs()
                    >= patience.into()
                {
                    return Err(format!("Gave up after {patience} s. {error}"));
                }
            }
        }
        Ok(())
    }

    /// `lost` gets the name of each worker that fell silent with the job.
    async fn attempts<'a>(
        &'a self,
        job: &'a Job,
        context: &'a Context<'a>,
        lost: &mut Vec<String>,
    ) -> Result<Executed<'a>> {
        let posting = Rc::new(Posting::new(self, job, context).await?);
        while lost.len() < ATTEMPTS {
            let mut holder = Holder::new(posting.clone(), posting.wait_for_claim().await?);
            match holder.record().await {
                Ok((record, has_files)) => {
                    return Ok((record, has_files.then(|| Box::new(holder) as _)));
                }
                Err(Loss::Unconfirmed) => {}
                Err(Loss::Silent(worker)) => lost.push(worker),
                Err(Loss::Failed(error)) => return Err(error),
            }
        }
        Err(format!("{ATTEMPTS} workers fell silent with this job, so it was not run again."))
    }

    fn object(&self, archive: &ArchiveId) -> String {
        format!("{}/{archive}", self.id)
    }

    fn delete(&self, names: Vec<String>) {
        let objects = self.queue.objects.clone();
        self.chores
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
            let (mut record, remains) =
                executed.unwrap_or_else(|error| (Record::not_run(error), None));
            record.warnings.extend(lost.iter().map(|worker| {
                let message = format!(
                    "The worker {worker} fell silent, and its attempt at this job is not counted."
                );
                Warning::new(WarningKind::WorkerLost, message)
            }));
            (record, remains)
        })
    }
}

impl Drop for Fleet {
    /// Blocks, since the process ends next. The runtime's own thread does the work.
    fn drop(&mut self) {
        self.delete(
            self.supplied
                .try_lock()
                .iter()
                .flat_map(|all| all.keys())
                .map(|id| self.object(id))
                .collect(),
        );
        let (chores, queue, (done, wait)) =
            (self.chores.clone(), self.queue.clone(), std::sync::mpsc::channel());
        chores.close();
        tokio::spawn(async move {
            if queue.check().is_ok() {
                chores.wait().await;
                queue.client.flush().await.ok();
            }
            done.send(()).ok();
        });
        wait.recv_timeout(WITHDRAWAL_LIMIT).ok();
    }
}

//! Runs a plan's jobs, and passes their results to a reporter in the plan's order.
//!
//! [`job`] runs one job, in an environment that a [`site`] provides. [`regrade`] judges the
//! evidence of an earlier run again.

pub mod executor;
mod fail_fast;
pub mod job;
pub mod regrade;
pub mod site;

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::blocking;
use crate::evidence::{Phase, Warning, WarningKind};
use crate::judge::JobResult;
use crate::plan::{JobGroup, Plan, PlannedScenario};
use crate::report::{Progress, Reporter, Summary};
use crate::text::with_hint;
use executor::{BacklogSlot, Executor, enqueue_jobs};
use fail_fast::FailFast;
use job::{Context, Versions};

const TICK: Duration = Duration::from_millis(100);

pub struct RunOptions {
    /// How many scenarios run concurrently. The harnesses of one scenario always run concurrently.
    pub scenarios_at_once: usize,
    /// If set, `scenarios_at_once` is ignored, and jobs are queued until this many jobs of each
    /// harness wait for a worker.
    pub backlog: Option<usize>,
    /// Keep every job's files, with its logs.
    pub debug: bool,
    /// Start no more jobs once the run cannot succeed.
    pub fail_fast: bool,
    /// How many files failed to load.
    pub config_errors: usize,
}

enum Event {
    Progress(usize, Progress),
    Result(usize, Box<JobResult>),
}

/// Returns whether the run is accepted. Dropping the future ends the jobs that are running.
pub async fn run(
    plan: &Plan,
    site: &dyn Executor,
    options: &RunOptions,
    reporter: &mut dyn Reporter,
) -> io::Result<bool> {
    let (started, (events, mut incoming)) = (Instant::now(), mpsc::unbounded_channel());
    let fail_fast = &FailFast::new(plan, options.fail_fast);
    let jobs = async move {
        let runner = &Runner {
            plan,
            site,
            debug: options.debug,
            versions: Versions::default(),
            fail_fast,
            events,
        };
        let scenarios = stream::iter(&plan.scenarios).for_each_concurrent(
            options.scenarios_at_once,
            |scenario| async move {
                join_all(scenario.job_groups.iter().map(|job_group| {
                    runner.job_group(scenario, job_group, BacklogSlot::default())
                }))
                .await;
            },
        );
        let queued = |job_group: JobGroup, slot| async move {
            runner.job_group(plan.job_group_of(job_group.jobs.start).0, &job_group, slot).await;
        };
        match options.backlog {
            Some(backlog) => enqueue_jobs(plan, backlog, queued).await,
            None => scenarios.await,
        }
        std::future::pending::<()>().await;
    };
    let (mut jobs, mut ticks) = (pin!(jobs), tokio::time::interval(TICK));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    let (mut results, mut early) = (Vec::new(), BTreeMap::new());
    // Reporters receive only the redacted plan and redacted results, so no reporter can show a
    // secret.
    let plan = &plan.redacted();
    reporter.start(plan)?;
    // `shown` is the plan that is reported. `order` holds the indices of its jobs in the full plan.
    let (mut shown, mut order) = (plan.clone(), Vec::from_iter(0..plan.jobs.len()));
    while results.len() < order.len() {
        tokio::select! {
            () = &mut jobs => {}
            _ = ticks.tick() => reporter.tick(plan)?,
            Some(event) = incoming.recv() => match event {
                Event::Progress(index, progress) => reporter.progress(index, progress),
                Event::Result(index, result) => {
                    reporter.evidence(&plan.jobs[index], &result)?;
                    early.insert(index, result.without_large_evidence());
                }
            },
        }
        if let Some(started) = fail_fast.take_started() {
            (shown, order) = (plan.only(&started), started);
        }
        while let Some(result) = order.get(results.len()).and_then(|next| early.remove(next)) {
            results.push(result);
            reporter.job(&shown, &results)?;
        }
    }
    let summary = Summary {
        results: &results,
        skipped: plan.jobs.len() - results.len(),
        config_errors: options.config_errors,
        elapsed: started.elapsed(),
    };
    reporter.finish(&shown, &summary)?;
    Ok(summary.is_accepted(&shown))
}

struct Runner<'a> {
    plan: &'a Plan,
    site: &'a dyn Executor,
    debug: bool,
    versions: Versions,
    fail_fast: &'a FailFast<'a>,
    events: mpsc::UnboundedSender<Event>,
}

impl Runner<'_> {
    async fn job_group(&self, scenario: &PlannedScenario, job_group: &JobGroup, slot: BacklogSlot) {
        for index in job_group.jobs.clone().take_while(|&index| self.fail_fast.try_start(index)) {
            let events = &self.events;
            let report = |progress| drop(events.send(Event::Progress(index, progress)));
            report(Progress::Phase(Phase::Starting));
            let context = Context {
                archives: &self.plan.archives,
                script: scenario.script.as_deref().map(|script| script as _),
                versions: &self.versions,
                on_phase: &|phase| {
                    slot.end();
                    report(Progress::Phase(phase));
                },
                notify: &|note| report(Progress::Note(note.to_owned())),
            };
            let result = self.job(index, &context).await;
            self.fail_fast.note(index, &result);
            report(Progress::Done { passed: result.passed() });
            self.events.send(Event::Result(index, result.into())).ok();
        }
    }

    async fn job(&self, index: usize, context: &Context<'_>) -> JobResult {
        let job = self.plan.jobs[index].clone();
        let (evidence, environment) = self.site.execute(&self.plan.jobs[index], context).await;
        let redactor = &self.plan.job_group_of(index).0.redactor;
        let shared = redactor.clone();
        let mut result = blocking(move || shared.judge_and_redact(&job, evidence, &[])).await;
        if let Some(environment) = environment {
            let keep = self.debug || !result.passed();
            let files = environment.close(keep).await;
            let kept = files.map_or(Ok(()), |files| {
                let files = files.map_err(|failure| io::Error::other(with_hint(failure)))?;
                result.keep(files.keep(), self.debug)
            });
            let why = kept.err().map(|error| redactor.redact(&error.to_string()));
            let warning = why.map(|why| Warning::new(WarningKind::FilesNotKept, why));
            result.judgement.warnings.extend(warning);
        }
        result
    }
}

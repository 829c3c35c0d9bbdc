//! Runs a plan's jobs, and hands their results to a reporter in the plan's order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, Instant};
use std::{fs, io};

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::blocking;
use crate::execute::{Context, Versions};
use crate::executor::{Executor, Waiting, feed};
use crate::fail_fast::FailFast;
use crate::judge::{Judgement, Status, judge};
use crate::plan::{Lane, Plan, PlannedScenario};
use crate::record::{Cause, Phase, Record, Warning, WarningKind};
use crate::report::{Reporter, Summary};
use crate::site::Files;

const TICK: Duration = Duration::from_millis(100);

pub struct RunOptions {
    /// How many scenarios run side by side. A scenario's harnesses always do.
    pub scenarios_at_once: usize,
    /// If set, all jobs run side by side instead, while this many of a harness's wait for a worker.
    pub backlog: Option<usize>,
    /// Keep every job's files, with its logs.
    pub debug: bool,
    /// Start no more jobs once the run cannot succeed.
    pub fail_fast: bool,
    /// How many files failed to load.
    pub config_errors: usize,
}

pub struct JobResult {
    pub record: Record,
    pub judgement: Judgement,
    /// The job's files on the host, if they were kept.
    pub work_dir: Option<PathBuf>,
    pub logs: Vec<(&'static DebugLog, PathBuf)>,
}

impl JobResult {
    pub fn is_stale(&self) -> bool {
        self.record.error.as_ref().is_some_and(|error| error.cause == Cause::Replay)
    }

    pub fn passed(&self) -> bool {
        self.judgement.status == Status::Passed
    }

    pub fn is_error(&self) -> bool {
        self.judgement.status.is_error()
    }

    /// Drops what no report shows, since a long run would hold it all.
    pub(crate) fn lightened(mut self) -> Self {
        self.record.files_after.clear();
        let requests = self.record.http.iter_mut().flat_map(|capture| &mut capture.events);
        requests.for_each(|request| request.body = None);
        self.record.harness.iter_mut().for_each(|run| run.transcript = String::new());
        self
    }
}

pub struct DebugLog {
    pub label: &'static str,
    /// In the JSON report.
    pub key: &'static str,
    file: &'static str,
    content: fn(&Record) -> Option<String>,
}

const LOGS: &[DebugLog] = &[
    DebugLog {
        label: "transcript",
        key: "transcript",
        file: "dynobox-transcript.log",
        content: |record| Some(record.harness.as_ref()?.transcript.clone()),
    },
    DebugLog {
        label: "chat_jsonl",
        key: "chatHistory",
        file: "dynobox-chat-history.jsonl",
        content: |record| Some(record.harness.as_ref()?.transcript.clone()),
    },
    DebugLog {
        label: "stderr",
        key: "stderr",
        file: "dynobox-stderr.log",
        content: |record| Some(record.harness.as_ref()?.stderr.clone()),
    },
    DebugLog {
        label: "tool_events",
        key: "toolEvents",
        file: "dynobox-tool-events.json",
        content: |record| json_list(&record.harness.as_ref()?.conversation.tool_events),
    },
    DebugLog {
        label: "cli_mocks",
        key: "cliMocks",
        file: "dynobox-cli-mocks.json",
        content: |record| json_list(&record.mock_calls),
    },
];

/// What a running job is doing.
#[derive(Clone)]
pub enum Progress {
    Phase(Phase),
    Note(String),
    Done { passed: bool },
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
                join_all(
                    scenario
                        .lanes
                        .iter()
                        .map(|lane| runner.lane(scenario, lane, Waiting::default())),
                )
                .await;
            },
        );
        let queued = |lane: Lane, waiting| async move {
            runner.lane(plan.lane_of(lane.jobs.start).0, &lane, waiting).await;
        };
        match options.backlog {
            Some(backlog) => feed(plan, backlog, queued).await,
            None => scenarios.await,
        }
        std::future::pending::<()>().await;
    };
    let (mut jobs, mut ticks) = (pin!(jobs), tokio::time::interval(TICK));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    let (mut results, mut early) = (Vec::new(), BTreeMap::new());
    reporter.start(plan)?;
    // The plan that is reported, and where its jobs are in the one that is run.
    let (mut shown, mut order) = (plan.clone(), Vec::from_iter(0..plan.jobs.len()));
    while results.len() < order.len() {
        tokio::select! {
            () = &mut jobs => {}
            _ = ticks.tick() => reporter.tick(plan)?,
            Some(event) = incoming.recv() => match event {
                Event::Progress(index, progress) => reporter.progress(index, progress),
                Event::Result(index, result) => {
                    reporter.evidence(&plan.jobs[index], &result)?;
                    early.insert(index, result.lightened());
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
    async fn lane(&self, scenario: &PlannedScenario, lane: &Lane, waiting: Waiting) {
        for index in lane.jobs.clone().take_while(|&index| self.fail_fast.admits(index)) {
            let events = &self.events;
            let report = |progress| drop(events.send(Event::Progress(index, progress)));
            report(Progress::Phase(Phase::Starting));
            let context = Context {
                archives: &self.plan.archives,
                script: scenario.script.as_deref().map(|script| script as _),
                versions: &self.versions,
                on_phase: &|phase| {
                    waiting.end();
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
        let (record, workplace) = self.site.execute(&self.plan.jobs[index], context).await;
        let (judgement, record) = blocking(move || (judge(&job, &record), record)).await;
        let mut result = JobResult { record, judgement, work_dir: None, logs: Vec::new() };
        if let Some(workplace) = workplace {
            let keep = self.debug || !result.passed();
            let files = workplace.close(keep).await;
            let kept = files
                .map_or(Ok(()), |files| self.keep(&mut result, files.map_err(io::Error::other)?));
            let warning = kept.err().map(|error| Warning::new(WarningKind::FilesNotKept, error));
            result.judgement.warnings.extend(warning);
        }
        result
    }

    fn keep(&self, result: &mut JobResult, files: Files) -> io::Result<()> {
        let directory = result.work_dir.insert(match files {
            Files::Shared(path) => path,
            Files::Copied(copy) => copy.keep(),
        });
        for log in LOGS.iter().filter(|_| self.debug) {
            if let Some(content) =
                (log.content)(&result.record).filter(|content| !content.is_empty())
            {
                let path = directory.join(log.file);
                replace(&path, &content)?;
                result.logs.push((log, path));
            }
        }
        Ok(())
    }
}

/// Writes a new file, and not through a link that the agent left under its name.
fn replace(path: &Path, content: &str) -> io::Result<()> {
    fs::remove_file(path).ok();
    io::Write::write_all(&mut fs::File::create_new(path)?, content.as_bytes())
}

fn json_list<T: serde::Serialize>(items: &[T]) -> Option<String> {
    serde_json::to_string_pretty(items).ok().filter(|_| !items.is_empty())
}

//! Shows the progress of a long call on stderr: a bar on a terminal, else a line for each step.
//!
//! A step that ends quickly is never shown, so a fast command is silent and starts no thread.

use std::pin::pin;
use std::time::Duration;

use dynocap_client::{Report, Update};
use dynocap_proto::{Failure, v1};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::streams::Stream;
use super::{note, safe, warn};
use crate::error::Error;

const QUIET_ON_TERMINAL: Duration = Duration::from_millis(150);
const QUIET_IN_LINES: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
const SPINNER: &str = "{spinner:.cyan} {wide_msg} {elapsed:.dim}";
const BAR: &str = "{spinner:.cyan} {wide_msg} {bar:24.cyan/dim} {bytes:>10} / {total_bytes:10}";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Bar,
    Lines,
    /// Every step is printed immediately, with its time.
    Verbose,
    /// Nothing is printed, because a program reads stderr and expects only a JSON error there.
    Silent,
}

/// The channel on which work in this process reports its steps.
pub type Steps = mpsc::UnboundedSender<v1::Progress>;

pub struct Progress {
    form: Form,
    started: Instant,
    current: v1::Progress,
    /// When to show the current step, if it is not shown yet.
    due: Option<Instant>,
    bar: Option<ProgressBar>,
    held_warnings: Vec<String>,
}

impl Progress {
    pub fn new(verbose: bool, json: bool) -> Self {
        let form = match () {
            () if verbose => Form::Verbose,
            () if Stream::Stderr.is_terminal() && !console::is_dumb() => Form::Bar,
            () if json => Form::Silent,
            () => Form::Lines,
        };
        let (current, held_warnings) = Default::default();
        Self { form, started: Instant::now(), current, due: None, bar: None, held_warnings }
    }

    /// Shows steps even with `--json`. Use this for a wait that may never end, so that a program's
    /// log explains the wait.
    pub fn never_silent(mut self) -> Self {
        if self.form == Form::Silent {
            self.form = Form::Lines;
        }
        self
    }

    /// Awaits `work`, and shows the current step if the work takes long.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Some(due) = self.due {
            tokio::select! {
                biased;
                () = sleep_until(due) => self.show(),
                outcome = &mut work => return outcome,
            }
        }
        work.await
    }

    /// Awaits `work`, and shows the steps that it sends. `work` must drop the sender when it ends.
    pub async fn follow<F: Future>(&mut self, work: impl FnOnce(Steps) -> F) -> F::Output {
        let (sender, mut steps) = mpsc::unbounded_channel();
        let show = async {
            while let Some(step) = self.during(steps.recv()).await {
                self.update(step);
            }
        };
        tokio::join!(work(sender), show).0
    }

    /// Makes a long call to the daemon, and shows the updates that the call reports.
    pub async fn call<T>(
        mut self,
        call: impl AsyncFnOnce(Report<'_>) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let (sender, mut updates) = mpsc::unbounded_channel();
        // The sender is dropped when the call ends, which ends the loop below.
        let call = async move { call(&move |update| drop(sender.send(update))).await };
        let show = async {
            while let Some(update) = self.during(updates.recv()).await {
                match update {
                    Update::Progress(progress) => self.update(progress),
                    Update::InteractiveStep(step) => self.announce(step),
                    Update::Warning(warning) => self.warn(warning),
                }
            }
        };
        let value = tokio::join!(call, show).0?;
        self.finish();
        Ok(value)
    }

    pub fn step(&mut self, step: impl Into<String>) {
        self.update(v1::Progress { step: step.into(), ..Default::default() });
    }

    /// Prints a step at once as a plain line, so that another program can use the terminal.
    pub fn announce(&mut self, step: String) {
        match self.form {
            Form::Bar | Form::Lines => note(format!("{}…", safe::line(step))),
            Form::Verbose | Form::Silent => self.step(step),
        }
    }

    pub fn update(&mut self, progress: v1::Progress) {
        let is_new = progress.step != self.current.step;
        let has_new_total = progress.total_bytes != self.current.total_bytes;
        self.current = progress;
        match (self.form, &self.bar) {
            (Form::Bar, Some(_)) if is_new || has_new_total => self.show(),
            (Form::Bar, Some(bar)) => bar.set_position(self.current.done_bytes),
            (Form::Bar, None) => self.due = Some(self.started + QUIET_ON_TERMINAL),
            (Form::Lines, _) if is_new => self.due = Some(Instant::now() + QUIET_IN_LINES),
            (Form::Verbose, _) if is_new => self.show(),
            _ => {}
        }
    }

    pub fn warn(&mut self, warning: String) {
        match &self.bar {
            _ if self.form == Form::Silent => self.held_warnings.push(warning),
            Some(bar) => bar.suspend(|| warn(&warning)),
            None => warn(&warning),
        }
    }

    /// Ends the progress of a successful call, and prints the held warnings. After a failure,
    /// dropping the value clears the bar.
    pub fn finish(self) {
        self.held_warnings.iter().for_each(|warning| warn(warning));
    }

    fn show(&mut self) {
        self.due = None;
        let step = safe::line(&self.current.step);
        match self.form {
            Form::Bar => {
                let bar = self.bar.get_or_insert_with(|| {
                    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
                    bar.enable_steady_tick(TICK);
                    bar
                });
                let template = if self.current.total_bytes == 0 { SPINNER } else { BAR };
                let style = ProgressStyle::with_template(template).expect("a valid template");
                bar.update(|state| {
                    state.set_len(self.current.total_bytes);
                    state.set_pos(self.current.done_bytes);
                });
                bar.set_style(style.progress_chars("━╸─").tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
                bar.set_message(step);
            }
            Form::Lines => note(format!("{step}…")),
            Form::Verbose => {
                note(format!("[{:7.3}s] {step}", self.started.elapsed().as_secs_f64()))
            }
            Form::Silent => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bar_appears_only_for_slow_work_and_follows_the_bytes() {
        let (current, held_warnings) = Default::default();
        let started = Instant::now() + Duration::from_secs(3600);
        let mut progress =
            Progress { form: Form::Bar, started, current, due: None, bar: None, held_warnings };
        let step = |done_bytes| v1::Progress { step: "\x07".into(), done_bytes, total_bytes: 9 };

        progress.update(step(1));
        progress.during(tokio::task::yield_now()).await;
        assert!(progress.bar.is_none());

        progress.due = Some(Instant::now());
        progress.during(tokio::time::sleep(TICK)).await;
        progress.update(step(4));
        let bar = progress.bar.as_ref().unwrap();
        assert_eq!((bar.position(), bar.length(), bar.message()), (4, Some(9), r"\x07".into()));
    }
}

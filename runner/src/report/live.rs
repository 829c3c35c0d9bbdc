//! The default report on a terminal. Below the report, it shows the live progress of each running
//! job.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Instant;

use console::{Term, truncate_str};

use super::page::{DIM, PLAIN, Page, YELLOW, icon};
use super::{Progress, Reporter, Summary, Text};
use crate::evidence::Phase;
use crate::judge::JobResult;
use crate::plan::Plan;

const SPINNER: [&str; 4] = ["◐ ", "◓ ", "◑ ", "◒ "];

pub struct Live {
    text: Text,
    running: BTreeMap<usize, Running>,
    done: usize,
    failed: usize,
    /// How many lines are on the screen below the report.
    drawn: usize,
    frame: usize,
}

#[derive(Default)]
struct Running {
    phases: Vec<(Phase, Instant)>,
    note: String,
}

impl Live {
    pub fn new(text: Text) -> Self {
        Self { text, running: BTreeMap::new(), done: 0, failed: 0, drawn: 0, frame: 0 }
    }

    /// Replaces the lines below the report, in one write so that they do not flicker.
    fn draw(&mut self, lines: &[String]) -> io::Result<()> {
        let mut frame = match std::mem::replace(&mut self.drawn, lines.len()) {
            0 => String::new(),
            drawn => format!("\r\x1b[{drawn}A\x1b[J"),
        };
        // Lines are truncated, because a wrapped line would make the count of lines to erase wrong.
        let columns = usize::from(Term::stdout().size().1).saturating_sub(1);
        frame.extend(lines.iter().map(|line| format!("{}\n", truncate_str(line, columns, "…"))));
        let mut out = io::stdout().lock();
        out.write_all(frame.as_bytes()).and_then(|()| out.flush())
    }

    fn block(&self, page: &mut Page, plan: &Plan, index: usize, running: &Running) {
        let (job, scenario) = (&plan.jobs[index], plan.job_group_of(index).0);
        let iteration = match plan.iterations {
            1 => String::new(),
            total => format!(" · iter {}/{total}", job.iteration),
        };
        page.line(4, &[(PLAIN, &scenario.name), (DIM, &format!("  {}{iteration}", job.harness))]);
        for (number, &(phase, since)) in running.phases.iter().enumerate() {
            let until = running.phases.get(number + 1).map(|&(_, next)| next);
            let label = match phase {
                Phase::Starting if until.is_some() => continue,
                Phase::Starting => "starting   ",
                Phase::Setup => "setup      ",
                Phase::Harness => "harness    ",
                Phase::Assertions => "assertions ",
            };
            let (sign, note) = match until {
                Some(_) => (icon(true), ""),
                None => ((YELLOW, SPINNER[self.frame % SPINNER.len()]), &*running.note),
            };
            let elapsed = until.unwrap_or_else(Instant::now) - since;
            page.timed(6, &[sign, (PLAIN, label), (DIM, note)], elapsed.as_millis() as u64);
        }
    }
}

impl Reporter for Live {
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        self.text.start(plan)
    }

    fn progress(&mut self, job: usize, progress: Progress) {
        let running = self.running.entry(job).or_default();
        match progress {
            Progress::Phase(phase) if running.phases.last().is_some_and(|last| last.0 == phase) => {
            }
            Progress::Phase(phase) => {
                running.phases.push((phase, Instant::now()));
                running.note.clear();
            }
            Progress::Note(note) => running.note = crate::text::shorten(&note, 44),
            Progress::Done { passed } => {
                self.running.remove(&job);
                (self.done, self.failed) = (self.done + 1, self.failed + usize::from(!passed));
            }
        }
    }

    fn tick(&mut self, plan: &Plan) -> io::Result<()> {
        self.frame += 1;
        let mut page = Page::default();
        page.blank();
        self.running
            .iter()
            .for_each(|(&index, running)| self.block(&mut page, plan, index, running));
        // The block must fit the screen, because lines that scroll off the top cannot be erased.
        page.lines.truncate(usize::from(Term::stdout().size().0).saturating_sub(2));
        let failed =
            if self.failed > 0 { format!(" · {} failed", self.failed) } else { String::new() };
        page.line(2, &[(DIM, &format!("{} of {} jobs done{failed}", self.done, plan.jobs.len()))]);
        self.draw(&page.lines)
    }

    fn job(&mut self, plan: &Plan, results: &[JobResult]) -> io::Result<()> {
        self.draw(&[])?;
        self.text.job(plan, results)
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        self.draw(&[])?;
        self.text.finish(plan, summary)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.draw(&[]).ok();
    }
}

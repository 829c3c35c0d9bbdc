//! The commands that work on finished runs: `dynobox compare` and `dynobox regrade`.

use std::env;
use std::path::PathBuf;

use dynobox_runner::dyno::load;
use dynobox_runner::plan::Plan;
use dynobox_runner::report::compare::{self, Comparison};
use dynobox_runner::report::html::{ComparedRun, comparison_report};
use dynobox_runner::report::view::{ReportedRun, save};
use dynobox_runner::report::{Detail, validate};
use dynobox_runner::run::regrade::EvidenceFile;
use dynobox_runner::text::{count, note};

use super::judge::JudgeOptions;
use super::place::Place;
use super::reporting::{Reporting, outcome, output_file};
use super::{Format, Outcome};

#[derive(clap::Args)]
pub struct Compare {
    /// The earlier report, from `dynobox run --reporter json`
    before: PathBuf,
    /// The later report
    after: PathBuf,
    /// The form of the report
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    reporter: Format,
    /// Also write the two runs side by side, as one web page
    #[arg(long, value_name = "FILE", value_parser = output_file)]
    html: Option<PathBuf>,
}

impl Compare {
    pub(super) fn run(self) -> Outcome {
        let mut runs = <[ReportedRun; 2]>::default();
        let compared = Comparison::of(&self.before, &self.after, |side, it| runs[side].add(it))?;
        if let Some(path) = &self.html {
            let [before, mut after] = runs.map(ReportedRun::into_view);
            after.problems.extend(compared.inconclusive_reason.map(str::to_owned));
            let runs = [(&before, &self.before), (&after, &self.after)].map(|(view, path)| {
                ComparedRun { view, name: path.display().to_string(), href: None }
            });
            outcome(save(path, &comparison_report(runs)).map(|()| true))?;
        }
        match self.reporter {
            Format::Text => compare::text(&compared)?,
            Format::Json => compare::json(&compared)?,
        }
        match compared.inconclusive_reason {
            Some(doubt) => Err(format!("{doubt} Mend that and run it again.").into()),
            None => Ok(!compared.has_regression()),
        }
    }
}

#[derive(clap::Args)]
pub struct Regrade {
    /// What `dynobox run --evidence FILE` kept
    #[arg(value_name = "FILE")]
    evidence: PathBuf,
    /// Show every phase and assertion
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    reporting: Reporting,
    /// Have the judge grade every rubric again, and store the new grades in FILE
    #[arg(long, help_heading = "Judge options")]
    ask_judge: bool,
    #[command(flatten, next_help_heading = "Judge options")]
    judge: JudgeOptions,
    #[command(flatten)]
    place: Place,
}

impl Regrade {
    pub(super) async fn run(self) -> Outcome {
        self.reporting.begin()?;
        self.place.check()?;
        let (cwd, evidence) = (env::current_dir()?, EvidenceFile::open(&self.evidence)?);
        let files = load(evidence.files(&cwd), &cwd).await;
        validate::warnings(&files);
        validate::errors("regrade", &files);
        let config_errors = files.iter().filter(|file| file.dyno.is_err()).count();
        if config_errors == files.len() {
            if !files.iter().any(|file| file.path.exists()) {
                note("Regrade from the directory in which the run was made.");
            }
            return self.reporting.nothing_loaded(&files);
        }
        let mut selection = evidence.selection();
        selection.threshold = self.reporting.threshold.or(selection.threshold);
        selection.judge = self.judge.judge();
        let plan = Plan::new(&files, &selection, &cwd)?;
        let (jobs, mut judge) = (plan.judge_jobs(), None);
        if self.ask_judge && !jobs.is_empty() {
            judge = Some(self.place.executor(&plan, &Vec::from_iter(&jobs)).await?);
        }
        let regraded = evidence.regrade(&plan, &cwd, judge.as_deref()).await?;
        let (wanted, unused) = (regraded.rerun_reasons(&plan), regraded.unused);

        let detail = if self.verbose { Detail::Verbose } else { Detail::Normal };
        let mut reporters = self.reporting.reporters(detail, None, &files);
        let accepted = outcome(regraded.report(&plan, config_errors, &mut reporters));
        if unused > 0 {
            note(&format!("\nLeft out {} that no dyno has now.", count(unused, "kept job")));
        }
        if !wanted.is_empty() {
            note(&format!("\nThese need a new run:\n  {}", wanted.join("\n  ")));
        }
        accepted
    }
}

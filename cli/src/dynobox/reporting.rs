//! The options that say how results are shown, and the reporters that they make.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use dynobox_runner::dyno::{Loaded, is_dyno_name, is_eval_file};
use dynobox_runner::report::view::ViewFile;
use dynobox_runner::report::{
    Atif, Benchmark, Detail, Json, Junit, Live, Quiet, Reporter, Reporters, Steps, Text, html,
    markdown,
};

use super::{Format, Outcome};

#[derive(clap::Args)]
pub struct Reporting {
    /// The share of each scenario's iterations that must pass, from 0 to 1 [default: the dyno's, else all]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub threshold: Option<f64>,
    /// Print one mark for each job, and the failures
    #[arg(long)]
    quiet: bool,
    /// The form of the report
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    reporter: Format,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = output_file)]
    junit: Option<PathBuf>,
    /// Also write the results as one web page, with each job's conversation and patch
    #[arg(long, value_name = "FILE", value_parser = output_file)]
    html: Option<PathBuf>,
    /// Also write a summary in Markdown, for a pull request
    #[arg(long, value_name = "FILE", value_parser = output_file)]
    markdown: Option<PathBuf>,
    /// Also write skill-creator's grading.json and benchmark.json, in a new DIR/iteration-N
    #[arg(long, value_name = "DIR")]
    benchmark: Option<PathBuf>,
    /// Also write each job's trajectory in Harbor's format, ATIF
    #[arg(long, value_name = "DIR")]
    atif: Option<PathBuf>,
}

impl Reporting {
    /// Overwrites an earlier run's report files at once, so that they cannot be mistaken for this
    /// run's reports.
    pub(super) fn begin(&self) -> Outcome {
        let junit = self.junit.iter().try_for_each(|path| Junit::unstarted(path).save());
        let views = self.view_files(&[]).try_for_each(|it| it.save_empty("The run did not start"));
        outcome(junit.and(views).map(|()| true))
    }

    /// Returns the reporter for stdout, followed by the reporters that write files.
    pub fn reporters(
        &self,
        detail: Detail,
        config: Option<PathBuf>,
        files: &[Loaded],
    ) -> Reporters {
        let text = Text { detail, config: config.map(|path| path.display().to_string()) };
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_live = io::stdout().is_terminal()
            && !is_set("CI")
            && !is_set("NO_COLOR")
            && env::var_os("TERM").is_some_and(|name| name != "dumb");
        let main: Box<dyn Reporter> = match self.reporter {
            Format::Json => Box::new(Json::default()),
            Format::Text if self.quiet => Box::new(Quiet),
            Format::Text if is_live => Box::new(Live::new(text)),
            Format::Text => Box::new(text),
        };
        let mut reporters = vec![main];
        if is_set("CI") && !self.quiet {
            reporters.push(Box::new(Steps::default()));
        }
        if let Some(path) = &self.junit {
            reporters.push(Box::new(Junit::new(path, files)));
        }
        reporters.extend(self.view_files(files).map(|file| Box::new(file) as _));
        reporters.extend(self.benchmark.clone().map(|path| Box::new(Benchmark(path)) as _));
        reporters.extend(self.atif.clone().map(|path| Box::new(Atif(path)) as _));
        Reporters(reporters)
    }

    fn view_files(&self, files: &[Loaded]) -> impl Iterator<Item = ViewFile> {
        let page = self.html.iter().map(|path| ViewFile::new(path, html::report, files));
        page.chain(self.markdown.iter().map(|path| ViewFile::new(path, markdown::summary, files)))
    }

    pub fn wants_patch(&self) -> bool {
        self.html.is_some() || self.benchmark.is_some()
    }

    /// Ends a run in which no file loaded.
    pub(super) fn nothing_loaded(&self, files: &[Loaded]) -> Outcome {
        let junit = self.junit.iter().try_for_each(|path| Junit::new(path, files).save());
        let views = self.view_files(files).try_for_each(|it| it.save_empty("No dyno loaded"));
        outcome(junit.and(views).map(|()| false))
    }
}

pub(super) fn outcome(reported: io::Result<bool>) -> Outcome {
    match reported {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => Ok(outcome.map_err(|error| format!("Cannot write the report: {error}."))?),
    }
}

/// Refuses a dyno's name as an output file. Otherwise `--junit a.dyno.yaml`, with the report's name
/// forgotten, would overwrite the dyno.
pub fn output_file(text: &str) -> Result<PathBuf, &'static str> {
    match is_dyno_name(text.as_ref()) || is_eval_file(text.as_ref()) {
        true => Err("that is a dyno's name; name the file to write"),
        false => Ok(text.into()),
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
    rate.ok_or("expected a number from 0 to 1, such as 0.8")
}

//! The reporter behind `--html` and `--markdown`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{DynoFiles, RunView};
use crate::dyno::Loaded;
use crate::plan::Plan;
use crate::report::{Reporter, Summary, cannot_write, make_parent};

/// Writes the view of a run to a file.
pub struct ViewFile {
    path: PathBuf,
    render: fn(&RunView) -> String,
    files: DynoFiles,
}

impl ViewFile {
    pub fn new(path: &Path, render: fn(&RunView) -> String, files: &[Loaded]) -> Self {
        Self { path: path.into(), render, files: DynoFiles::new(files) }
    }

    /// Writes a report without jobs, so that an earlier run's report cannot be mistaken for this
    /// run's report.
    pub fn save_empty(&self, headline: &str) -> io::Result<()> {
        self.save(&RunView::without_jobs(headline, &self.files))
    }

    fn save(&self, run: &RunView) -> io::Result<()> {
        save(&self.path, &(self.render)(run))
    }
}

/// Writes a report, and makes its directory if need be.
pub fn save(path: &Path, text: &str) -> io::Result<()> {
    make_parent(path)
        .and_then(|()| fs::write(path, text))
        .map_err(|error| cannot_write(path, error))
}

impl Reporter for ViewFile {
    fn start(&mut self, _: &Plan) -> io::Result<()> {
        self.save_empty("The run has not finished")
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        self.save(&RunView::new(plan, summary, &self.files))
    }
}

//! `--save-run`: the check before a run, and the upload after it.

use std::path::Path;
use std::sync::mpsc::Receiver;

use dynobox_runner::dyno::Loaded;
use dynobox_runner::report::Reporter;
use dynobox_runner::report::upload::schema::{Git, Run};
use dynobox_runner::report::upload::{AuthError, Destination, Upload};
use dynobox_runner::text::note;

use super::CommandError;

pub struct Saving {
    destination: Destination,
    git: Option<Git>,
    composed: Option<Receiver<Run>>,
}

impl Saving {
    pub async fn prepare(git: Option<Git>) -> Result<Self, CommandError> {
        let destination = Destination::prepare().await.map_err(|error| match error {
            AuthError::Api(..) | AuthError::Unreachable(..) => {
                format!("{error} Nothing was run; try --save-run again later.")
            }
            error => format!("--save-run: {error}"),
        })?;
        Ok(Self { destination, git, composed: None })
    }

    pub fn reporter(&mut self, input: &Path, files: &[Loaded]) -> Box<dyn Reporter> {
        let (upload, composed) = Upload::new(input, self.git.take(), files);
        self.composed = Some(composed);
        Box::new(upload)
    }

    /// Uploads the run if it completed. A failed upload gives only a warning.
    pub async fn finish(self) {
        let Some(run) = self.composed.and_then(|composed| composed.try_recv().ok()) else { return };
        note(&match self.destination.save(&run).await {
            Ok(Some(url)) => format!("Saved run: {url}"),
            Ok(None) => "Saved run.".into(),
            Err(why) => format!("warning: the run was not saved: {why}"),
        });
    }
}

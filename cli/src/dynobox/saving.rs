//! `--save-run`: the check before a run, and the upload after it.

use std::path::Path;
use std::sync::mpsc::Receiver;

use dynobox_runner::dyno::Loaded;
use dynobox_runner::report::Reporter;
use dynobox_runner::report::upload::schema::Git;
use dynobox_runner::report::upload::{AuthError, Composed, Destination, Saved, Upload};
use dynobox_runner::text::note;

use super::CommandError;

pub struct Saving {
    destination: Destination,
    git: Option<Git>,
    composed: Option<Receiver<Composed>>,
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

    pub fn wants_patch(&self) -> bool {
        self.destination.takes_view()
    }

    pub fn reporter(&mut self, input: &Path, files: &[Loaded]) -> Box<dyn Reporter> {
        let (upload, composed) = Upload::new(&self.destination, input, self.git.take(), files);
        self.composed = Some(composed);
        Box::new(upload)
    }

    /// Uploads the run if it completed. A failed upload gives only a warning.
    pub async fn finish(self) {
        let Some(run) = self.composed.and_then(|composed| composed.try_recv().ok()) else { return };
        match self.destination.save(run).await {
            Ok(Saved { url, warning }) => {
                warning.iter().for_each(|warning| note(&format!("warning: {warning}")));
                note(&url.map_or("Saved run.".into(), |url| format!("Saved run: {url}")));
            }
            Err(why) => note(&format!("warning: the run was not saved: {why}")),
        }
    }
}

//! Where a project comes from, and how much of it comes in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use dynocap_client::Home;
use dynocap_proto::v1;
use dynocap_proto::v1::source::Location;
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::output::progress::Progress;

#[derive(clap::Args)]
pub struct SourceOptions {
    /// A directory's Git history: all branches and tags, HEAD's, or none [default: branches]
    #[arg(long, value_name = "HISTORY")]
    history: Option<History>,
    /// Leave out paths that match this .gitignore pattern. Repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum History {
    Branches,
    Head,
    None,
}

/// A source that has been checked as far as is possible without reading it.
pub struct Origin {
    directory: PathBuf,
    history: v1::History,
    exclude: Vec<String>,
}

impl SourceOptions {
    pub fn origin(self, source: &OsStr) -> Result<Origin> {
        let history = match self.history {
            None | Some(History::Branches) => v1::History::Branches,
            Some(History::Head) => v1::History::Head,
            Some(History::None) => v1::History::None,
        };
        let directory =
            Path::new(source).canonicalize().map_err(|e| Error::io("Cannot import", e))?;
        Ok(Origin { directory, history, exclude: self.exclude })
    }
}

impl Origin {
    pub async fn reach(self, _: &Home, _: &mut Progress) -> Result<(v1::Source, Option<TempDir>)> {
        let source = v1::Source {
            location: Some(Location::LocalPath(self.directory.into_os_string().into_vec().into())),
            history: self.history.into(),
            exclude: self.exclude,
            ..Default::default()
        };
        Ok((source, None))
    }
}

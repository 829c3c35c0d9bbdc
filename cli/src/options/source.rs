//! The options that say where a project comes from, and how much of it is imported.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, io};

use dynocap_client::ProjectSource;
pub use dynocap_client::{Origin, git_settings};
use dynocap_proto::v1;
use dynocap_workspace::import::{self, ImportError, Remote};

use crate::error::{Error, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Import options")]
pub struct SourceOptions {
    /// A directory's Git history: all branches and tags, HEAD's, or none [default: branches]
    #[arg(long, value_name = "HISTORY")]
    history: Option<History>,
    /// Leave out paths that match this .gitignore pattern. Repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Bring in this file or directory even if it is ignored or looks like a secret. Repeatable
    #[arg(long, value_name = "PATH")]
    include: Vec<String>,
    /// A URL's branch, tag or commit [default: its HEAD]
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,
    /// Fetch an HTTPS URL with the token in this variable. It never enters the sandbox
    #[arg(long, value_name = "VAR", conflicts_with = "ssh_key")]
    git_token_env: Option<String>,
    /// Fetch an SSH URL with this private key. It never enters the sandbox
    #[arg(long, value_name = "PATH")]
    ssh_key: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum History {
    Branches,
    Head,
    None,
}

impl SourceOptions {
    /// The options that only `--ref`, `--exclude` and `--include` would give.
    pub fn new(reference: Option<String>, exclude: Vec<String>, include: Vec<String>) -> Self {
        Self { history: None, exclude, include, reference, git_token_env: None, ssh_key: None }
    }

    /// Runs every check on `source` that does not read the project's files.
    pub fn project(self, source: &OsStr) -> Result<ProjectSource> {
        let path = Path::new(source);
        let is_url = |text: &&str| import::is_url(text) || text.starts_with('-');
        let (origin, include) = match source.to_str().filter(is_url).filter(|_| !path.is_dir()) {
            Some(url) => (Origin::Url(self.remote(url)?), self.include),
            None => {
                let directory = self.directory(path)?;
                let include = self.include.into_iter().map(|path| from_root(path, &directory));
                let include = include.collect();
                (Origin::Directory(directory), include)
            }
        };
        let history = match self.history {
            None | Some(History::Branches) => v1::History::Branches,
            Some(History::Head) => v1::History::Head,
            Some(History::None) => v1::History::None,
        };
        Ok(ProjectSource { origin, history, exclude: self.exclude, include })
    }

    fn directory(&self, path: &Path) -> Result<PathBuf> {
        if self.reference.is_some() || self.git_token_env.is_some() || self.ssh_key.is_some() {
            return Err(Error::usage(
                "--ref, --git-token-env and --ssh-key are for a URL, and the source is a path.",
                "A directory comes in as it is, so check out there what you want.",
            ));
        }
        match path.canonicalize() {
            Ok(directory) if directory.is_dir() => Ok(directory),
            Ok(_) => Err(ImportError::NotADirectory(path.to_owned()).into()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(ImportError::NotFound(path.to_owned()).into())
            }
            Err(cause) => Err(Error::io(format!("Cannot read {}", path.display()), cause)),
        }
    }

    fn remote(&self, url: &str) -> Result<Remote> {
        if self.history.is_some() {
            return Err(Error::usage(
                "--history is for a local directory, and the source is a URL.",
                "Leave out --history, or clone with Git first and import that directory.",
            ));
        }
        let token = self.git_token_env.as_ref().map(|variable| {
            // The error does not quote the name, in case the token itself was given by mistake.
            env::var(variable).ok().filter(|token| !token.is_empty()).ok_or_else(|| {
                Error::usage(
                    "The variable that --git-token-env names is not set.",
                    "Export the token in a variable, and give that variable's name.",
                )
            })
        });
        let remote = Remote {
            url: url.to_owned(),
            reference: self.reference.clone(),
            token: token.transpose()?,
            ssh_key: self.ssh_key.clone(),
            use_user_config: true,
        };
        remote.check()?;
        Ok(remote)
    }
}

/// Converts `given` to a path from the root of the project in `directory`. A shell completes paths
/// from the working directory, so a path that the project does not have is also tried from there.
fn from_root(given: String, directory: &Path) -> String {
    let path = Path::new(&given);
    let is_plain = path.is_relative() && !path.iter().any(|name| name == "..");
    if is_plain && directory.join(path).symlink_metadata().is_ok() {
        return given;
    }
    let resolved = std::path::absolute(path).ok().and_then(|path| {
        let path = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        Some(format!("./{}", path.strip_prefix(directory).ok()?.to_str()?))
    });
    resolved.unwrap_or(given)
}

impl From<ImportError> for Error {
    fn from(error: ImportError) -> Self {
        dynocap_client::import_failure(&error).into()
    }
}

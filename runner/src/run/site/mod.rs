//! Where a job runs. A site gives each job a workplace, which runs commands and moves files; what
//! a job consists of is the same everywhere, and lives in [`crate::run::job`].

mod host;
mod sandbox;
mod watch;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::{env, io};

use dynocap_client::archive::Tar;
use dynocap_client::layer::Notify;
use dynocap_harness::HarnessError;
use dynocap_workspace::unpack::{Options, unpack};
use futures::future::BoxFuture;

use crate::evidence::{Cause, JobError, Unreached};
use crate::plan::Job;
pub use host::Host;
pub use sandbox::{ReplaySession, SandboxOptions, Sandboxes};
use watch::MAX_MOCKED_BODY;
pub(crate) use watch::{HttpReport, HttpRequest, HttpWatch};

/// The site failed. The message says what to do about it, where that is known.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SiteError(pub String);

pub type Pending<'a, T> = BoxFuture<'a, Result<T, SiteError>>;
pub type Opening<'a> = BoxFuture<'a, Result<Box<dyn JobEnvironment>, JobError>>;
/// Takes a command's output as it comes, and may break to have the command killed.
pub type Sink<'a> = &'a mut (dyn FnMut(Output, &[u8]) -> ControlFlow<()> + Send);

pub trait Site: Send + Sync {
    fn open<'a>(&'a self, job: &'a Job, notify: Notify<'a>) -> Opening<'a>;
}

/// One job's own directory and processes. Dropping it ends the processes and deletes the files.
pub trait JobEnvironment: Send + Sync {
    fn layout(&self) -> &Layout;

    /// Runs a command in the work directory, and ends when it does, whatever its children hold
    /// open. Dropping the future kills it and them. Absent if the sink broke off.
    fn run<'a>(&'a self, command: Command, sink: Sink<'a>) -> Pending<'a, Option<Exit>>;

    /// Unpacks an archive into a directory that exists.
    fn unpack<'a>(&'a self, tar: Tar, into: &'a str) -> Pending<'a, ()>;

    /// The work directory's files on the host, as they are now.
    fn files(&self) -> Pending<'_, Files>;

    /// Reports requests to the `watched` hosts, and asks for answers to those to `mocked` ones.
    fn watch_http(
        &self,
        watched: Vec<url::Url>,
        mocked: Vec<String>,
        bodies: bool,
    ) -> Pending<'_, HttpWatch>;

    fn unreached(&self) -> Pending<'_, Unreached>;

    /// Present while its traffic is recorded or replayed.
    fn replay_session(&self) -> Option<&ReplaySession> {
        None
    }

    /// As dropping it, but waits until that is done. A work directory on the host stays if `keep`.
    fn close(self: Box<Self>, keep: bool) -> BoxFuture<'static, ()>;
}

#[derive(Default)]
pub struct Layout {
    pub work_dir: String,
    /// For dynobox's own files, which must stay out of the work directory.
    pub scratch_dir: String,
    pub harness_program: String,
    /// They follow the harness's own.
    pub harness_arguments: Vec<String>,
    pub harness_env: BTreeMap<String, String>,
    /// What to do about a program that is not there.
    pub missing_tool_advice: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// On top of the site's own environment.
    pub env: BTreeMap<String, String>,
    /// Then closed.
    pub stdin: Vec<u8>,
    pub sees_project: bool,
    /// It is one of dynobox's own many small scripts, which leave nothing running.
    pub is_internal: bool,
}

impl Command {
    pub fn shell(script: &str) -> Self {
        Self { argv: ["/bin/sh", "-c", script].map(str::to_owned).into(), ..Self::default() }
    }

    /// A script of our own, with `parameters` as `$1` and so on. It uses the system's tools, and
    /// none that the agent has installed.
    pub fn internal_script(script: &str, parameters: &[&str]) -> Self {
        let mut command =
            Self::shell(&format!("set -e; given_path=$PATH; PATH=/usr/bin:/bin; {script}"));
        command.argv.extend(["sh"].iter().chain(parameters).map(|&word| word.to_owned()));
        Self { is_internal: true, ..command }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// As a shell reports it.
    pub code: i32,
    /// Such as that memory ran out.
    pub note: String,
}

pub enum Files {
    /// The work directory itself.
    Shared(PathBuf),
    /// A copy, in which nothing leads outside.
    Copied(tempfile::TempDir),
}

impl Files {
    /// Returns the directory's path, and stops a copy from being deleted.
    pub fn keep(self) -> PathBuf {
        match self {
            Self::Shared(path) => path,
            Self::Copied(copy) => copy.keep(),
        }
    }
}

/// A new, empty directory for a job's files.
pub fn job_directory() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("dynobox-job-").tempdir_in(env::temp_dir().canonicalize()?)
}

/// Unpacks a work directory that a guest archived into the empty `root`. No link in the result leads
/// out of `root`, and no repository in it can make Git run a program.
pub fn unpack_untrusted(tar: impl Read, root: &Path) -> io::Result<()> {
    Ok(unpack(tar, root, Options::WORK_DIRECTORY).map(drop)?)
}

impl From<io::Error> for SiteError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<HarnessError> for SiteError {
    fn from(HarnessError(message): HarnessError) -> Self {
        Self(message)
    }
}

impl From<SiteError> for JobError {
    fn from(error: SiteError) -> Self {
        Self::new(Cause::Infrastructure, error)
    }
}

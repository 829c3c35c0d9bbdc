//! Starts a task from a directory or a Git URL, with this machine's Git settings and credentials.

mod checkout;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use dynocap_proto::v1::source::Location;
use dynocap_proto::{ErrorCode, Failure, v1};
use dynocap_workspace::import::{GitSettings, Remote, strip_userinfo};

use self::checkout::Checkout;
use super::{Preview, Report, Update};
use crate::{Client, Home};

/// Where a project comes from.
pub enum Origin {
    /// An absolute path on this machine.
    Directory(PathBuf),
    Url(Remote),
}

/// A project, and how much of it to import. The other fields are those of [`v1::Source`].
pub struct ProjectSource {
    pub origin: Origin,
    pub history: v1::History,
    pub exclude: Vec<String>,
    pub include: Vec<String>,
}

impl Client {
    /// Starts a sandbox with `project` in it. A URL is fetched on this machine first.
    pub async fn create_task(
        &self,
        request: v1::CreateSandboxRequest,
        project: ProjectSource,
        home: &Home,
        report: Report<'_>,
    ) -> Result<v1::Sandbox, Failure> {
        if matches!(project.origin, Origin::Url(_)) || self.host().is_some() {
            self.refuse_taken(&request.name).await?;
        }
        let (source, _checkout) = self.local_source(project, home, report).await?;
        let request = v1::CreateSandboxRequest { source: Some(source), ..request };
        self.create_sandbox(request, report).await
    }

    /// Lists what [`Self::create_task`] would import, and starts nothing.
    pub async fn preview_task(
        &self,
        project: ProjectSource,
        home: &Home,
        report: Report<'_>,
    ) -> Result<Preview, Failure> {
        let (source, _checkout) = self.local_source(project, home, report).await?;
        self.preview(source).await
    }

    /// Fails early if the name is taken. The daemon would refuse the name too, but only after a
    /// fetch or an upload that can take minutes.
    async fn refuse_taken(&self, name: &str) -> Result<(), Failure> {
        if self.get_sandbox(name).await.is_ok() {
            return Err(Failure::new(
                ErrorCode::AlreadyExists,
                format!("The name {name} is taken."),
                format!("Choose another name, or release this one with `dynocap rm {name}`."),
            ));
        }
        Ok(())
    }

    /// Returns a source that names a local directory. For a URL, the directory exists only until
    /// the returned checkout is dropped.
    async fn local_source(
        &self,
        project: ProjectSource,
        home: &Home,
        report: Report<'_>,
    ) -> Result<(v1::Source, Option<Checkout>), Failure> {
        let (directory, fetched_from, checkout) = match project.origin {
            Origin::Directory(directory) => (directory, String::new(), None),
            Origin::Url(remote) => {
                let url = strip_userinfo(&remote.url);
                report(Update::InteractiveStep(format!("Fetching {url}")));
                let checkout = Checkout::fetch(remote, &self.scratch(home)?).await?;
                (checkout.path().to_owned(), url, Some(checkout))
            }
        };
        let path = Bytes::copy_from_slice(directory.as_os_str().as_bytes());
        let source = v1::Source {
            location: Some(Location::LocalPath(path)),
            history: project.history.into(),
            exclude: project.exclude,
            include: project.include,
            fetched_from,
            git_settings: Some(git_settings(&directory)),
            imported: None,
        };
        Ok((source, checkout))
    }
}

/// The user's own Git settings, as they apply in `directory`.
pub fn git_settings(directory: &Path) -> v1::GitSettings {
    let git = GitSettings::of_user(directory);
    v1::GitSettings {
        user_name: git.user_name,
        user_email: git.user_email,
        global_ignore: git.global_ignore.into(),
        global_attributes: git.global_attributes.into(),
        config: git.config.into_iter().collect(),
    }
}

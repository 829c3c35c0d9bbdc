//! A project's `dynocap.yaml`, as the CLI needs it: to ask for trust, and to add what only this
//! machine has, which is the user's secrets and registry logins.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dynocap_client::{Client, FetchedProject};
use dynocap_proto::v1;
use dynocap_server::project::{FILE_NAME, ProjectFile, TrustStore};

use super::build_context::BuildContext;
use super::logins;
use super::network::secret_value;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::{note, safe};

#[derive(Default)]
pub struct Project {
    pub file: ProjectFile,
    text: String,
    /// The text of the file's Dockerfile.
    dockerfile: String,
    /// The project's absolute directory or its URL.
    identity: Vec<u8>,
}

impl Project {
    pub fn of(fetched: &FetchedProject) -> Result<Self> {
        Self::read(&fetched.directory, fetched.identity())
    }

    pub fn read(directory: &Path, identity: &[u8]) -> Result<Self> {
        let text = ProjectFile::text_in(directory)?;
        let (file, mut dockerfile) = (ProjectFile::parse(&text)?, String::new());
        if let Some(named) = &file.dockerfile {
            let path = directory.join(named.path());
            let read = || match path.symlink_metadata()?.is_file() {
                true => fs::read(&path),
                false => Err(std::io::Error::other("it is not a regular file")),
            };
            let failed = |cause| {
                Error::io(format!("Cannot read {}, which {FILE_NAME} names", named.path()), cause)
            };
            dockerfile = String::from_utf8_lossy(&read().map_err(failed)?).into_owned();
        }
        Ok(Self { file, text, dockerfile, identity: identity.to_vec() })
    }

    pub fn has_file(&self) -> bool {
        !self.text.is_empty()
    }

    pub fn access(&self) -> Vec<String> {
        self.file.access(&self.dockerfile)
    }

    /// The access as indented lines.
    pub fn listed_access(&self) -> String {
        self.access().iter().map(|item| format!("\n  {}", safe::line(item))).collect()
    }

    /// Remembers, or forgets, that the user agrees to the access that the file asks for now.
    pub fn set_trusted(&self, context: &Context, is_trusted: bool) -> Result {
        let home = context.home()?;
        home.create()?;
        let store = TrustStore::new(home.path());
        let stored = if is_trusted {
            store.grant(&self.identity, &self.access())
        } else {
            store.revoke(&self.identity)
        };
        stored.map_err(|cause| Error::io("Cannot store the project's trust", cause))
    }

    /// Fails unless the file is trusted. With `may_ask`, the user is asked first.
    pub async fn require_trust(&self, context: &Context, may_ask: bool) -> Result {
        if TrustStore::new(context.home()?.path()).allows(&self.identity, &self.access()) {
            return Ok(());
        }
        if may_ask {
            note(format!("The project's {FILE_NAME} asks to:{}", self.listed_access()));
            if crate::output::question::confirm(
                "Allow this, until the file asks for something else?",
            )
            .await?
            {
                return self.set_trusted(context, true);
            }
        }
        Err(TrustStore::refusal(Some(&self.identity), &self.access()).into())
    }

    /// Puts the trusted file in the request, so that the daemon applies the text that was agreed to.
    pub fn add_to(&self, request: &mut v1::CreateSandboxRequest) {
        let file = request.project_file.get_or_insert_default();
        (file.text, file.trusted) = (Some(self.text.clone()), true);
        let runtime = request.runtime.get_or_insert_default();
        if leaves_choice_to_file(runtime) {
            runtime.logins =
                logins::for_runtime(self.file.image().unwrap_or_default(), &self.dockerfile);
        }
    }

    /// Warns of the files that the `COPY` of the file's Dockerfile asks for and the import lacks.
    pub async fn warn_of_context(
        &self,
        request: &v1::CreateSandboxRequest,
        fetched: &FetchedProject,
        client: &Client,
        context: &Context,
    ) -> Result {
        let is_used = request.runtime.as_ref().is_none_or(leaves_choice_to_file);
        let Some(named) = self.file.dockerfile.as_ref().filter(|_| is_used) else { return Ok(()) };
        let paths = client.preview(fetched.source.clone()).await?.paths;
        let inner = Path::new(named.context());
        let inner = inner.strip_prefix(".").unwrap_or(inner);
        let below =
            |path| Some(Path::new(OsStr::from_bytes(path)).strip_prefix(inner).ok()?.into());
        let imported: Vec<PathBuf> = paths.iter().filter_map(|path| below(&path[..])).collect();
        let (root, home) = (fetched.directory.join(inner).canonicalize(), context.home()?);
        let dockerfile = fetched.directory.join(named.path());
        let list = |root: PathBuf| BuildContext::list(&root, &dockerfile, Some(&imported), &home);
        // The import itself reports a directory that cannot be read.
        if let Ok(files) = root.and_then(list) {
            files
                .warnings(&self.dockerfile, "--include")
                .iter()
                .for_each(|it| crate::output::warn(it));
        }
        Ok(())
    }

    /// Adds the values of the file's secrets, except those that a flag gave or that are not set.
    pub fn add_secrets_to(&self, network: &mut v1::NetworkSpec) {
        let given = network.secrets.len();
        for (variable, host) in self.file.secrets() {
            match network.secrets.iter().position(|secret| secret.variable == variable) {
                Some(index) if index < given => {}
                Some(index) => network.secrets[index].hosts.push(host.into()),
                None => network.secrets.extend(secret_value(variable).map(|value| v1::Secret {
                    variable: variable.into(),
                    value,
                    hosts: vec![host.into()],
                    ..Default::default()
                })),
            }
        }
    }
}

fn leaves_choice_to_file(runtime: &v1::RuntimeSpec) -> bool {
    runtime.name.is_empty() && runtime.image.is_empty() && runtime.dockerfile.is_none()
}

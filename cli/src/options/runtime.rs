//! Which runtime to use, and what to add to it.

use std::fs;
use std::path::{Path, PathBuf};

use dynocap_client::layer::LayerCache;
use dynocap_client::{Client, git_settings};
use dynocap_proto::v1;
use dynocap_runtime::{Arch, Dockerfile, Runtimes};

use super::build_context::BuildContext;
use super::logins;
use crate::context::Context;
use crate::error::{Error, Result};

#[derive(Clone, Default, clap::Args)]
pub struct RuntimeOptions {
    /// shell:1, node:24, node:22, python:3.14, go:1.27, go:1.26, rust:stable, java:21, c:1, or one that you prepared
    #[arg(long, value_name = "NAME:VERSION")]
    runtime: Option<String>,
    /// Add conda-forge packages to the runtime, such as `gcc` or `postgresql=17`
    #[arg(long = "with", value_name = "PACKAGE", num_args = 1..)]
    packages: Vec<String>,
    /// Make the runtime from an OCI image
    #[arg(long, value_name = "REF", group = "from_image", conflicts_with = "packages")]
    image: Option<String>,
    /// Build the runtime from a Dockerfile, whose steps run in sandboxes that reach the internet
    #[arg(long, value_name = "PATH", group = "from_image", conflicts_with_all = ["packages", "image"])]
    dockerfile: Option<PathBuf>,
    /// The directory that the Dockerfile's COPY reads [default: the Dockerfile's own]
    #[arg(long, value_name = "DIR", requires = "dockerfile")]
    build_context: Option<PathBuf>,
    /// Let COPY read secrets, `.git` and files that Git ignores, as Docker does
    #[arg(long, requires = "dockerfile")]
    exact_context: bool,
    /// Keep the owners of the image's files, and keep its users apart
    #[arg(long, requires = "from_image")]
    keep_owners: bool,
}

pub enum Purpose {
    Prepare,
    Sandbox,
}

impl RuntimeOptions {
    /// The options that only `--runtime` would give.
    pub fn named(runtime: Option<String>) -> Self {
        Self { runtime, ..Self::default() }
    }

    /// Builds the runtime spec. Returns `None` if no option was given, so that the daemon chooses.
    /// A Dockerfile still lacks its context, which [`Self::send_context`] adds.
    pub fn spec(&self, context: &Context, purpose: Purpose) -> Result<Option<v1::RuntimeSpec>> {
        let (image, text) = (self.image.clone().unwrap_or_default(), self.dockerfile_text()?);
        let spec = v1::RuntimeSpec {
            name: self.runtime.clone().unwrap_or_default(),
            packages: self.packages.clone(),
            logins: logins::for_runtime(&image, text.as_deref().unwrap_or_default()),
            image,
            dockerfile: text.map(|text| v1::Dockerfile { text, ..Default::default() }),
            needs_node: false,
            keep_owners: self.keep_owners,
        };
        if spec == v1::RuntimeSpec::default() {
            return Ok(None);
        }
        // The spec is checked here so that a usage error starts no daemon. A running daemon does
        // the check itself, because its cache may differ from this command's.
        let home = context.home()?;
        if !home.is_held() && context.host()?.is_none() && spec.dockerfile.is_none() {
            let runtimes = Runtimes::new(home.cache(), Arch::host());
            let parsed = match purpose {
                Purpose::Prepare => runtimes.for_prepare(&spec.name, &spec.packages, &spec.image),
                Purpose::Sandbox => runtimes.for_sandbox(&spec.name, &spec.packages, &spec.image),
            };
            let found = parsed.and_then(|spec| runtimes.find(&spec));
            if let Some(error) = found.err().filter(|error| error.is_usage()) {
                return Err(Error::usage(&error, error.recovery()));
            }
        }
        Ok(Some(spec))
    }

    fn dockerfile_text(&self) -> Result<Option<String>> {
        let Some(path) = &self.dockerfile else { return Ok(None) };
        let text = fs::read_to_string(path)
            .map_err(|cause| Error::io(format!("Cannot read {}", path.display()), cause))?;
        // The host's architecture may not be this machine's, so the host checks `--platform`.
        if !text.contains("--platform") {
            Dockerfile::parse(&text, Arch::host())
                .map_err(|error| Error::usage(&error, error.recovery()))?;
        }
        Ok(Some(text))
    }

    /// Gives the daemon the files for a Dockerfile's `COPY`, and warns of those that it will miss.
    pub async fn send_context(
        &self,
        spec: &mut Option<v1::RuntimeSpec>,
        client: &Client,
        context: &Context,
    ) -> Result {
        let Some((path, dockerfile)) =
            self.dockerfile.as_ref().zip(spec.as_mut().and_then(|it| it.dockerfile.as_mut()))
        else {
            return Ok(());
        };
        let directory = self
            .build_context
            .clone()
            .unwrap_or_else(|| Path::new(".").join(path).with_file_name(""));
        let directory = directory
            .canonicalize()
            .map_err(|cause| Error::io(format!("Cannot read {}", directory.display()), cause))?;
        let (home, notify) = (context.home()?, |_: &str| {});
        let (layers, git) = (LayerCache::new(client, &home, &notify), git_settings(&directory));
        let mut progress = context.progress();
        progress.step("Sending the Dockerfile's context");
        let imported = match self.exact_context {
            true => None,
            false => Some(progress.during(layers.project_files(&directory, &git)).await?),
        };
        let files = BuildContext::list(&directory, path, imported.as_deref(), &home)
            .map_err(|cause| Error::io("Cannot read the Dockerfile's context", cause))?;
        files
            .warnings(&dockerfile.text, "--exact-context")
            .into_iter()
            .for_each(|warning| progress.warn(warning));
        dockerfile.ignore = Some(files.ignore_rules);
        dockerfile.context = progress.during(layers.build_context(files.members)).await?;
        progress.finish();
        Ok(())
    }
}

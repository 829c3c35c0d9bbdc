//! Which runtime to use, and what to add to it.

use dynocap_proto::v1;
use dynocap_runtime::{Arch, Runtimes};

use crate::context::Context;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct RuntimeOptions {
    /// shell:1, node:24, node:22, python:3.14, go:1.27, go:1.26, or one that you prepared
    #[arg(long, value_name = "NAME:VERSION")]
    runtime: Option<String>,
    /// Add conda-forge packages to the runtime, such as `gcc` or `postgresql=17`
    #[arg(long = "with", value_name = "PACKAGE", num_args = 1..)]
    packages: Vec<String>,
    /// Make the runtime from an OCI image
    #[arg(long, value_name = "REF", conflicts_with = "packages")]
    image: Option<String>,
}

pub enum Purpose {
    Prepare,
    Sandbox,
}

impl RuntimeOptions {
    /// The options that only `--runtime` would give.
    pub fn named(runtime: Option<String>) -> Self {
        Self { runtime, packages: Vec::new(), image: None }
    }

    /// Builds the runtime spec. Returns `None` if no option was given, so that the daemon chooses.
    pub fn spec(self, context: &Context, purpose: Purpose) -> Result<Option<v1::RuntimeSpec>> {
        let spec = v1::RuntimeSpec {
            name: self.runtime.unwrap_or_default(),
            packages: self.packages,
            image: self.image.unwrap_or_default(),
            needs_node: false,
        };
        if spec == v1::RuntimeSpec::default() {
            return Ok(None);
        }
        // The spec is checked here so that a usage error starts no daemon. A running daemon does
        // the check itself, because its cache may differ from this command's.
        let home = context.home()?;
        if !home.is_held() && context.host()?.is_none() {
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
}

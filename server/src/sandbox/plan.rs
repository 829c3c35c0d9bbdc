//! Combines a request for a sandbox with its project's file and with what the project's files show.

use std::sync::Arc;

use dynocap_gateway::Mode;
use dynocap_layer::Layer;
use dynocap_machine::{BackendKind, Size};
use dynocap_proto::v1;
use dynocap_runtime::{
    Context, Dockerfile, Login, Materials, PINNED_NPM_DIRECTORY, Runtime, RuntimeError,
    RuntimeSpec, Scope,
};

use super::{CreateOptions, Sandboxes};
use crate::error::{Error, Result, blocking};
use crate::home::SandboxDirectory;
use crate::launcher::Preparation;
use crate::project::{FILE_NAME, ProjectFile, RuntimeChoice, TrustStore};
use crate::record::{DEFAULT_SIZE, NetworkChange, NetworkSettings, Permission, ProjectSettings};
use crate::source::{Layers, PreparedSource};

pub(super) struct Plan {
    pub file: ProjectFile,
    pub runtime: RuntimeChoice,
    /// The text of the project file's Dockerfile.
    pub dockerfile: String,
    pub size: Size,
    pub network: NetworkSettings,
    pub settings: ProjectSettings,
    pub warnings: Vec<String>,
}

impl Sandboxes {
    pub(super) fn plan(
        &self,
        options: &mut CreateOptions,
        source: Option<&PreparedSource>,
    ) -> Result<Plan> {
        let text = match (options.project_file.text.take(), source) {
            (Some(text), Some(_)) => ProjectFile::text_of(Some(text.into()))?,
            (None, Some(source)) => source.project_file()?,
            (_, None) => String::new(),
        };
        let file = ProjectFile::parse(&text)?;
        let mut dockerfile = String::new();
        if let Some((source, named)) = source.zip(file.dockerfile.as_ref()) {
            let missing = || {
                Error::missing(
                    format!(
                        "{FILE_NAME} names {}, which is not among the imported files.",
                        named.path()
                    ),
                    "Correct the path.",
                )
            };
            dockerfile = String::from_utf8_lossy(&source.read(named.path()).ok_or_else(missing)?)
                .into_owned();
        }
        let (access, identity) =
            (file.access(&dockerfile), source.and_then(PreparedSource::identity));
        // A remote client's user keeps the trust on the client's machine.
        let identity = identity.filter(|_| self.caller.name().is_none());
        let is_trusted =
            identity.is_some_and(|it| TrustStore::new(self.home.root()).allows(it, &access));
        if !access.is_empty() && !is_trusted && !options.project_file.trusted {
            return Err(TrustStore::refusal(identity, &access).into());
        }

        let runtime = match source {
            Some(source) => source.choose_runtime(&options.runtime, &file, !text.is_empty())?,
            None => RuntimeChoice::new(&options.runtime, &file, None)?,
        };
        let (cpus, memory_mib, disk_gib) = file.size();
        let size = Size {
            cpus: options.cpus.or(cpus).unwrap_or(if source.is_some() {
                DEFAULT_SIZE.cpus
            } else {
                1
            }),
            memory_mib: options.memory_mib.or(memory_mib).unwrap_or(DEFAULT_SIZE.memory_mib),
            disk_gib: options.disk_gib.or(disk_gib).unwrap_or(DEFAULT_SIZE.disk_gib),
        };
        let (mut settings, mut warnings) = (file.settings(), Vec::new());
        let network = network(std::mem::take(&mut options.network), &file, &mut warnings)?;
        if self.caller.name().is_some() && !std::mem::take(&mut settings.ports).is_empty() {
            warnings.push(format!(
                "A remote host does not open the ports in {FILE_NAME}. Use `dynocap forward`."
            ));
        }
        if source.and_then(|it| it.read("package.json")).is_some_and(|it| pins_npm(&it)) {
            settings.env.insert(0, format!("PATH={PINNED_NPM_DIRECTORY}:$PATH"));
        }
        Ok(Plan { file, runtime, dockerfile, size, network, settings, warnings })
    }

    /// Finds or builds the runtime of a plan. `draft` must hold the project if the plan has a
    /// Dockerfile.
    pub(super) async fn planned_runtime(
        &self,
        given: &v1::RuntimeSpec,
        plan: &Plan,
        draft: &SandboxDirectory,
        how: &Preparation,
    ) -> Result<Runtime> {
        let (choice, runtimes) = (&plan.runtime, &self.launcher.runtimes);
        let dockerfile = match &choice.dockerfile {
            Some(named) => Some((
                plan.dockerfile.clone(),
                Context::of_project(
                    Layer::open(&draft.baseline())?,
                    named.context(),
                    named.path(),
                )?,
            )),
            None => self.given_dockerfile(given)?,
        };
        let spec_for = |image: &str| {
            let spec = runtimes.for_sandbox(&choice.name, &choice.packages, image)?;
            Ok(if given.needs_node { runtimes.with_node(spec, choice.is_named)? } else { spec })
        };
        let (spec, materials) =
            self.runtime_spec((&choice.image, given), dockerfile, how.backend, spec_for).await?;
        self.runtime_for(&spec, &materials, how).await.map_err(|error| match error {
            Error::Runtime(source @ RuntimeError::Unsolvable { .. }) if !choice.pins.is_empty() => {
                Error::Pinned { pins: choice.pins.clone(), source }
            }
            other => other,
        })
    }

    /// Returns one of the caller's layers.
    pub fn layer(&self, digest: dynocap_layer::Digest) -> Result<Layer> {
        Layers::of(self.caller.name(), &self.home).get(digest)
    }

    /// Returns the Dockerfile of a request, with its context.
    pub fn given_dockerfile(&self, given: &v1::RuntimeSpec) -> Result<Option<(String, Context)>> {
        let Some(v1::Dockerfile { text, context, ignore }) = &given.dockerfile else {
            return Ok(None);
        };
        let digest = context.parse().map_err(|_| {
            Error::usage("The Dockerfile has no context.", "Give a layer's digest.")
        })?;
        let layer = self.layer(digest)?;
        Ok(Some((text.clone(), Context::of_upload(layer, ignore.clone())?)))
    }

    /// Returns the spec of a runtime and what building it needs. `spec_for` makes the spec for an
    /// image, which is empty if there is none.
    pub async fn runtime_spec(
        &self,
        (image, given): (&str, &v1::RuntimeSpec),
        dockerfile: Option<(String, Context)>,
        backend: BackendKind,
        spec_for: impl FnOnce(&str) -> Result<RuntimeSpec>,
    ) -> Result<(RuntimeSpec, Materials)> {
        if image.is_empty() && dockerfile.is_none() {
            return Ok((spec_for("")?, Materials::default()));
        }
        self.caller.require(Permission::Images)?;
        if !image.is_empty() && dockerfile.is_some() {
            return Err(Error::usage(
                "A runtime has an image or a Dockerfile, not both.",
                "Leave one out.",
            ));
        }
        let arch = self.launcher.runtimes.arch();
        let read = move || {
            let Some((text, context)) = dockerfile else { return Ok(None) };
            let file = Dockerfile::parse(&text, arch)?;
            Ok(Some((file.digest(&context)?, (Arc::new(file), context))))
        };
        let (digest, dockerfile) = blocking(read).await?.unzip();
        let spec = spec_for(
            dockerfile.as_ref().map_or(image, |(file, _)| file.images().pop().unwrap_or("scratch")),
        )?;
        let is_private = spec.name.is_variant() && (digest.is_some() || !given.logins.is_empty());
        let client = self.caller.name().filter(|_| is_private).map(ToString::to_string);
        let (without_vm, keeps_owners) =
            (digest.is_some() && !backend.needs_kernel(), given.keep_owners);
        let with_subordinate_ids = without_vm
            && keeps_owners
            && blocking(|| Ok(dynocap_machine::host_has_subordinate_ids())).await?;
        let scope = Scope { client, without_vm, with_subordinate_ids, keeps_owners };
        let logins = given.logins.iter().cloned();
        let logins = logins.map(|v1::RegistryLogin { registry, username, password }| Login {
            registry,
            username,
            password,
        });
        Ok((spec.built_with(digest, scope), Materials { logins: logins.collect(), dockerfile }))
    }
}

fn network(
    mut change: NetworkChange,
    file: &ProjectFile,
    warnings: &mut Vec<String>,
) -> Result<NetworkSettings> {
    let is_listed = |variable: &str| file.secrets().any(|(name, _)| name == variable);
    let names_hosts =
        !change.allow.is_empty() || change.user.secrets.iter().any(|it| !is_listed(it.variable()));
    change.mode = change.mode.or(file.network.filter(|&mode| mode != Mode::None || !names_hosts));
    for host in file.allow() {
        change.allow.push(host.parse()?);
    }
    for (name, _) in file.secrets() {
        if !change.user.secrets.iter().any(|secret| secret.variable() == name) {
            warnings.push(format!("{FILE_NAME} names the secret {name}, which is not set. The sandbox starts without it."));
        }
    }
    warnings.dedup();
    Ok(change.into())
}

/// Whether a `package.json` names a version of npm.
fn pins_npm(manifest: &[u8]) -> bool {
    let manifest = manifest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(manifest);
    let manifest: serde_json::Value = serde_json::from_slice(manifest).unwrap_or_default();
    manifest["packageManager"].as_str().is_some_and(|manager| manager.starts_with("npm@"))
}

#[cfg(test)]
mod tests {
    use super::pins_npm;

    #[test]
    fn a_pin_of_npm_is_found_after_a_byte_order_mark() {
        for start in ["", "\u{feff}"] {
            let pins = |it| pins_npm(format!(r#"{start}{{"packageManager": "{it}"}}"#).as_bytes());
            assert!(pins("npm@10.9.0") && !pins("pnpm@9.0.0"));
        }
    }
}

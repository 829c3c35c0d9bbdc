//! A runtime that is assembled but not yet checked, and so not yet visible.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use dynocap_layer::{Digest, Layer};

use crate::disk::{self, blocking};
use crate::download::Downloads;
use crate::error::failed;
use crate::lock::Lock;
use crate::progress::Journal;
use crate::slot::Slot;
use crate::{
    Arch, Input, Manifest, Runtime, RuntimeError, RuntimeSpec, Sources, check, registries,
};

/// What a builder works from.
pub(crate) struct Build<'a> {
    pub spec: &'a RuntimeSpec,
    pub arch: Arch,
    pub sources: &'a Sources,
    pub downloads: Downloads,
    pub journal: Journal,
}

/// What a builder yields.
pub(crate) struct Built {
    pub layer: Layer,
    /// A later entry overrides an earlier one.
    pub env: Vec<String>,
    pub inputs: Vec<Input>,
    pub warnings: Vec<String>,
}

/// The right to write a slot. Whatever is left unpublished goes when this is dropped.
pub(crate) struct Staging {
    pub slot: Slot,
    _lock: Lock,
}

impl Staging {
    pub fn begin(slot: Slot, lock: Lock) -> Result<Self, RuntimeError> {
        slot.sweep()?;
        std::fs::create_dir_all(slot.staging()).map_err(failed("create", &slot.staging()))?;
        Ok(Self { slot, _lock: lock })
    }

    /// A new name each time: a cancelled writer may still be cleaning up when the next one begins.
    pub fn new_layer_path(&self) -> PathBuf {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.slot.staging().join(format!("{}.layer", now.as_nanos()))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // If this fails, the next preparation or prune tries again.
        let _ = disk::delete(&self.slot.staging());
    }
}

pub enum Assembled {
    /// Somebody else prepared it meanwhile.
    Ready(Runtime),
    Candidate(Candidate),
}

/// Holds the runtime's lock. Dropping it discards the build.
pub struct Candidate {
    pub(crate) spec: RuntimeSpec,
    pub(crate) arch: Arch,
    pub(crate) recipe: Digest,
    pub(crate) built: Built,
    pub(crate) journal: Journal,
    pub(crate) staging: Arc<Staging>,
}

impl Candidate {
    pub fn layer(&self) -> &Layer {
        &self.built.layer
    }

    pub fn env(&self) -> &[String] {
        &self.built.env
    }

    /// For `/bin/sh -c`, as the guest's user and with [`Self::env`]. It needs no network, and
    /// reports failures on stdout rather than by its status.
    pub fn check_script(&self) -> String {
        check::script(&self.spec)
    }

    /// Publishes the runtime if `check_output`, the script's stdout, shows that it works.
    pub async fn publish(self, check_output: &[u8]) -> Result<Runtime, RuntimeError> {
        let Self { spec, arch, recipe, built, journal, staging } = self;
        let Built { layer, mut env, inputs, mut warnings } = built;
        let output = String::from_utf8_lossy(check_output);
        output.lines().for_each(|line| journal.log(format_args!("check: {}", line.escape_debug())));
        let findings = check::read(&output).map_err(|reason| RuntimeError::Check {
            name: spec.name.clone(),
            reason,
            log: staging.slot.log_path(),
        })?;
        env.extend(findings.env);

        let (registries, doubts) = registries::discover(&findings.indexes).await;
        journal.log(format_args!("Registries: {}", registries.join(" ")));
        warnings.extend(doubts);
        warnings.iter().for_each(|warning| journal.log(warning));

        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let manifest = Manifest {
            name: spec.name,
            arch,
            digest: layer.digest(),
            size_bytes: layer.path().metadata().map_err(failed("read", layer.path()))?.len(),
            env: last_of_each(env),
            registries,
            packages: spec.packages,
            image: spec.image,
            inputs,
            warnings,
            recipe,
            prepared_at_unix: now.as_secs() as i64,
        };
        let runtime = blocking(move || staging.slot.publish(layer.path(), manifest)).await?;
        journal.log(format_args!("Published {}", runtime.manifest.digest));
        Ok(runtime)
    }
}

/// Keeps the last value of each variable, and drops entries that no environment could hold.
pub(crate) fn last_of_each(env: Vec<String>) -> Vec<String> {
    let entries = env.iter().filter(|entry| !entry.contains('\0'));
    let pairs =
        entries.filter_map(|entry| entry.split_once('=')).filter(|(key, _)| !key.is_empty());
    let values: std::collections::BTreeMap<_, _> = pairs.collect();
    values.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

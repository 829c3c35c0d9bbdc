//! Gives a new task its saved state, running the project's set-up if need be, and saves a finishing
//! task's downloads.

use std::sync::atomic::Ordering;

use dynocap_gateway::Mode;
use dynocap_layer::{Digest, Layer};
use dynocap_workspace::export::read_changed;

use super::registry::Key;
use super::{LockedSandbox, Sandboxes};
use crate::disk_quota::{DiskQuota, Priority, SizeCounter};
use crate::error::{Context, Error, Result, blocking};
use crate::guest::{self, Agent};
use crate::home::{SandboxDirectory, Scratch};
use crate::launcher::{BuildSpec, Preparation, step};
use crate::project::ProjectFile;
use crate::record::Setup;
use crate::saved::layer::{Base, SavedWriter, ignore_patterns};
use crate::saved::{self, downloads};
use crate::source::Layers;

/// A task that is being created.
pub(super) struct NewTask<'a> {
    pub setup: &'a Setup,
    pub file: &'a ProjectFile,
    pub draft: &'a SandboxDirectory,
    pub formatter: Option<Layer>,
    pub preparation: &'a Preparation,
    pub imported_at: i64,
    /// Whether to run the set-up although its outcome is saved.
    pub reruns_setup: bool,
}

/// What a task must know of its saved layer.
#[derive(Default)]
pub(super) struct Restored {
    pub ignore_patterns: Vec<u8>,
    pub warnings: Vec<String>,
}

/// Turns a machine's changes into a saved layer.
struct Saving {
    directory: SandboxDirectory,
    /// A layer whose downloads the machine started with.
    earlier: Option<Layer>,
    download_directories: Vec<String>,
    imported_at: i64,
    layers: Layers,
    project: String,
    key: Digest,
    quota: DiskQuota,
}

impl Sandboxes {
    /// Puts the task's saved layer, if it has one, into its draft.
    pub(super) async fn restore_saved_state(&self, task: NewTask<'_>) -> Result<Restored> {
        let baseline = Layer::open(&task.draft.baseline())?;
        let layers = Layers::of(self.caller.name(), &self.home);
        let project = saved::project_id(task.setup, baseline.digest());
        let mut restored = Restored::default();
        let layer = if task.setup.project.setup.is_empty() {
            downloads::key(&baseline)?.and_then(|key| layers.saved(&project, key))
        } else {
            let (files, settings, inputs) =
                (baseline.clone(), task.setup.project.clone(), task.file.inputs());
            let key = blocking(move || Ok(saved::setup_key(&files, &settings, &inputs)?)).await?;
            step(&task.preparation.report, "Looking for the project's set-up");
            let _claim = self.claim(Key::Setup(project.clone())).await;
            match layers.saved(&project, key).filter(|_| !task.reruns_setup) {
                Some(layer) => Some(layer),
                None => {
                    Some(self.run_setup(&task, layers, project, key, &mut restored.warnings).await?)
                }
            }
        };
        let Some(layer) = layer else { return Ok(restored) };
        let path = task.draft.saved_layer();
        blocking(move || {
            restored.ignore_patterns = ignore_patterns(&layer.pin(&path)?, &baseline)?;
            Ok(restored)
        })
        .await
    }

    async fn run_setup(
        &self,
        task: &NewTask<'_>,
        layers: Layers,
        project: String,
        key: Digest,
        warnings: &mut Vec<String>,
    ) -> Result<Layer> {
        let NewTask { setup, file, draft, preparation, .. } = *task;
        let (scratch, directories) =
            (self.home.scratch()?, downloads::directories(&setup.manifest.account.home));
        let (latest, wanted, path) =
            (layers.latest_saved(&project), directories.clone(), scratch.path().join("warm"));
        let warm = blocking(move || {
            let Some(latest) = latest else { return Ok(None) };
            let mut writer = SavedWriter::create(&path)?;
            writer.copy_from(&latest, &wanted)?;
            Ok(Some(writer.finish()?))
        });
        let warm = warm.await?;

        let is_in_project_file = |variable: &str| file.secrets().any(|(name, _)| name == variable);
        let how = Preparation {
            network: setup.network.for_build(Mode::Filtered, is_in_project_file),
            ..preparation.clone()
        };
        let build = BuildSpec {
            runtime: &Layer::open(&draft.runtime_layer())?,
            saved: warm.clone(),
            formatter: task.formatter.clone(),
            project: Some(Layer::open(&draft.baseline())?),
            size: setup.size,
            cold: warm.is_some(),
            registries: setup.manifest.registries(),
            keeps_owners: setup.manifest.scope.has_exact_owners(),
        };
        let machine = self.launcher.build_machine(build, &how).await?;
        for command in &setup.project.setup {
            let shown = Vec::from_iter(command.split_whitespace()).join(" ");
            step(&how.report, format!("Setting up: {shown:.70}"));
            let argv = ["/bin/sh", "-ec", command].map(String::from).into();
            if let Err(failed) =
                machine.run(argv, "/workspace", setup.environment(false), "").await?
            {
                let log = layers
                    .keep_log(&project, &failed.output)
                    .ok()
                    .and_then(|it| self.caller.path(it));
                return Err(Error::Setup {
                    command: format!("{shown:.200}"),
                    summary: failed.summary,
                    log,
                });
            }
        }

        step(&how.report, "Saving the set-up");
        let (directory, imported_at, quota) = (draft.clone(), task.imported_at, self.disk_quota());
        let saving = Saving {
            directory,
            earlier: warm,
            download_directories: directories,
            imported_at,
            layers,
            project,
            key,
            quota,
        };
        let (layer, dropped) = saving.save(machine.machine.agent(), setup, &[], scratch).await?;
        machine.machine.kill().await;
        if !dropped.is_empty() {
            let named =
                Vec::from_iter(dropped.iter().take(5).map(|path| format!("{path:?}"))).join(", ");
            warnings.push(format!(
                "Set-up changed {} of the project's own files, and such changes are not kept: {named}",
                dropped.len()
            ));
        }
        Ok(layer)
    }
}

impl LockedSandbox {
    /// Keeps the downloads of a finished task that did nothing else.
    pub(super) async fn save_downloads(&self) -> Result<()> {
        let record = self.record();
        let Some(running) = self.running_machine().filter(|running| {
            running.only_downloaded.load(Ordering::SeqCst)
                && !running.copied_into.load(Ordering::SeqCst)
                && !running.is_untouched()
                && record.setup.project.setup.is_empty()
        }) else {
            return Ok(());
        };
        let baseline = Layer::open(&self.directory.baseline())?;
        let Some(key) = downloads::key(&baseline)? else { return Ok(()) };
        if read_changed(&self.directory.result())?.iter().any(|it| downloads::is_in_key(&it.path)) {
            return Ok(());
        }
        let only = downloads::directories(&record.setup.manifest.account.home);
        let saving = Saving {
            directory: self.directory.clone(),
            earlier: self.directory.open_saved_layer()?,
            download_directories: only.clone(),
            imported_at: i64::MAX,
            layers: Layers::of(record.client.as_ref(), &self.home),
            project: saved::project_id(&record.setup, baseline.digest()),
            key,
            quota: self.disk_quota.clone(),
        };
        let save = saving.save(running.machine.agent(), &record.setup, &only, self.home.scratch()?);
        self.unless_interrupted(save).await.map(drop)
    }
}

impl Saving {
    /// Returns the layer, and the project's own files whose changes were left out.
    async fn save(
        self,
        agent: Agent,
        setup: &Setup,
        only: &[String],
        scratch: Scratch,
    ) -> Result<(Layer, Vec<bstr::BString>)> {
        let archive = scratch.path().join("changes");
        let exported = guest::export_changes(agent, only, setup.size, &archive).await;
        exported.at("write", &archive)?.map_err(Error::Saving)?;
        blocking(move || {
            let mut sizes = SizeCounter::default();
            let earlier_bytes = self.earlier.as_ref().map_or(0, |layer| sizes.of(layer.path()));
            let reservation = self.quota.reservation();
            reservation.grow(sizes.of(&archive) + earlier_bytes, Priority::Bulk)?;
            let (runtime, baseline) = (
                Layer::open(&self.directory.runtime_layer())?,
                Layer::open(&self.directory.baseline())?,
            );
            let base =
                Base { runtime: &runtime, baseline: &baseline, imported_at: self.imported_at };
            let mut dropped = Vec::new();
            let layer = self.layers.save(&self.project, self.key, |path| {
                let mut writer = SavedWriter::create(path)?;
                if let Some(earlier) = &self.earlier {
                    writer.copy_from(earlier, &self.download_directories)?;
                }
                writer.add_changes(&archive, &base)?;
                dropped = std::mem::take(&mut writer.dropped);
                Ok(writer.finish().map(drop)?)
            })?;
            drop(scratch);
            Ok((layer, dropped))
        })
        .await
    }
}

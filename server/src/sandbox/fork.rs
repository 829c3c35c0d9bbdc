//! Creates sandboxes from a snapshot of another sandbox.

use std::sync::Arc;

use dynocap_layer::Layer;
use futures::{StreamExt, stream};

use super::boot::BootOptions;
use super::snapshot::{Snapshot, link_files};
use super::{LockedSandbox, Observer, Sandbox, Sandboxes, create};
use crate::disk_quota::DiskReservation;
use crate::error::{Result, blocking};
use crate::home::SandboxDirectory;
use crate::record::{Name, SandboxRecord};

/// How many forks start at the same time.
const CONCURRENT_STARTS: usize = 8;

pub struct ForkOptions {
    /// One entry for each new sandbox.
    pub names: Vec<Option<Name>>,
    pub ttl_seconds: Option<u32>,
    pub is_live: bool,
    /// The label of the checkpoint to fork from.
    pub checkpoint: Option<String>,
    pub creator: Option<String>,
}

/// Where the forks get their disks.
pub(super) enum ForkSource {
    /// The original's disk is unused, so each fork gets a new one.
    NewDisk,
    /// A snapshot that was taken for these forks.
    OwnSnapshot {
        _reservation: DiskReservation,
    },
    Checkpoint(Snapshot),
}

impl Sandboxes {
    /// Makes all of the forks, or none. Each comes with a warning for each service that did not start.
    pub async fn fork(
        &self,
        original: &Arc<Sandbox>,
        options: ForkOptions,
        observer: &Observer,
    ) -> Result<Vec<(Arc<Sandbox>, Vec<String>)>> {
        let (record, mut held, mut planned) = (original.record(), Vec::new(), Vec::new());
        for name in &options.names {
            let (claim, id) =
                (self.claim_name(name.as_ref()).await?, self.unused_id(record.is_task()));
            let machine = self.admit(&id, (record.setup.backend, record.setup.size), None).await?;
            let scratch = self.home.scratch()?;
            planned.push((id, name.clone(), SandboxDirectory::draft(&scratch)?));
            held.push((claim, machine, scratch));
        }
        let scratch = self.home.scratch()?;
        let snapshot = Snapshot(scratch.path().to_owned());
        let locked = observer.unless_disconnected(original.lock_disk("fork")).await?;
        let source = locked.fork_source(&snapshot, &options).await?;
        for (index, (_, _, draft)) in planned.iter().enumerate() {
            locked.link_layers(draft).await?;
            locked.link_records(&source, draft).await?;
            let (disk, is_last) = (draft.machine(), index + 1 == planned.len());
            match &source {
                ForkSource::NewDisk => {}
                // Moving the snapshot's disk saves `namespace` a whole copy.
                ForkSource::OwnSnapshot { .. } if is_last => snapshot.move_disk(&disk)?,
                ForkSource::OwnSnapshot { .. } => locked.copy_disk_of(&snapshot, &disk).await?,
                ForkSource::Checkpoint(checkpoint) => {
                    locked.copy_disk_of(checkpoint, &disk).await?
                }
            }
        }
        let mut setup = locked.record().setup.clone();
        locked.merge_disk_in_background();

        setup.ttl_seconds = options.ttl_seconds.unwrap_or(setup.ttl_seconds);
        // The operator may have withdrawn a permission since the original was started.
        setup.network.reach = setup.network.reach.min(self.caller.reach());
        let starts = planned.into_iter().map(|(id, name, draft)| {
            let mut record = SandboxRecord::new(id, name, setup.clone(), self.clock.unix_seconds());
            record.creator.clone_from(&options.creator);
            // The fork has the agent's conversation, which `attach` can resume.
            record.session = original.record().session.clone();
            let boot = BootOptions {
                memory: options.is_live.then(|| snapshot.clone()),
                authority: original.authority.get().filter(|_| options.is_live).cloned(),
                ..BootOptions::default()
            };
            async move {
                let fork = self.launch(record, &draft, boot, observer).await?;
                let warnings =
                    if options.is_live { Vec::new() } else { fork.start_services().await };
                Ok((fork, warnings))
            }
        });
        let starts = stream::iter(Vec::from_iter(starts)).buffered(CONCURRENT_STARTS);
        let outcomes: Vec<Result<_>> = starts.collect().await;
        if outcomes.iter().any(Result::is_err) {
            for (fork, _) in outcomes.iter().flatten() {
                if let Err(error) = self.remove(fork, true, true).await {
                    tracing::error!(sandbox = %fork.id, %error, "could not clean up");
                }
            }
        }
        outcomes.into_iter().collect()
    }
}

impl LockedSandbox {
    /// Chooses the forks' disk. A new snapshot, or a live checkpoint's memory, goes into `own`, which
    /// outlives the lock.
    pub(super) async fn fork_source(
        &self,
        own: &Snapshot,
        options: &ForkOptions,
    ) -> Result<ForkSource> {
        if let Some(label) = &options.checkpoint {
            let checkpoint = self.find_checkpoint(label).await?;
            if options.is_live {
                self.require_memory(&checkpoint, "Leave out --live to fork its files.")?;
                checkpoint.snapshot.share_memory(own)?;
            }
            return Ok(ForkSource::Checkpoint(checkpoint.snapshot));
        }
        // An OCI image needs another runtime to format a disk, and the sandbox has no link to that
        // runtime.
        let can_format = self.record().setup.manifest.image.is_none();
        let is_unused = self.running_machine().is_some_and(|it| it.is_untouched());
        // A new disk is quicker, because the template already has the disk mounted and a spare machine
        // may be ready.
        if can_format && is_unused && !options.is_live {
            return Ok(ForkSource::NewDisk);
        }
        let _reservation = self.snapshot_reservation(options.is_live).await?;
        self.take_snapshot(own, options.is_live).await?;
        Ok(ForkSource::OwnSnapshot { _reservation })
    }

    /// Gives a fork hard links to the records of applies and pushes.
    async fn link_records(&self, source: &ForkSource, draft: &SandboxDirectory) -> Result<()> {
        let applied = match source {
            // With the later records, applying the fork would undo what was applied after the
            // checkpoint.
            ForkSource::Checkpoint(checkpoint) => checkpoint.applied(),
            ForkSource::NewDisk | ForkSource::OwnSnapshot { .. } => self.directory.applied(),
        };
        let (pushed, to) = (self.directory.pushed(), draft.clone());
        blocking(move || {
            link_files(&applied, &to.applied())?;
            link_files(&pushed, &to.pushed())
        })
        .await
    }

    /// Gives `draft` hard links to the baseline and the other layers.
    pub(super) async fn link_layers(&self, draft: &SandboxDirectory) -> Result<()> {
        let (record, from, to) = (self.record(), self.directory.clone(), draft.clone());
        blocking(move || {
            if record.is_task() {
                Layer::open(&from.baseline())?.pin(&to.baseline())?;
            }
            from.open_saved_layer()?.map(|layer| layer.pin(&to.saved_layer())).transpose()?;
            let mounted =
                (0..record.setup.mounts.len()).map(|i| Layer::open(&from.mounted_layer(i)));
            let mounted = mounted.collect::<Result<Vec<_>, _>>()?;
            create::pin(&to, &Layer::open(&from.runtime_layer())?, &mounted)
        })
        .await
    }
}

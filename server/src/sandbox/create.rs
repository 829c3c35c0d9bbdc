//! Makes a sandbox. Everything slow happens in a scratch directory, which a failure, a lost client
//! or a crash simply leaves to be deleted. Only a complete directory gets a record.

use std::fs;
use std::sync::Arc;

use dynocap_layer::Layer;
use dynocap_machine::{BackendKind, Size};
use dynocap_runtime::{Report, RuntimeName};
use dynocap_workspace::import::{Imported, Stamps};
use tokio_util::sync::CancellationToken;

use super::client_storage::can_link;
use super::owner::Boot;
use super::registry::Key;
use super::{Owner, Sandbox, Sandboxes};
use crate::disk_quota::{Priority, Reservation, Sizes};
use crate::error::{Context, Error, Result, blocking};
use crate::home::{self, SandboxDirectory};
use crate::launcher::step;
use crate::record::{MountPoint, Name, NetworkSettings, Record, Setup, Task};
use crate::source::{Chosen, Files, Source};
use crate::store::{Survives, stored_size};

const EMULATION: &str = "This host has no working KVM, so sandboxes are emulated: still real \
    VMs, but their code runs 20 or more times slower. `dynocap doctor` lists the faster choices.";

pub struct Creation {
    pub name: Option<Name>,
    pub source: Option<Source>,
    /// Absent: the project's files decide.
    pub runtime: Option<RuntimeName>,
    pub packages: Vec<String>,
    /// Empty for none.
    pub image: String,
    pub mounts: Vec<(MountPoint, Layer)>,
    pub backend: BackendKind,
    pub size: Size,
    pub network: NetworkSettings,
    pub ttl_seconds: u32,
    pub cold: bool,
    pub wait_for_room: bool,
    pub idempotency_key: Option<String>,
    pub creator: Option<String>,
}

/// What an import has to tell, beside its task.
#[derive(Default)]
struct Findings {
    warnings: Vec<String>,
    stamps: Stamps,
}

/// The client's side of a long operation.
pub struct Observer {
    pub report: Report,
    /// Cancelled when the client goes away.
    pub gone: CancellationToken,
}

impl Observer {
    pub async fn while_wanted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.gone.run_until_cancelled(work).await.unwrap_or(Err(Error::ClientGone))
    }
}

impl Sandboxes {
    /// Returns the running sandbox, and warnings for the user.
    pub async fn create(
        &self,
        mut creation: Creation,
        observer: &Observer,
    ) -> Result<(Arc<Sandbox>, Vec<String>)> {
        let mut _key = None;
        if let Some(key) = &creation.idempotency_key {
            _key = Some(self.claim(Key::Idempotency(key.clone())).await);
            if let Some(made) = self.made_with(key) {
                return Ok((made, Vec::new()));
            }
        }
        let _name = self.claim_name(creation.name.as_ref()).await?;
        let id = self.unused_id(creation.source.is_some());
        let waiter = creation.wait_for_room.then_some(observer);
        let _admission = self.admit(&id, (creation.backend, creation.size), waiter).await?;
        self.launcher.backend(creation.backend)?;

        let scratch = self.home.scratch()?;
        let draft = SandboxDirectory::draft(&scratch)?;
        let room = self.disk_quota().reservation();
        let (setup, Findings { mut warnings, stamps }) =
            self.gather(&mut creation, &draft, &room, observer).await?;
        let report = observer.report.clone();
        let formatter = self.launcher.formatter(
            setup.manifest.image.is_some(),
            setup.backend,
            creation.wait_for_room,
            &report,
        );
        let formatter = observer.while_wanted(formatter).await?;

        step(&report, "Starting the sandbox");
        let mut record = Record::new(id, creation.name, setup, self.clock.unix_seconds());
        record.idempotency_key = creation.idempotency_key;
        record.creator = creation.creator;
        let boot =
            Boot { cold: creation.cold, wait_for_room: creation.wait_for_room, formatter, report };
        let sandbox = self.launch(record, &draft, boot, observer).await?;
        if let Some((path, place)) = sandbox.record().source_path().zip(self.home.spares()) {
            let baseline = sandbox.directory.baseline();
            self.launcher.spare_import.order(path.clone(), &baseline, stamps, place);
        }
        if sandbox.record().accelerator == "tcg" && self.home.first_mention("emulation") {
            warnings.push(EMULATION.into());
        }
        Ok((sandbox, warnings))
    }

    /// Fetches or unpacks a source, within the caller's quota.
    pub async fn choose(
        &self,
        source: Source,
        room: Reservation,
        gone: CancellationToken,
    ) -> Result<Chosen> {
        let home = self.home.clone();
        blocking(move || source.choose(&home, room, &gone)).await
    }

    /// Fills `draft` with the project and the layers, and grows `room` to cover them.
    async fn gather(
        &self,
        creation: &mut Creation,
        draft: &SandboxDirectory,
        room: &Reservation,
        observer: &Observer,
    ) -> Result<(Setup, Findings)> {
        let mut chosen = None;
        if let Some(source) = creation.source.take() {
            step(&observer.report, "Importing the project");
            let choose = self.choose(source, room.clone(), observer.gone.clone());
            chosen = Some(observer.while_wanted(choose).await?);
        }
        let is_plain = creation.packages.is_empty() && creation.image.is_empty();
        let is_minimal = is_plain && chosen.is_none() && creation.runtime.is_none();
        let detected = chosen.as_ref().filter(|_| creation.image.is_empty()).map(|c| &c.runtime);
        let name = creation.runtime.as_ref().or(detected).map(ToString::to_string);
        let spec = self.launcher.runtimes.for_sandbox(
            &name.unwrap_or_default(),
            &creation.packages,
            &creation.image,
        )?;

        // A runtime that fails ends the import, which is then awaited: it writes into `draft`.
        let abort = observer.gone.child_token();
        let import = async {
            let Some(chosen) = chosen else { return Ok(None) };
            self.import(chosen, draft, abort.clone()).await.map(Some)
        };
        let runtime = async {
            let runtime = self.runtime_for(&spec, creation, &observer.report);
            observer.while_wanted(runtime).await.inspect_err(|_| abort.cancel())
        };
        let (imported, runtime) = tokio::join!(import, runtime);
        let runtime = runtime?;
        let (task, findings) = imported?.unzip();

        let (mounts, layers): (_, Vec<_>) = creation.mounts.drain(..).unzip();
        let (draft, runtime_layer, room) = (draft.clone(), runtime.layer.clone(), room.clone());
        blocking(move || {
            if !can_link(runtime_layer.path(), draft.path()) {
                room.grow(Sizes::default().of(runtime_layer.path()), Priority::Bulk)?;
            }
            pin(&draft, &runtime_layer, &layers)
        })
        .await?;
        let setup = Setup {
            task,
            runtime: if is_minimal {
                RuntimeName::MINIMAL.into()
            } else {
                runtime.manifest.name.to_string()
            },
            runtime_digest: runtime.layer.digest().to_string(),
            manifest: runtime.manifest,
            mounts,
            backend: creation.backend,
            size: creation.size,
            network: creation.network.clone(),
            ttl_seconds: creation.ttl_seconds,
        };
        Ok((setup, findings.unwrap_or_default()))
    }

    async fn import(
        &self,
        chosen: Chosen,
        draft: &SandboxDirectory,
        abort: CancellationToken,
    ) -> Result<(Task, Findings)> {
        let Chosen { files, path, client_path, url, scratch, room, .. } = chosen;
        let baseline = draft.baseline();
        let earlier = path.as_ref().and_then(|path| self.launcher.spare_import.take(path));
        let imported = blocking(move || match files {
            Files::Selected(selection) => room.watch(&[scratch.path(), &baseline], |is_full| {
                let cancelled = || abort.is_cancelled() || is_full();
                Ok(selection.reusing(earlier).write(&baseline, scratch.path(), &cancelled)?)
            }),
            Files::Imported(imported) => Ok(imported.layer.pin(&baseline).map(|_| *imported)?),
        });
        let Imported { project, warnings, stamps, .. } = imported.await?;
        let task = Task { project, source_path: path, client_path, source_url: url };
        Ok((task, Findings { warnings, stamps }))
    }

    /// Records a complete draft and boots it. A failure leaves nothing.
    pub(super) async fn launch(
        &self,
        mut record: Record,
        draft: &SandboxDirectory,
        boot: Boot,
        observer: &Observer,
    ) -> Result<Arc<Sandbox>> {
        record.client = self.caller.name().cloned();
        let _room = self.disk_quota().reserve(stored_size(&record), Priority::Bulk).await?;
        self.store.save(&record, Survives::Crash).await?;
        let sandbox = self.assemble(record, 0);
        let owner = sandbox.own().await?;
        self.add(sandbox.clone());
        match first_run(&owner, draft, boot, observer).await {
            Ok(()) => Ok(sandbox),
            Err(error) => {
                if let Err(error) = self.erase(owner).await {
                    tracing::error!(sandbox = %sandbox.id, %error, "could not clean up");
                }
                Err(error)
            }
        }
    }
}

async fn first_run(
    owner: &Owner,
    draft: &SandboxDirectory,
    boot: Boot,
    observer: &Observer,
) -> Result<()> {
    let directory = owner.directory.clone();
    fs::rename(draft.path(), directory.path()).at("create", directory.path())?;
    // An edit is only as durable as the baseline under it. The flush hides behind the boot.
    let flush = blocking(move || flush(&directory));
    let (live, flushed) = tokio::join!(observer.while_wanted(owner.boot(boot)), flush);
    let live = live?;
    flushed?;
    // The boot renames the work disk, or a spare's whole directory, into place.
    let holders = [owner.directory.machine(), owner.directory.path().to_owned()];
    blocking(move || holders.iter().try_for_each(|path| home::sync(path))).await?;
    let ttl_seconds = owner.record().setup.ttl_seconds;
    owner.run(live, ttl_seconds).await
}

pub(super) fn pin(draft: &SandboxDirectory, runtime: &Layer, mounted: &[Layer]) -> Result<()> {
    runtime.pin(&draft.runtime_layer())?;
    for (index, layer) in mounted.iter().enumerate() {
        layer.pin(&draft.mounted_layer(index))?;
    }
    Ok(())
}

fn flush(directory: &SandboxDirectory) -> Result<()> {
    let baseline = Some(directory.baseline()).filter(|path| path.exists());
    let tasks = directory.path().join("..");
    baseline.into_iter().chain([directory.layers(), tasks]).try_for_each(|path| home::sync(&path))
}

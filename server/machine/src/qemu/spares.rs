//! Keeps a restored guest waiting for the next sandbox like the last.
//!
//! A spare has run nothing of a user's, and serves one sandbox. It has its own work disk, and empty
//! slots that get the sandbox's layers when it is taken. Entropy and the time come then too.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::monitor::Monitor;
use super::{Emulator, template};
use crate::error::{Doing, blocking};
use crate::vm::disk::WORK_DISK;
use crate::vm::{LAYER_DISKS, Source};
use crate::{Machine, MachineError, MachineSpec, SPARE_DELAY, SPARE_LIFE, agent};

/// Each holds what an idle sandbox does, so this is the memory budget.
const MAX_SPARES: usize = 2;

/// The one that was ordered last comes first.
#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<VecDeque<Berth>>>);

struct Berth {
    template: String,
    /// Locked while the spare is being made.
    spare: Arc<tokio::sync::Mutex<Option<Spare>>>,
    _keeper: AbortOnDropHandle<()>,
}

struct Spare {
    machine: Machine,
    monitor: Monitor,
    directory: TempDir,
}

/// Starts a new sandbox, from a spare if there is one, and orders the next spare in `place`.
pub async fn start(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
    place: &Path,
) -> Result<Machine, MachineError> {
    agent::check(spec)?;
    let (spares, name) = (&emulator.qemu.spares, template::name_for_new(emulator, spec)?);
    let machine = match spares.serve(&name, spec).await {
        Some(machine) => machine,
        None => template::start(emulator, spec).await?,
    };
    spares.order(name, emulator, spec, place.to_owned());
    Ok(machine)
}

impl Spares {
    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    async fn serve(&self, template: &str, spec: &MachineSpec) -> Option<Machine> {
        let berth = {
            let mut berths = self.0.lock().unwrap();
            let index = berths.iter().position(|berth| berth.template == template)?;
            berths.remove(index)?
        };
        let spare = berth.spare.lock().await.take()?;
        let served = spare.assign(spec).await.inspect_err(|error| {
            tracing::warn!(%error, "a spare did not serve");
            let _ = fs::remove_file(spec.directory.join(WORK_DISK));
        });
        served.ok()
    }

    fn order(&self, template: String, emulator: Emulator<'_>, like: &MachineSpec, at: PathBuf) {
        let (qemu, accelerator) = (emulator.qemu.clone(), emulator.accelerator);
        let spec = MachineSpec { mounts: Vec::new(), files: Vec::new(), ..like.clone() };
        let spare = Arc::new(tokio::sync::Mutex::new(None));
        let held = spare.clone();
        let keeper = tokio::spawn(async move {
            let pinned = pin_runtime(spec, at.clone()).await;
            tokio::time::sleep(SPARE_DELAY).await;
            let mut making = held.lock().await;
            let made = match pinned {
                Ok((spec, _pin)) => Spare::make(qemu.with(accelerator), spec, &at).await,
                Err(error) => Err(error),
            };
            *making = made.inspect_err(|error| tracing::warn!(%error, "no spare was made")).ok();
            drop(making);
            tokio::time::sleep(SPARE_LIFE).await;
            held.lock().await.take();
        });
        let mut berths = self.0.lock().unwrap();
        berths.retain(|berth| berth.template != template);
        berths.push_front(Berth { template, spare, _keeper: AbortOnDropHandle::new(keeper) });
        berths.truncate(MAX_SPARES);
    }
}

/// The runtime's path is that of a sandbox, which may be gone before the spare is made.
async fn pin_runtime(
    mut spec: MachineSpec,
    place: PathBuf,
) -> Result<(MachineSpec, TempDir), MachineError> {
    blocking("keep a spare's runtime", move || {
        let pin = TempDir::new_in(place)?;
        spec.runtime = spec.runtime.pin(&pin.path().join("runtime")).map_err(io::Error::other)?;
        Ok((spec, pin))
    })
    .await
}

impl Spare {
    async fn make(
        emulator: Emulator<'_>,
        mut spec: MachineSpec,
        place: &Path,
    ) -> Result<Self, MachineError> {
        let directory = TempDir::new_in(place).doing("create a spare's directory")?;
        spec.directory = directory.path().to_owned();
        let (machine, monitor) = template::resume(emulator, &spec).await?;
        // An emulator translates code when it first runs, which no template can keep.
        agent::rehearse(&machine, &spec).await?;
        template::warm_up(&machine).await?;
        tracing::info!("a spare is ready");
        Ok(Self { machine, monitor, directory })
    }

    async fn assign(self, spec: &MachineSpec) -> Result<Machine, MachineError> {
        let Self { machine, mut monitor, directory } = self;
        let layers = spec.mounts.iter().map(|mount| Source::open(mount.layer.path(), false));
        let layers = layers.collect::<Result<Vec<_>, _>>()?;
        let slots = LAYER_DISKS.into_iter().zip(layers.iter().map(|layer| &layer.file));
        machine.process.starting(monitor.fill(slots)).await?;
        // The disk, the console log and the lock move together, onto a directory that is empty.
        fs::rename(directory.path(), &spec.directory).doing("take a spare's directory")?;
        tokio::spawn(monitor.watch(machine.process.stopper()));
        agent::configure(&machine, spec).await?;
        tracing::info!("a spare was taken");
        Ok(machine)
    }
}

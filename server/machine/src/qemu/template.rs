//! Starts a sandbox by restoring a guest that was saved after its boot.
//!
//! A template is the guest's RAM, which each sandbox maps copy-on-write, and the state of its
//! devices. It comes in two kinds. For a new sandbox the guest is saved with its root mounted, and
//! the work disk as it was then is part of the template. A sandbox that brings its own disk needs
//! a guest that has mounted nothing yet.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use dynocap_proto::guest::exec_request::Input;
use dynocap_proto::guest::{ExecRequest, ExecStart};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::accelerator::HOST;
use super::monitor::Monitor;
use super::{Emulator, Port};
use crate::error::Doing;
use crate::process::stream_pair;
use crate::store::{self, Entry};
use crate::vm::disk::WORK_DISK;
use crate::vm::{self, Hardware, Software};
use crate::{Machine, MachineError, MachineSpec, agent};

/// Change it with anything that a saved guest depends on, such as its devices or kernel arguments.
const FORMAT: u32 = 3;
const FILES: [&str; 3] = ["memory", "state", "disk"];

/// Work that the guest has deferred is then done once, and not in every sandbox.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Prepared,
    Bare,
}

pub async fn start(emulator: Emulator<'_>, spec: &MachineSpec) -> Result<Machine, MachineError> {
    let occupancy = vm::begin(spec).await?;
    let kind = if vm::has_disk(spec) { Kind::Bare } else { Kind::Prepared };
    let occupancy = &occupancy;
    let attempt = || async move {
        let template = obtain(emulator, spec, kind).await?;
        let outcome = async {
            let (machine, monitor) =
                restore(emulator, spec, kind, &template, share(occupancy)?).await?;
            tokio::spawn(monitor.watch(machine.process.stopper()));
            if kind == Kind::Bare {
                agent::prepare(&machine, spec).await?;
            }
            agent::configure(&machine, spec).await.map(|()| machine)
        };
        let outcome = outcome.await;
        if outcome.is_err() && kind == Kind::Prepared {
            let _ = fs::remove_file(spec.directory.join(WORK_DISK));
        }
        Ok::<_, MachineError>((template, outcome))
    };
    match attempt().await? {
        (template, Err(error @ MachineError::Boot { .. })) => {
            tracing::warn!(%error, "a template did not restore, and is made again");
            template.condemn();
            attempt().await?.1
        }
        (_, outcome) => outcome,
    }
}

/// A guest on a new disk, running but not configured.
pub async fn resume(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
) -> Result<(Machine, Monitor), MachineError> {
    let occupancy = vm::begin(spec).await?;
    let template = obtain(emulator, spec, Kind::Prepared).await?;
    restore(emulator, spec, Kind::Prepared, &template, occupancy).await
}

/// Equal for any two new sandboxes that start from the same guest.
pub fn name_for_new(emulator: Emulator<'_>, spec: &MachineSpec) -> Result<String, MachineError> {
    name(emulator, spec, Kind::Prepared)
}

async fn obtain(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
    kind: Kind,
) -> Result<Entry<3>, MachineError> {
    let make = |into| save(emulator, spec, kind, into);
    emulator.qemu.store.obtain(&name(emulator, spec, kind)?, FILES, make).await
}

fn name(emulator: Emulator<'_>, spec: &MachineSpec, kind: Kind) -> Result<String, MachineError> {
    let host = (FORMAT, &emulator.qemu.identity, emulator.accelerator, &*HOST);
    let kernel = vm::kernel_of(spec)?.digest.hex();
    let guest = (kernel, agent::SHA256, spec.size.cpus, spec.size.memory_mib, spec.interface);
    let mounted = (spec.runtime.digest().hex(), spec.size.disk_gib);
    Ok(store::name("template", (host, guest, (kind == Kind::Prepared).then_some(mounted))))
}

async fn save(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
    kind: Kind,
    into: PathBuf,
) -> Result<(), MachineError> {
    const ACTION: &str = "save a template";
    let store = &emulator.qemu.store;
    let runtime = (kind == Kind::Prepared).then_some(&spec.runtime);
    if kind == Kind::Prepared {
        let blank = vm::blank_disk(&emulator, store, spec).await?;
        vm::disk::unpack(&blank, &into.join(WORK_DISK)).doing(ACTION)?;
    }
    let bytes = u64::from(spec.size.memory_mib) << 20;
    let memory = vm::disk::create(&into.join("memory"), bytes).doing(ACTION)?;
    let mut command = emulator.command(spec.size);
    command.file_memory(spec.size, memory, true);
    command.boot(Software::of(store, spec).await?, emulator.accelerator);
    let hardware = Hardware::scratch(&into, spec.size, runtime)?;
    let (machine, mut monitor) = emulator.launch(command, hardware, Port::Setup).await?;
    match kind {
        Kind::Prepared => {
            agent::prepare(&machine, spec).await?;
            warm_up(&machine).await?;
        }
        Kind::Bare => agent::prepare_without_disks(&machine, spec).await?,
    }
    tokio::time::sleep(SETTLING).await;

    let (mut ours, theirs) = stream_pair()?;
    let mut state = Vec::new();
    let transfer = async { tokio::try_join!(monitor.save(theirs), ours.read_to_end(&mut state)) };
    machine.process.starting(transfer).await?;
    machine.kill().await;
    fs::write(into.join("state"), state).doing(ACTION)?;
    match kind {
        Kind::Prepared => vm::pack_disk(into).await,
        Kind::Bare => fs::write(into.join("disk"), []).doing(ACTION),
    }
}

/// Loads the programs that most commands need into the RAM that all sandboxes will share. A
/// runtime may lack them, so how this ends does not matter.
pub async fn warm_up(machine: &Machine) -> Result<(), MachineError> {
    let start = ExecStart {
        argv: ["sh", "-c", "env true; git --version"].map(Into::into).into(),
        env: vec!["PATH=/usr/local/bin:/usr/bin:/bin".into()],
        ..ExecStart::default()
    };
    let request = futures::stream::iter([ExecRequest { input: Some(Input::Start(start)) }]);
    let run = async {
        let mut responses = machine.agent().exec(request).await?.into_inner();
        while responses.message().await?.is_some() {}
        Ok(())
    };
    machine.starting(run).await
}

async fn restore(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
    kind: Kind,
    template: &Entry<3>,
    mut occupancy: File,
) -> Result<(Machine, Monitor), MachineError> {
    let [memory, mut state_file, disk] = template.files.each_ref();
    if kind == Kind::Prepared {
        occupancy = vm::install_disk(share(disk)?, &spec.directory, occupancy).await?;
    }
    let mut command = emulator.command(spec.size);
    command.file_memory(spec.size, share(memory)?, false);
    command.set("-incoming", "defer");
    let (mut ours, theirs) = stream_pair()?;
    let from = command.0.inherit(theirs);
    let (hardware, link) = Hardware::of(spec, occupancy)?;
    let (mut machine, mut monitor) = emulator.launch(command, hardware, Port::Agent).await?;
    machine.link = link;

    let send_state = async {
        let mut state = Vec::new();
        io::Read::read_to_end(&mut state_file, &mut state)?;
        ours.write_all(&state).await?;
        ours.shutdown().await
    };
    machine.process.starting(async { tokio::try_join!(monitor.load(from), send_state) }).await?;
    Ok((machine, monitor))
}

fn share(file: &File) -> Result<File, MachineError> {
    file.try_clone().doing("duplicate a descriptor")
}

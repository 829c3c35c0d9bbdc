//! Saves a running sandbox's memory, and starts machines from saved memory.
//!
//! Saved memory is a file of RAM, which each machine maps copy-on-write, and the state of the devices.
//! A template is saved memory too.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::accelerator::HOST;
use super::discard::RAM_FILE;
use super::{Emulator, Qemu, vm_of};
use crate::error::Doing;
use crate::process::stream_pair;
use crate::vm::{self, Hardware};
use crate::{Machine, MachineError, MachineSpec, agent, store};

/// Increase this version after any change that a saved guest depends on, such as its devices or
/// kernel arguments.
const FORMAT: u32 = 7;
pub const DEVICES: &str = "devices";
const DESCRIPTION: &str = "machine.json";

#[derive(Serialize, Deserialize)]
struct Description {
    /// See [`platform`].
    platform: String,
    accelerator: String,
    /// The index of the serial port that was in use.
    port: usize,
    /// See [`Machine::files_digest`].
    files_digest: Option<String>,
}

/// A digest of QEMU, the host and the agent. Saved memory runs only where these are the same.
pub fn platform(qemu: &Qemu) -> String {
    store::name("platform", (FORMAT, &qemu.identity, &*HOST, agent::SHA256))
}

pub async fn save(
    qemu: &Qemu,
    machine: &Machine,
    disk: &Path,
    memory: &Path,
) -> Result<(), MachineError> {
    let mut vm = vm_of(machine).await?;
    let accelerator = machine.accelerator().to_owned();
    let files_digest = machine.files_digest.lock().unwrap().clone();
    let description =
        Description { platform: platform(qemu), accelerator, port: vm.port, files_digest };
    let saved = async {
        fs::write(memory.join(DESCRIPTION), serde_json::to_vec(&description)?)?;
        vm.pause().await?;
        vm.copy_disk(disk).await?;
        vm.save_devices(&memory.join(DEVICES)).await?;
        vm.save_ram(&memory.join(RAM_FILE)).await
    };
    let saved = saved.await;
    saved.and(vm.unpause().await).doing("save the machine's memory")
}

fn describe(memory: &Path) -> io::Result<Description> {
    Ok(serde_json::from_slice(&fs::read(memory.join(DESCRIPTION))?)?)
}

pub fn fits(qemu: &Qemu, memory: &Path) -> bool {
    describe(memory).is_ok_and(|saved| saved.platform == platform(qemu))
}

/// Starts a sandbox from memory that [`save`] wrote.
pub async fn resume(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
    memory: &Path,
) -> Result<Machine, MachineError> {
    const ACTION: &str = "read the saved memory";
    let saved = describe(memory).doing(ACTION)?;
    if saved.accelerator != emulator.accelerator.name() {
        return Err(MachineError::Unsupported(format!(
            "the memory was saved under {}, which this host no longer uses",
            saved.accelerator
        )));
    }
    let [ram, devices] =
        [RAM_FILE, DEVICES].map(|name| File::open(memory.join(name)).doing(ACTION));
    let directory_lock = vm::check_and_lock(spec).await?;
    let machine = load(emulator, spec, [&ram?, &devices?], saved.port, directory_lock).await?;
    *machine.files_digest.lock().unwrap() = saved.files_digest;
    agent::configure(&machine, spec).await?;
    Ok(machine)
}

/// Starts a guest that was saved while its agent was reached on `earlier_port`.
pub async fn load(
    emulator: Emulator<'_>,
    spec: &MachineSpec,
    [ram, mut devices]: [&File; 2],
    earlier_port: usize,
    directory_lock: File,
) -> Result<Machine, MachineError> {
    let mut command = emulator.command(spec.size);
    command.file_memory(spec.size, share(ram)?, false);
    command.set("-incoming", "defer");
    let (mut ours, theirs) = stream_pair()?;
    let from = command.0.inherit(theirs);
    let (hardware, link) = Hardware::of(spec, directory_lock)?;
    let port = usize::from(earlier_port == 0);
    let mut machine = emulator.launch(command, hardware, Some(share(ram)?), port).await?;
    machine.link = link;

    let send = async {
        let mut state = Vec::new();
        devices.read_to_end(&mut state)?;
        ours.write_all(&state).await?;
        ours.shutdown().await
    };
    let mut vm = vm_of(&machine).await?;
    machine.process.starting(async { tokio::try_join!(vm.load_devices(from), send) }).await?;
    drop(vm);
    Ok(machine)
}

pub fn share(file: &File) -> Result<File, MachineError> {
    file.try_clone().doing("duplicate a descriptor")
}

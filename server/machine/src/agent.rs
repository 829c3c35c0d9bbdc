//! The embedded guest agent, and the calls to the agent that start a machine.

use dynocap_guest_protocol::{self as guest, ConfigureRequest, PrepareRequest};
use sha2::{Digest, Sha256};

use crate::{MAX_MOUNTS, Machine, MachineError, MachineSpec};

pub const BINARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
pub const SHA256: &str = env!("AGENT_SHA256");

/// Whether guests are arm64 rather than x86-64, according to `e_machine` in the agent's ELF header.
#[cfg(target_os = "linux")]
pub fn is_arm64() -> bool {
    BINARY.get(18) == Some(&183)
}

/// Rejects a spec that no backend can start.
pub fn check(spec: &MachineSpec) -> Result<(), MachineError> {
    match spec.mounts.len() {
        0..=MAX_MOUNTS => Ok(()),
        count => Err(MachineError::Unsupported(format!(
            "a sandbox can mount {MAX_MOUNTS} layers, its project included, and this one has {count}"
        ))),
    }
}

pub async fn prepare(machine: &Machine, spec: &MachineSpec) -> Result<(), MachineError> {
    let (interface, has_saved_layer) = (spec.interface, spec.saved.is_some());
    let request = PrepareRequest { interface, without_disks: false, has_saved_layer };
    machine.starting(machine.agent().prepare(request)).await.map(drop)
}

/// Does the part of `prepare` that needs no disks, for a template that is saved before it has any.
#[cfg(target_os = "linux")]
pub async fn prepare_without_disks(
    machine: &Machine,
    spec: &MachineSpec,
) -> Result<(), MachineError> {
    let request =
        PrepareRequest { interface: spec.interface, without_disks: true, has_saved_layer: false };
    machine.starting(machine.agent().prepare(request)).await.map(drop)
}

pub async fn configure(machine: &Machine, spec: &MachineSpec) -> Result<(), MachineError> {
    let mut request = configuration(spec);
    let files = digest_of_files(spec);
    // A resumed guest already has these files, unless they have changed. They hold the host's root
    // certificates, so sending them again would cost time and memory.
    if machine.files_digest.lock().unwrap().replace(files.clone()) == Some(files) {
        request.files.clear();
    }
    machine.starting(machine.agent().configure(request)).await.map(drop)
}

/// Does a trial `configure`, so that an emulator has already translated the code for the real call.
#[cfg(target_os = "linux")]
pub async fn rehearse(machine: &Machine, spec: &MachineSpec) -> Result<(), MachineError> {
    let request = ConfigureRequest { rehearsal: true, ..configuration(spec) };
    machine.starting(machine.agent().configure(request)).await.map(drop)
}

fn digest_of_files(spec: &MachineSpec) -> String {
    let mut hash = Sha256::new();
    for guest::File { path, mode, content } in &spec.files {
        hash.update(format!("{path:?} {mode} {}\n", content.len()));
        hash.update(content);
    }
    hex::encode(hash.finalize())
}

fn configuration(spec: &MachineSpec) -> ConfigureRequest {
    let mounts = spec.mounts.iter();
    ConfigureRequest {
        entropy: rand::random::<[u8; 32]>().to_vec().into(),
        unix_nanos: jiff::Timestamp::now().as_nanosecond() as i64,
        hostname: spec.hostname.clone(),
        mounts: mounts
            .map(|mount| guest::Mount { path: mount.path.clone().into(), kind: mount.kind.into() })
            .collect(),
        files: spec.files.clone(),
        rehearsal: false,
        without_sudo: spec.without_sudo,
        resumed: spec.memory.is_some(),
    }
}

//! Starts a machine on a sandbox's layers and disk.

use std::fs;

use dynocap_gateway::{Authority, Inherited};
use dynocap_guest_protocol::{File, MountKind};
use dynocap_layer::Layer;
use dynocap_machine::{MachineSpec, Mount};
use dynocap_runtime::{GIT_SETTINGS, Report};

use super::snapshot::Snapshot;
use super::{GuestClock, LockedSandbox, RunningMachine};
use crate::error::Result;
use crate::home::SandboxDirectory;
use crate::launcher;
use crate::network::GatewaySpec;
use crate::record::Setup;

/// The options that can differ from one start of a machine to the next.
pub struct BootOptions {
    pub cold: bool,
    pub wait_for_room: bool,
    /// The layer with `mke2fs`. Only a first start needs one, and only if the runtime has no
    /// `mke2fs`.
    pub formatter: Option<Layer>,
    pub report: Report,
    /// The snapshot whose memory the machine goes on from. The disk must be a new copy of its disk.
    pub memory: Option<Snapshot>,
    /// The authority that the processes in that memory trust, if it is another sandbox's.
    pub authority: Option<Authority>,
}

impl Default for BootOptions {
    fn default() -> Self {
        Self {
            cold: false,
            wait_for_room: false,
            formatter: None,
            report: launcher::silent(),
            memory: None,
            authority: None,
        }
    }
}

impl LockedSandbox {
    /// Starts a machine on the sandbox's layers and disk. The caller must update the phase.
    pub async fn boot(&self, boot: BootOptions) -> Result<RunningMachine> {
        let setup = &self.record().setup;
        let plain = machine_spec(setup, &self.directory)?;
        let spec = MachineSpec {
            formatter: boot.formatter.unwrap_or(plain.formatter),
            cold: boot.cold,
            memory: boot.memory.as_ref().map(Snapshot::memory),
            spares: self.home.spares(),
            ..plain
        };
        let gateway = GatewaySpec {
            settings: setup.network.clone(),
            registries: setup.manifest.registries(),
            log: self.connections().await?,
            inherited: Inherited {
                authority: boot.authority.or_else(|| self.authority.get().cloned()),
                names: boot.memory.as_ref().map(Snapshot::names).transpose()?.unwrap_or_default(),
            },
        };
        // The backend creates a new disk if the machine's directory is empty.
        let is_new = fs::read_dir(&spec.directory).is_ok_and(|mut files| files.next().is_none());
        let clock = GuestClock::new(&self.clock);
        let start =
            self.launcher.start(setup.backend, spec, gateway, boot.wait_for_room, &boot.report);
        let (machine, gateway) = self.unless_interrupted(start).await?;
        self.authority.get_or_init(|| gateway.authority());
        let (pending_tunnels, session, expired, copied_into, ports, stop_reason) =
            Default::default();
        Ok(RunningMachine {
            machine,
            gateway,
            pending_tunnels,
            session,
            clock,
            expired,
            stop_reason,
            had_new_disk: is_new,
            writing_calls: 0.into(),
            copied_into,
            only_downloaded: is_new.into(),
            ports,
        })
    }
}

/// Describes a machine that starts from the layers and the disk in `directory`.
pub(super) fn machine_spec(setup: &Setup, directory: &SandboxDirectory) -> Result<MachineSpec> {
    let runtime = Layer::open(&directory.runtime_layer())?;
    let mut mounts = Vec::new();
    if setup.task.is_some() {
        let layer = Layer::open(&directory.baseline())?;
        mounts.push(Mount { layer, path: b"/workspace".into(), kind: MountKind::Workspace });
    }
    for (index, point) in setup.mounts.iter().enumerate() {
        mounts.push(Mount {
            layer: Layer::open(&directory.mounted_layer(index))?,
            path: point.path.to_vec(),
            kind: if point.hidden { MountKind::Hidden } else { MountKind::Unspecified },
        });
    }
    let git_settings = Some(&setup.git_settings).filter(|text| !text.is_empty());
    let git_settings = git_settings.map(|text| File {
        path: GIT_SETTINGS.into(),
        content: text.clone().into(),
        mode: 0o644,
    });
    Ok(MachineSpec {
        directory: directory.machine(),
        kernel: None,
        formatter: runtime.clone(),
        runtime,
        saved: directory.open_saved_layer()?,
        mounts,
        size: setup.size,
        cold: false,
        memory: None,
        spares: None,
        hostname: dynocap_runtime::HOSTNAME.into(),
        interface: None,
        files: Vec::from_iter(git_settings),
        without_sudo: setup.without_sudo,
        keeps_owners: setup.manifest.scope.has_exact_owners(),
    })
}

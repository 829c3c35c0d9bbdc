//! Builds bubblewrap's command line, and drops root's privileges before bubblewrap runs.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, FileType, Gid, MemfdFlags, Mode, SealFlags, Uid};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::thread::{self, UnshareFlags};

use super::seccomp;
use crate::error::Doing;
use crate::ids::{SubordinateIds, sandbox_user_id};
use crate::process::{Launch, find_program};
use crate::{BackendKind, MachineError, agent};

const TUN: &str = "/dev/net/tun";
/// Where a root daemon mounts the directories that the sandbox user needs. The mounts are made in a
/// private mount namespace.
const STAGING_DIRECTORY: &CStr = c"/tmp";
const STAGED_TUN: &CStr = c"/tmp/tun";

/// Creates jails, and holds the two programs that every jail needs.
#[derive(Clone)]
pub struct Jailer {
    bubblewrap: PathBuf,
    agent: Arc<File>,
}

pub struct Jail {
    pub launch: Launch,
    agent: File,
    /// Directories to mount under `STAGING_DIRECTORY`, each with its mount point. The sandbox user
    /// cannot traverse root's directories to reach them at their real paths.
    staged_mounts: Vec<(OwnedFd, CString)>,
    /// The device number of `/dev/net/tun`, if the sandbox user needs a node at `STAGED_TUN`.
    staged_tun: Option<u64>,
    ids: Option<SubordinateIds>,
}

pub fn tun_open_error() -> Option<io::Error> {
    File::options().read(true).write(true).open(TUN).err()
}

impl Jailer {
    pub fn new() -> Result<Self, MachineError> {
        let bubblewrap =
            find_program(Path::new("bwrap")).ok_or_else(|| MachineError::Unavailable {
                backend: BackendKind::Namespace,
                reason: "bubblewrap is not installed".to_owned(),
                remedy:
                    "Install it (on Debian and Ubuntu: `sudo apt-get install bubblewrap`), or use \
                `--backend qemu`."
                        .to_owned(),
            })?;
        Ok(Self { bubblewrap, agent: Arc::new(sealed_file("agent", agent::BINARY)?) })
    }

    /// Creates a jail with new namespaces of every kind, an empty root and an empty environment.
    /// The user namespace is that of `ids`, or else a new one with a single id.
    pub fn jail(&self, ids: Option<SubordinateIds>) -> Result<Jail, MachineError> {
        let mut launch = Launch::new("bubblewrap", &self.bubblewrap);
        // If bubblewrap were killed before `--die-with-parent` took effect, its child would be left
        // running. So the daemon sets no parent-death signal of its own.
        launch.exits_with_daemon = true;
        let filter =
            launch.inherit(sealed_file("seccomp", &seccomp::filter().to_bytes())?).to_string();
        launch.command.env_clear().args(["--unshare-ipc", "--unshare-pid", "--unshare-net"]);
        launch.command.args(["--unshare-uts", "--unshare-cgroup-try", "--as-pid-1"]);
        if ids.is_none() {
            launch.command.args(["--unshare-user", "--uid", "0", "--gid", "0"]);
        }
        launch.command.args(["--die-with-parent", "--new-session", "--seccomp", &filter]);
        // These capabilities are for the agent, and apply only inside the jail.
        launch.command.args(["--cap-add", "ALL"]);
        launch.command.args(["--proc", "/proc", "--dev", "/dev"]);
        let agent = self.agent.try_clone().doing("duplicate a descriptor")?;
        Ok(Jail { launch, agent, staged_mounts: Vec::new(), staged_tun: None, ids })
    }
}

impl Jail {
    pub fn bind(
        &mut self,
        source: &Path,
        target: &str,
        writable: bool,
    ) -> Result<(), MachineError> {
        let action = || format!("mount {}", source.display());
        let source = if sandbox_user_id().is_some() {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            let tree = mount::open_tree(CWD, source, flags).doing(action())?;
            let mount_point =
                format!("{}/{}", STAGING_DIRECTORY.to_string_lossy(), self.staged_mounts.len());
            self.staged_mounts.push((tree, CString::new(mount_point.clone()).doing(action())?));
            mount_point.into()
        } else {
            std::path::absolute(source).doing(action())?
        };
        let option = if writable { "--bind" } else { "--ro-bind" };
        self.launch.command.arg(option).arg(source).arg(target);
        Ok(())
    }

    /// Lets the agent create a tap device in the jail's network namespace. Commands cannot do so.
    pub fn provide_tun(&mut self) -> Result<(), MachineError> {
        let mut source = TUN.into();
        if sandbox_user_id().is_some() {
            self.staged_tun = Some(fs::metadata(TUN).doing(format!("read {TUN}"))?.rdev());
            source = STAGED_TUN.to_string_lossy();
        }
        self.launch.command.args(["--dev-bind", &source, "/stage/tun"]);
        Ok(())
    }

    /// Returns the command that runs the agent in the jail.
    #[allow(unsafe_code)]
    pub fn run(self, role: &str) -> Result<Launch, MachineError> {
        let Self { mut launch, agent, staged_mounts, staged_tun, ids } = self;
        let agent = format!("/proc/self/fd/{}", launch.inherit(agent));
        launch.command.args(["--", &agent, role]);
        let own_id = sandbox_user_id();
        let switch_user = move || {
            own_id.map_or(Ok(()), |id| stage(id, &staged_mounts, staged_tun))?;
            match &ids {
                Some(ids) => ids.enter(),
                None => own_id.map_or(Ok(()), drop_privileges),
            }
        };
        // SAFETY: the closure makes only system calls.
        unsafe { launch.command.pre_exec(switch_user) };
        Ok(launch)
    }
}

/// Runs in the forked child of a root daemon, and makes the staging mounts for the user `id`.
#[allow(unsafe_code)]
fn stage(id: u32, staged_mounts: &[(OwnedFd, CString)], tun: Option<u64>) -> io::Result<()> {
    // SAFETY: unsharing the mount namespace invalidates none of the child's descriptors.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount::mount(c"tmpfs", STAGING_DIRECTORY, c"tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for (tree, mount_point) in staged_mounts {
        rustix::fs::mkdir(mount_point.as_c_str(), Mode::RWXU)?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        mount::move_mount(tree, c"", CWD, mount_point.as_c_str(), flags)?;
    }
    if let Some(device) = tun {
        let mode = Mode::RUSR | Mode::WUSR;
        rustix::fs::mknodat(CWD, STAGED_TUN, FileType::CharacterDevice, mode, device)?;
        rustix::fs::chown(STAGED_TUN, Some(Uid::from_raw(id)), Some(Gid::from_raw(id)))?;
    }
    Ok(())
}

/// Switches a forked child to the user `id`. A sandbox that ran with root's id would have root's
/// access to the kernel's files in `/proc` and `/dev`, even inside a user namespace.
fn drop_privileges(id: u32) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

/// Creates an in-memory file that is sealed against any change.
fn sealed_file(name: &str, content: &[u8]) -> Result<File, MachineError> {
    let create = || {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(rustix::fs::memfd_create(name, flags)?);
        file.write_all(content)?;
        file.rewind()?;
        let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        rustix::fs::fcntl_add_seals(&file, seals)?;
        io::Result::Ok(file)
    };
    create().doing("create a file in memory")
}

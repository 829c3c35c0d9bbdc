//! Bubblewrap's command line, and leaving root's powers behind before it runs.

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
use crate::process::{Launch, find_program};
use crate::{BackendKind, MachineError, agent};

/// The user and group that a root daemon's sandboxes run as. Debian and systemd assign it to nobody.
const STAND_IN: u32 = 65530;
const TUN: &str = "/dev/net/tun";
/// Where a root daemon shows the stand-in its directories, in a mount namespace of their own.
const SHOWCASE: &CStr = c"/tmp";
const SHOWN_TUN: &CStr = c"/tmp/tun";

/// What all jails have in common.
#[derive(Clone)]
pub struct Jailer {
    bubblewrap: PathBuf,
    agent: Arc<File>,
}

pub struct Jail {
    pub launch: Launch,
    agent: File,
    /// For the stand-in, who cannot pass through root's directories to reach them.
    shown: Vec<(OwnedFd, CString)>,
    shown_tun: Option<u64>,
}

/// The id that sandboxes run as on the host, if it is not the daemon's.
pub fn stand_in() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(STAND_IN)
}

pub fn tun_obstacle() -> Option<io::Error> {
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

    /// New namespaces of every kind, with an empty root, and nothing of the daemon's environment.
    pub fn jail(&self) -> Result<Jail, MachineError> {
        let mut launch = Launch::new("bubblewrap", &self.bubblewrap);
        // Killed any earlier than `--die-with-parent` takes hold, it would strand its child.
        launch.follows_daemon = true;
        let filter = launch.inherit(sealed_file("seccomp", &seccomp::program())?).to_string();
        launch.command.env_clear().args(["--unshare-all", "--unshare-user", "--as-pid-1"]);
        launch.command.args(["--die-with-parent", "--new-session", "--seccomp", &filter]);
        // These capabilities are the agent's, and hold inside the jail only.
        launch.command.args(["--uid", "0", "--gid", "0", "--cap-add", "ALL"]);
        launch.command.args(["--proc", "/proc", "--dev", "/dev"]);
        let agent = self.agent.try_clone().doing("duplicate a descriptor")?;
        Ok(Jail { launch, agent, shown: Vec::new(), shown_tun: None })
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
        let source = if stand_in().is_some() {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            let tree = mount::open_tree(CWD, source, flags).doing(action())?;
            let place = format!("{}/{}", SHOWCASE.to_string_lossy(), self.shown.len());
            self.shown.push((tree, CString::new(place.clone()).doing(action())?));
            place.into()
        } else {
            std::path::absolute(source).doing(action())?
        };
        let option = if writable { "--bind" } else { "--ro-bind" };
        self.launch.command.arg(option).arg(source).arg(target);
        Ok(())
    }

    /// Lets the agent, and no command, create a tap device in the jail's network namespace.
    pub fn provide_tun(&mut self) -> Result<(), MachineError> {
        let mut source = TUN.into();
        if stand_in().is_some() {
            self.shown_tun = Some(fs::metadata(TUN).doing(format!("read {TUN}"))?.rdev());
            source = SHOWN_TUN.to_string_lossy();
        }
        self.launch.command.args(["--dev-bind", &source, "/stage/tun"]);
        Ok(())
    }

    /// The command that runs the agent in the jail.
    #[allow(unsafe_code)]
    pub fn run(self, role: &str) -> Result<Launch, MachineError> {
        let Self { mut launch, agent, shown, shown_tun } = self;
        let agent = format!("/proc/self/fd/{}", launch.inherit(agent));
        launch.command.args(["--", &agent, role]);
        if let Some(id) = stand_in() {
            // SAFETY: the closure makes only system calls.
            unsafe { launch.command.pre_exec(move || become_stand_in(id, &shown, shown_tun)) };
        }
        Ok(launch)
    }
}

/// For a forked child. Root's id would give a sandbox root's rights over the kernel's files in
/// `/proc` and `/dev`, whatever user namespace hid it.
#[allow(unsafe_code)]
fn become_stand_in(id: u32, shown: &[(OwnedFd, CString)], tun: Option<u64>) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    // SAFETY: a mount namespace of its own invalidates none of the child's descriptors.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount::mount(c"tmpfs", SHOWCASE, c"tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for (tree, place) in shown {
        rustix::fs::mkdir(place.as_c_str(), Mode::RWXU)?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        mount::move_mount(tree, c"", CWD, place.as_c_str(), flags)?;
    }
    if let Some(device) = tun {
        let mode = Mode::RUSR | Mode::WUSR;
        rustix::fs::mknodat(CWD, SHOWN_TUN, FileType::CharacterDevice, mode, device)?;
        rustix::fs::chown(SHOWN_TUN, Some(uid), Some(gid))?;
    }
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

/// A file in memory that nobody can change.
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

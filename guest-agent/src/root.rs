//! Builds the sandbox's root file system in the staging directory, and switches to that root.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::{fs, io};

use dynocap_guest_protocol::{Mount, MountKind};
use rustix::mount::{MountFlags, UnmountFlags, mount_bind, mount_move, unmount};

use crate::directory::Directory;
use crate::disk::{self, mount_layer_disk};
use crate::error::ErrorContext;
use crate::isolation::Isolation;
use crate::mount::{bind_kernel_mounts, create_overlay_directories, mount, mount_overlay};
use crate::user::{self, User, Users};
use crate::workspace::{Workspace, copy_missing};

/// With these options, directories can be renamed, and the upper layer always holds the whole
/// content of a changed file.
const VM_OVERLAY: &str = "redirect_dir=on,metacopy=off,index=off";

/// What a project's set-up left in the project's directory, such as `node_modules`.
const SAVED_FILES: &str = "saved/workspace";

/// The layers that the Configure call mounted.
#[derive(Default)]
pub struct Layers {
    pub workspace: Option<Workspace>,
    /// The layers that only commands with `reveal_layers` see. Each pair is a directory in the
    /// staging directory and the path to mount it on.
    pub hidden: Vec<(CString, CString)>,
}

/// Overlays the runtime with the work disk, and makes the result the root directory of the agent
/// and of all commands.
pub fn enter(isolation: Isolation, has_saved_layer: bool) -> io::Result<()> {
    let lower = if has_saved_layer { "saved/root:runtime" } else { "runtime" };
    create_overlay_directories("work/root")?;
    match isolation {
        Isolation::Vm => {
            mount_layer_disk("runtime")?;
            if has_saved_layer {
                mount_layer_disk("saved")?;
            }
            mount_overlay(lower, "work/root", "root", VM_OVERLAY)?;
            // Creating these directories now makes them part of the VM's template.
            create_overlay_directories("work/workspace")?;
            chown("work/workspace/upper", Some(user::ID), Some(user::ID))?;
        }
        Isolation::Namespace => {
            // `volatile` keeps the overlay from syncing the host's whole disk. The option leaves a
            // marker in the overlay's work directory, which would make the next mount fail.
            fs::remove_dir_all("work/root/work")?;
            fs::create_dir("work/root/work")?;
            mount_overlay(lower, "work/root", "root", "userxattr,volatile")?;
            // The overlay creates these directories with mode 000, which would stop a user's `rm
            // -rf` on the host.
            for directory in Path::new("work/root/work/work/incompat/volatile").ancestors().take(3)
            {
                let _ = fs::set_permissions(directory, fs::Permissions::from_mode(0o700));
            }
        }
    }
    bind_kernel_mounts("root", isolation)?;
    let tmpfs_flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("shm", "tmpfs", "root/dev/shm", tmpfs_flags, "mode=1777")?;
    mount("run", "tmpfs", "root/run", tmpfs_flags, "mode=755")?;
    // Every start rewrites the files here. On the work disk, that would cost a journal commit.
    mount("dynocap", "tmpfs", "root/etc/dynocap", tmpfs_flags, "mode=755")?;

    // The kernel refuses user namespaces to a process whose root is not the top mount on `/`, so
    // a bare chroot would break every nested sandbox.
    let stage = fs::File::open(".")?;
    std::env::set_current_dir("root")?;
    mount_move(".", "/").context("move the root")?;
    rustix::process::chroot(".")?;
    Ok(rustix::process::fchdir(stage)?)
}

/// Deletes the runtime's files that the saved state lacks. A layer cannot hold whiteouts, so it
/// lists them.
pub fn delete_saved_paths() -> io::Result<()> {
    for path in fs::read("saved/deleted")?.split(|&byte| byte == 0).filter(|it| !it.is_empty()) {
        let path = Path::new("/").join(OsStr::from_bytes(path));
        // A path may already be hidden, by a file that replaced one of its parents.
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
    Ok(())
}

pub fn mount_layers(mounts: &[Mount], isolation: Isolation) -> io::Result<Layers> {
    let (mut layers, has_saved_files) = (Layers::default(), fs::exists(SAVED_FILES)?);
    // Mount parent paths first, so that no mount hides another.
    let mut mounts: Vec<_> = mounts.iter().enumerate().collect();
    mounts.sort_by_key(|(_, mount)| &mount.path);
    for (slot, mount) in mounts {
        let name = format!("layer{slot}");
        let target = Path::new(OsStr::from_bytes(&mount.path));
        if !target.is_absolute() {
            return Err(io::ErrorKind::InvalidInput)
                .context(format_args!("mount a layer on the relative path {}", target.display()));
        }
        fs::create_dir_all(target).context(format_args!("create {}", target.display()))?;
        if isolation == Isolation::Vm {
            mount_layer_disk(&name)?;
        }
        match (mount.kind(), isolation) {
            (MountKind::Unspecified, _) => mount_bind(&name, target)?,
            (MountKind::Hidden, _) => {
                layers.hidden.push((CString::new(name)?, CString::new(&*mount.path)?));
            }
            (MountKind::Workspace, Isolation::Vm) => {
                let lower = if has_saved_files { format!("{name}:{SAVED_FILES}") } else { name };
                mount_overlay(&lower, "work/workspace", target, VM_OVERLAY)?;
                layers.workspace = Some(Workspace::overlay(target, "work/workspace/upper")?);
            }
            (MountKind::Workspace, Isolation::Namespace) => {
                if has_saved_files && !fs::exists("work/stamps")? {
                    copy_missing(SAVED_FILES, "work/workspace")?;
                }
                mount_bind("work/workspace", target)?;
                layers.workspace = Some(Workspace::stamped(target, "work/stamps")?);
            }
        }
    }
    Ok(layers)
}

/// Creates a directory with the user's rights, and makes the directory a mount of its own.
pub fn mount_on_itself(path: &str, users: &Users) -> io::Result<Directory> {
    let create =
        || users.switch_thread(&User::unprivileged()).and_then(|()| fs::create_dir_all(path));
    std::thread::scope(|scope| scope.spawn(create).join().expect("the thread does not panic"))?;
    // A command may have left a link here before the sandbox was last stopped.
    if fs::canonicalize(path)? != Path::new(path) {
        return Err(io::Error::other("the path leads through a symbolic link"));
    }
    mount_bind(path, path)?;
    Directory::open(path)
}

/// Mounts the runtime as if it were a project, and then undoes the mounts. This warms up an
/// emulator, which translates the kernel's code on first use.
pub fn rehearse() -> io::Result<()> {
    const DIRECTORY: &str = "work/rehearsal";
    let [lower, merged] = ["lower", "merged"].map(|name| format!("{DIRECTORY}/{name}"));
    mount(disk::find("runtime")?, "erofs", &lower, MountFlags::RDONLY, "")?;
    create_overlay_directories(DIRECTORY)?;
    mount_overlay(&lower, DIRECTORY, &merged, VM_OVERLAY)?;
    for target in [merged, lower] {
        unmount(target, UnmountFlags::empty())?;
    }
    fs::remove_dir_all(DIRECTORY)
}

//! Builds the sandbox's file tree from the stage, and moves into it.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::{fs, io};

use dynocap_proto::guest::{Mount, MountKind};
use rustix::mount::{
    MountFlags, UnmountFlags, mount_bind, mount_bind_recursive, mount_move, unmount,
};

use crate::error::Doing;
use crate::workspace::Workspace;
use crate::{Isolation, disk, user};

/// What Configure mounted.
#[derive(Default)]
pub struct Layers {
    pub workspace: Option<Workspace>,
    /// Pairs of a directory in the stage and the place where chosen commands see it.
    pub hidden: Vec<(CString, CString)>,
}

/// Mounts a file system, on a directory that is made if need be.
pub fn mount(
    source: impl AsRef<Path>,
    kind: &str,
    target: impl AsRef<Path>,
    flags: MountFlags,
    options: &str,
) -> io::Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    fs::create_dir_all(target).doing(format_args!("create {}", target.display()))?;
    rustix::mount::mount(source, target, kind, flags, &*CString::new(options)?).doing(format_args!(
        "mount {} ({kind}) on {}",
        source.display(),
        target.display()
    ))
}

/// Mounts the read-only disk `name` on the stage's directory of that name.
pub fn mount_layer_disk(name: &str) -> io::Result<()> {
    mount(disk::find(name)?, "erofs", name, MountFlags::RDONLY, "")
}

/// Makes the runtime, overlaid with the work disk, the root of the agent and of all commands.
pub fn enter(isolation: Isolation) -> io::Result<()> {
    create_overlay_directories("work/root")?;
    match isolation {
        Isolation::Vm => {
            mount_layer_disk("runtime")?;
            mount_overlay("runtime", "work/root", "root", VM_OVERLAY)?;
            // Made now, they are part of a template.
            create_overlay_directories("work/workspace")?;
            chown("work/workspace/upper", Some(user::ID), Some(user::ID))?;
        }
        Isolation::Namespace => {
            // `volatile` keeps the overlay from syncing the host's whole disk. It leaves a mark
            // that refuses the next mount.
            fs::remove_dir_all("work/root/work")?;
            fs::create_dir("work/root/work")?;
            mount_overlay("runtime", "work/root", "root", "userxattr,volatile")?;
            // The overlay makes these with no permissions, which would stop a user's `rm -rf`.
            for own in Path::new("work/root/work/work/incompat/volatile").ancestors().take(3) {
                let _ = fs::set_permissions(own, fs::Permissions::from_mode(0o700));
            }
        }
    }
    share_kernel_mounts("root", isolation)?;
    let scratch = MountFlags::NOSUID | MountFlags::NODEV;
    mount("shm", "tmpfs", "root/dev/shm", scratch, "mode=1777")?;
    mount("run", "tmpfs", "root/run", scratch, "mode=755")?;
    // For files that every start writes anew. On the work disk they would cost a journal commit.
    mount("dynocap", "tmpfs", "root/etc/dynocap", scratch, "mode=755")?;

    // The kernel refuses user namespaces to a process whose root is not the top mount on `/`, so
    // a bare chroot would break every nested sandbox.
    let stage = fs::File::open(".")?;
    std::env::set_current_dir("root")?;
    mount_move(".", "/").doing("move the root")?;
    rustix::process::chroot(".")?;
    Ok(rustix::process::fchdir(stage)?)
}

/// Shows `/dev`, `/proc` and, in a VM, `/sys` below `root`.
pub fn share_kernel_mounts(root: &str, isolation: Isolation) -> io::Result<()> {
    let sys = (isolation == Isolation::Vm).then_some("/sys");
    for source in ["/dev", "/proc"].into_iter().chain(sys) {
        let target = format!("{root}{source}");
        fs::create_dir_all(&target)?;
        mount_bind_recursive(source, &target).doing(format_args!("mount {source}"))?;
    }
    Ok(())
}

pub fn mount_layers(mounts: &[Mount], isolation: Isolation) -> io::Result<Layers> {
    let mut layers = Layers::default();
    // Outer ones first, so that none covers another.
    let mut mounts: Vec<_> = mounts.iter().enumerate().collect();
    mounts.sort_by_key(|(_, mount)| &mount.path);
    for (slot, mount) in mounts {
        let name = format!("layer{slot}");
        let target = Path::new(OsStr::from_bytes(&mount.path));
        if !target.is_absolute() {
            return Err(io::ErrorKind::InvalidInput)
                .doing(format_args!("mount a layer on the relative path {}", target.display()));
        }
        fs::create_dir_all(target).doing(format_args!("create {}", target.display()))?;
        if isolation == Isolation::Vm {
            mount_layer_disk(&name)?;
        }
        match (mount.kind(), isolation) {
            (MountKind::Unspecified, _) => mount_bind(&name, target)?,
            (MountKind::Hidden, _) => {
                layers.hidden.push((CString::new(name)?, CString::new(&*mount.path)?));
            }
            (MountKind::Workspace, Isolation::Vm) => {
                mount_overlay(&name, "work/workspace", target, VM_OVERLAY)?;
                layers.workspace = Some(Workspace::overlay(target, "work/workspace/upper")?);
            }
            (MountKind::Workspace, Isolation::Namespace) => {
                mount_bind("work/workspace", target)?;
                layers.workspace = Some(Workspace::stamped(target, "work/stamps")?);
            }
        }
    }
    Ok(layers)
}

/// Mounts the runtime as if it were a project, and leaves no trace of that.
pub fn rehearse() -> io::Result<()> {
    const OWN: &str = "work/rehearsal";
    let [lower, merged] = ["lower", "merged"].map(|name| format!("{OWN}/{name}"));
    mount(disk::find("runtime")?, "erofs", &lower, MountFlags::RDONLY, "")?;
    create_overlay_directories(OWN)?;
    mount_overlay(&lower, OWN, &merged, VM_OVERLAY)?;
    for target in [merged, lower] {
        unmount(target, UnmountFlags::empty())?;
    }
    fs::remove_dir_all(OWN)
}

/// Directories can be renamed, and a changed file is always whole in the upper layer.
const VM_OVERLAY: &str = "redirect_dir=on,metacopy=off,index=off";

fn create_overlay_directories(parent: &str) -> io::Result<()> {
    fs::create_dir_all(format!("{parent}/upper"))?;
    fs::create_dir_all(format!("{parent}/work"))
}

fn mount_overlay(
    lower: &str,
    parent: &str,
    target: impl AsRef<Path>,
    options: &str,
) -> io::Result<()> {
    let options =
        format!("lowerdir={lower},upperdir={parent}/upper,workdir={parent}/work,{options}");
    mount("overlay", "overlay", target, MountFlags::NOATIME, &options)
}

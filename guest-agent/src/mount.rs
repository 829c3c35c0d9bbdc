//! Mounts file systems, overlays and the kernel's own directories.

use std::ffi::CString;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{MountFlags, mount_bind_recursive};

use crate::error::ErrorContext;
use crate::isolation::Isolation;

/// Mounts a file system on `target`, and first creates that directory if it is missing.
pub fn mount(
    source: impl AsRef<Path>,
    kind: &str,
    target: impl AsRef<Path>,
    flags: MountFlags,
    options: &str,
) -> io::Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    fs::create_dir_all(target).context(format_args!("create {}", target.display()))?;
    rustix::mount::mount(source, target, kind, flags, &*CString::new(options)?)
        .context(format_args!("mount {} ({kind}) on {}", source.display(), target.display()))
}

/// Bind-mounts `/dev`, `/proc` and, in a VM, `/sys` below `root`.
pub fn bind_kernel_mounts(root: &str, isolation: Isolation) -> io::Result<()> {
    let sys = (isolation == Isolation::Vm).then_some("/sys");
    for source in ["/dev", "/proc"].into_iter().chain(sys) {
        let target = format!("{root}{source}");
        fs::create_dir_all(&target)?;
        mount_bind_recursive(source, &target).context(format_args!("mount {source}"))?;
    }
    Ok(())
}

/// Creates the `upper` and `work` directories of an overlay in `parent`.
pub fn create_overlay_directories(parent: &str) -> io::Result<()> {
    fs::create_dir_all(format!("{parent}/upper"))?;
    fs::create_dir_all(format!("{parent}/work"))
}

/// Mounts an overlay of `lower` whose `upper` and `work` directories are in `parent`.
pub fn mount_overlay(
    lower: &str,
    parent: &str,
    target: impl AsRef<Path>,
    options: &str,
) -> io::Result<()> {
    let options =
        format!("lowerdir={lower},upperdir={parent}/upper,workdir={parent}/work,{options}");
    mount("overlay", "overlay", target, MountFlags::NOATIME, &options)
}

//! CPU, memory and process limits, on hosts that let the daemon create cgroups.
//!
//! A cgroup that contains processes cannot enable controllers for its children, so each sandbox's
//! cgroup is a sibling of the daemon's cgroup. Creating a sibling works for root, in a systemd user
//! session, and in a unit with `DelegateSubgroup`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Size;
use crate::process::Launch;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "dynocap-";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const MAX_TASKS: u32 = 16384;
const CPU_PERIOD_MICROS: u64 = 100_000;

/// One sandbox's cgroup, which is removed when this value is dropped.
pub struct Cgroup(PathBuf);

/// Returns the cgroup under which sandbox cgroups are created, or an error that says why there is
/// none. The call changes nothing.
pub fn parent() -> io::Result<PathBuf> {
    if !Path::new(ROOT).join("cgroup.controllers").exists() {
        return Err(io::Error::other("the host does not use cgroups version 2"));
    }
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let daemon_cgroup =
        memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let parent = Path::new(ROOT).join(Path::new(daemon_cgroup).parent().unwrap_or(Path::new("")));
    let enabled = fs::read_to_string(parent.join("cgroup.subtree_control"))?;
    let has_all = CONTROLLERS.iter().all(|name| enabled.split_whitespace().any(|on| on == *name));
    let writable = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    if has_all && writable(&parent) && writable(&parent.join("cgroup.procs")) {
        return Ok(parent);
    }
    let place = parent.display();
    Err(io::Error::other(format!("{place} does not delegate the cpu, memory and pids controllers")))
}

/// Returns a warning if a sandbox could lift its own limits. When the daemon is not root, a sandbox
/// runs as the owner of its cgroup's files, and only `nsdelegate` stops it from writing to them.
pub fn caveat() -> Option<String> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let limits_hold = rustix::process::geteuid().is_root() || has_nsdelegate(&mounts);
    (!limits_hold).then(|| {
        format!(
            "A command can lift its own CPU, memory and task limits, because {ROOT} is mounted \
             without nsdelegate."
        )
    })
}

fn has_nsdelegate(mounts: &str) -> bool {
    mounts.lines().any(|line| match Vec::from_iter(line.split(' '))[..] {
        [_, _, "cgroup2", options, ..] => options.split(',').any(|option| option == "nsdelegate"),
        _ => false,
    })
}

impl Cgroup {
    pub fn create(size: Size) -> io::Result<Self> {
        let parent = parent()?;
        remove_orphans(&parent);
        let name = format!("{PREFIX}{}-{:08x}", std::process::id(), rand::random::<u32>());
        fs::create_dir(parent.join(&name))?;
        let cgroup = Self(parent.join(name));
        let set = |file: &str, value: String| fs::write(cgroup.0.join(file), value);
        set(
            "cpu.max",
            format!("{} {CPU_PERIOD_MICROS}", u64::from(size.cpus) * CPU_PERIOD_MICROS),
        )?;
        set("memory.max", format!("{}M", size.memory_mib))?;
        set("pids.max", MAX_TASKS.to_string())?;
        // This file does not exist if the kernel does not account for swap.
        let _ = set("memory.swap.max", "0".to_owned());
        Ok(cgroup)
    }

    /// Makes the process of `launch` start in this cgroup.
    #[allow(unsafe_code)]
    pub fn attach(&self, launch: &mut Launch) -> io::Result<()> {
        let procs = File::options().write(true).open(self.0.join("cgroup.procs"))?;
        // SAFETY: the closure makes one system call.
        unsafe { launch.command.pre_exec(move || Ok(rustix::io::write(&procs, b"0").map(drop)?)) };
        Ok(())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Removes the cgroups left by killed daemons. The kernel refuses to remove a cgroup that still
/// contains a process.
fn remove_orphans(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap_or_default();
        let daemon = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'));
        if let Some(Ok(pid)) = daemon.map(|(pid, _)| pid.parse::<u32>())
            && !Path::new(&format!("/proc/{pid}")).exists()
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nsdelegate_is_found_among_the_mount_options() {
        assert!(has_nsdelegate("cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate,relatime 0 0\n"));
        assert!(!has_nsdelegate("cgroup2 /sys/fs/cgroup cgroup2 rw,relatime 0 0\n"));
    }
}

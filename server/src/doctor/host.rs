//! The checks of the host itself, which only the host's owner can repair.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use dynocap_machine::Diagnosis;
use indicatif::HumanBytes;
use rustix::fs::{Access, access, statvfs};

use super::{Finding, Installation, quoted};

/// The approximate disk space for the kernel and one runtime, with the runtime's downloads and
/// template.
const MIN_FREE_BYTES: u64 = 2 << 30;

pub fn platform(installation: &Installation) -> Finding {
    let host = rustix::system::uname();
    let (system, release) = (host.sysname().to_string_lossy(), host.release().to_string_lossy());
    let platform =
        format!("{system} {release}; guest architecture {}", installation.runtimes.arch());
    if Command::new("git").arg("--version").output().is_ok_and(|git| git.status.success()) {
        return Finding::ok(platform);
    }
    Finding::warning(
        format!("{platform}. Git does not run"),
        "Install Git, which `dynocap clone` needs for checkouts and URLs.",
    )
}

pub fn certificates() -> Finding {
    match dynocap_gateway::Roots::system_count() {
        0 => Finding::error(
            "This host has no root certificates, so HTTPS fails in every sandbox",
            "Install the package `ca-certificates`, and run `dynocap daemon --stop`.",
        ),
        count => Finding::ok(format!("Sandboxes trust this host's {count} root certificates")),
    }
}

pub fn backend(installation: &Installation) -> Finding {
    match dynocap_machine::diagnose(installation.backend, &installation.cache) {
        Ok(Diagnosis { detail, remedy: None, .. }) => Finding::ok(detail),
        Ok(Diagnosis { detail, remedy: Some(remedy), .. }) => Finding::warning(detail, remedy),
        Err(error) => Finding::error(&error, error.recovery()),
    }
}

/// Checks that the home and the cache can be written to and have room, and that the home is private.
pub fn directories(installation: &Installation) -> Finding {
    let Installation { home, cache, .. } = installation;
    let (mut free, mut fullest) = (u64::MAX, home);
    for (path, setting) in [(home, "DYNOCAP_HOME"), (cache, "DYNOCAP_CACHE")] {
        match free_bytes(path) {
            Ok(bytes) if bytes < free => (free, fullest) = (bytes, path),
            Ok(_) => {}
            Err(cause) => {
                return Finding::error(
                    format!("Cannot write to {}: {cause}", path.display()),
                    format!("Name a directory of your own in {setting}."),
                );
            }
        }
    }
    let path = home.display();
    if free < MIN_FREE_BYTES {
        let room = format!("{} has only {} free", fullest.display(), HumanBytes(free));
        return Finding::warning(room, "Free some space. `dynocap prune` may help.");
    }
    if home.metadata().is_ok_and(|directory| directory.mode() & 0o077 != 0) {
        let recovery = format!("Run `chmod 700 {}`.", quoted(home));
        return Finding::warning(format!("Other users can enter {path}"), recovery);
    }
    Finding::ok(format!("{path} is usable, with {} free", HumanBytes(free)))
}

/// Returns the free space on the directory's disk. Fails if the directory can be neither written to
/// nor created.
fn free_bytes(directory: &Path) -> rustix::io::Result<u64> {
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(directory);
    access(existing.join("."), Access::WRITE_OK | Access::EXEC_OK)?;
    statvfs(existing).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

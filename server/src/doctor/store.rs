//! The check and the repair of the daemon's database.

use dynocap_proto::Failure;

use super::{Finding, Fix, Installation};
use crate::store::{RebuiltStore, StoreHealth, check_store, rebuild_store};

/// Checks the database. `running` is the number of the daemon's machines, which a repair never
/// stops.
pub fn check(installation: &Installation, running: u32) -> Finding {
    let fix_command = &installation.fix_command;
    let recovery = match running {
        0 => format!("Run `{fix_command}` to rebuild it from the tasks' own directories."),
        _ => {
            format!("Run `dynocap daemon --stop`, which keeps all work, and then `{fix_command}`.")
        }
    };
    let finding = match check_store(&installation.home) {
        Err(failure) => return failure.into(),
        Ok(StoreHealth::Sound(0)) => return Finding::ok("No task is stored"),
        Ok(StoreHealth::Sound(tasks)) => {
            return Finding::ok(format!("The database is sound, with {}", records(tasks)));
        }
        Ok(StoreHealth::Locked) => {
            return Finding::ok("The daemon checked the database as it started, and has it locked");
        }
        Ok(StoreHealth::Behind(ids)) => Finding::warning(
            format!("The database state.db lacks the latest changes to {}", ids.join(", ")),
            recovery,
        ),
        Ok(StoreHealth::Incomplete(ids)) => Finding::error(
            format!("The database state.db has no record of {}", ids.join(", ")),
            recovery,
        ),
        Ok(StoreHealth::Damaged(problem)) => Finding::error(problem, recovery),
    };
    if running == 0 { finding.fixed_by(Fix::RebuildStore) } else { finding }
}

/// Rebuilds the database, and returns a note on what was done. The daemon must not be running.
pub fn rebuild(installation: &Installation) -> Result<String, Failure> {
    let RebuiltStore { sandboxes, inferred, old_files } =
        rebuild_store(&installation.home, &installation.cache)?;
    let mut note = format!("Restored {}.", records(sandboxes));
    if let Some(directory) = old_files {
        note += &format!(" The old database is kept in {}.", directory.display());
    }
    if !inferred.is_empty() {
        note += &format!(
            "\nNo record was left of {}. The files are intact, but a name, a source directory or \
             network settings may be missing.",
            inferred.join(", ")
        );
    }
    Ok(note)
}

fn records(sandboxes: usize) -> String {
    format!("{sandboxes} record{}", if sandboxes == 1 { "" } else { "s" })
}

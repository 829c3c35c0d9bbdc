//! Collects the variables of each job that may hold secrets, and makes the jobs' redactors.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::{Archives, Job, SetupStep};
use crate::redact::{self, Redactor, Variables, variables_in_archive};

/// Returns a redactor for each of the `jobs`. `secrets` are the values that `--secret` names.
pub fn redactors(
    jobs: &[&Job],
    archives: &Archives,
    secrets: &[String],
) -> io::Result<Vec<Arc<Redactor>>> {
    let (mut by_job, mut by_archive) = (Vec::new(), HashMap::new());
    for job in jobs {
        let mut variables = Variables::from_iter(job.spec.env.clone());
        for step in &job.setup {
            let SetupStep::Copy { archive, .. } = step else { continue };
            if !by_archive.contains_key(archive) {
                by_archive.insert(archive, variables_in_archive(&archives.path(archive))?);
            }
            variables.extend_from_slice(&by_archive[archive]);
        }
        by_job.push(variables);
    }
    Ok(redact::redactors(by_job, secrets))
}

//! Shortens the jobs of an upload until the upload fits a size. Every verdict stays.

use serde::Serialize;

use super::schema::Run;
use crate::report::view::{JobDetail, Limits};

const SHORTENED: &str =
    "This job was shortened to fit the run's upload. The report of --html has all of it.";

/// Returns how many jobs were shortened. The upload is still too large if its verdicts alone are.
///
/// Each job starts with only its verdicts. The room that is left goes first to a short form of each
/// job, and then to the whole form. Failed jobs come before passed jobs both times.
pub fn fit(run: &mut Run, max_bytes: usize) -> serde_json::Result<usize> {
    let mut total = size(run)?;
    let Some(view) = run.view.as_mut().filter(|_| total > max_bytes) else { return Ok(0) };
    let mut jobs = Vec::new();
    for job in view.jobs_mut() {
        let least = within(&job.detail, Limits::VERDICTS);
        total = total - size(&job.detail)? + size(&least)?;
        jobs.push((std::mem::replace(&mut job.detail, least), job));
    }
    jobs.sort_by_key(|(_, job)| job.passed());
    for limits in [Limits::SHORT, Limits::FULL] {
        for (whole, job) in &mut jobs {
            let longer = within(whole, limits);
            let grown = total - size(&job.detail)? + size(&longer)?;
            if grown <= max_bytes {
                (job.detail, total) = (longer, grown);
            }
        }
    }
    Ok(jobs.iter().filter(|(_, job)| job.detail.shortfall.is_some()).count())
}

fn within(whole: &JobDetail, limits: Limits) -> JobDetail {
    let mut detail = whole.clone().within(limits);
    if detail != *whole {
        detail.shortfall = Some(SHORTENED.into());
    }
    detail
}

fn size(value: &impl Serialize) -> serde_json::Result<usize> {
    Ok(serde_json::to_vec(value)?.len())
}

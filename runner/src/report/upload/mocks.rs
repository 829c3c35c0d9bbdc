//! Converts the calls to a job's mocks to the upload schema. Arguments, bodies and queries are left
//! out.

use std::num::NonZeroU32;

use url::Url;

use super::schema::{Http, HttpCall, List, Text, Version};
use crate::evidence::{HttpEvent, JobEvidence};
use crate::plan::{Job, Plan};

/// The oldest version that has a field for each kind of mock that the plan uses.
pub fn version_needed(plan: &Plan) -> Version {
    let needed = |job: &Job| match job.spec.http_mocks.is_empty() {
        true => Version::OLDEST,
        false => Version::HTTP,
    };
    plan.jobs.iter().map(|job| needed(job)).max().unwrap_or(Version::OLDEST)
}

pub fn http(job: &Job, evidence: &JobEvidence) -> Option<Http> {
    let events = evidence.http.iter().flat_map(|capture| &capture.events);
    let requests = events.filter_map(|event| Some((event, Url::parse(&event.url).ok()?)));
    let mocked: Vec<_> = requests.filter(|(_, url)| job.spec.is_mocked(url)).collect();
    let call = |(index, (event, url)): (usize, &(&HttpEvent, Url))| HttpCall {
        sequence: sequence(index),
        method: Text::cut(&event.method),
        host: Text::cut(url.host_str().unwrap_or_default()),
        path: Text::cut(url.path()),
        status: event.status.and_then(|status| u32::from(status).try_into().ok()),
    };
    (!job.spec.http_mocks.is_empty()).then(|| Http {
        hosts: List::cut(job.spec.http_mocks.keys().map(|host| Text::cut(host))),
        call_count: mocked.len() as u64,
        calls: List::cut(mocked.iter().enumerate().map(call)),
    })
}

/// The number, counted from 1, of the item at `index`.
pub fn sequence(index: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(index as u32)
}

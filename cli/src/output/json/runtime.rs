//! The JSON that describes runtimes and their cache.

use dynocap_proto::v1;
use serde::Serialize;

use crate::output::lossy;

/// The result of `runtime prepare`, and one item of `runtime ls`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime<'a> {
    runtimes: [NameAndVersion<'a>; 1],
    arch: &'a str,
    artifact_digest: &'a str,
    directory: Option<String>,
    verified: bool,
    build_log_path: Option<String>,
    packages: &'a [String],
    image: Option<&'a str>,
    size_bytes: u64,
    prepared_at_unix: i64,
}

#[derive(Serialize)]
struct NameAndVersion<'a> {
    name: &'a str,
    version: &'a str,
}

impl<'a> Runtime<'a> {
    pub fn new(runtime: &'a v1::Runtime) -> Self {
        let (name, version) = runtime.name.split_once(':').unwrap_or((&runtime.name, ""));
        // A remote host sends its paths empty.
        let known = |path: &[u8]| (!path.is_empty()).then(|| lossy(path));
        Self {
            runtimes: [NameAndVersion { name, version }],
            arch: &runtime.arch,
            artifact_digest: &runtime.digest,
            directory: known(&runtime.directory),
            // The daemon publishes no runtime that it has not booted and checked.
            verified: true,
            build_log_path: known(&runtime.build_log_path),
            packages: &runtime.packages,
            image: runtime.image.as_deref(),
            size_bytes: runtime.size_bytes,
            prepared_at_unix: runtime.prepared_at_unix,
        }
    }
}

/// The result of `prune`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pruned {
    pub freed_bytes: u64,
}

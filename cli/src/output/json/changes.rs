//! The JSON that describes the files going into and coming out of a sandbox.

use dynocap_proto::v1;
use serde::Serialize;

use crate::output::{lossy, sandbox};

/// The result of `clone --dry-run`.
#[derive(Serialize)]
pub struct Preview {
    pub runtime: String,
    pub paths: Vec<String>,
}

/// The result of `cp`.
#[derive(Serialize)]
pub struct Copied {
    pub source: String,
    pub destination: String,
}

/// The result of `finish`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finished {
    apply_command: String,
    baseline: &'static str,
    bundle: Option<String>,
    changed_paths: u64,
    host_checkout: &'static str,
    id: String,
    ignored_names: Vec<String>,
    ignored_paths: u64,
    name: Option<String>,
    patch: String,
    phase: &'static str,
    prior_command_failure: bool,
    result_directory: Option<String>,
    result_expires_at_unix: Option<i64>,
    sandbox: &'static str,
    sensitive_paths: Vec<SensitivePath>,
}

#[derive(Serialize)]
struct SensitivePath {
    kind: String,
    path: String,
    reason: String,
}

impl Finished {
    pub fn new(finished: &dynocap_client::Finished) -> Self {
        let dynocap_client::Finished { task, result, sensitive_paths } = finished;
        let summary = result.summary.clone().unwrap_or_default();
        let sensitive = |each: &v1::SensitivePath| SensitivePath {
            kind: each.kind.clone(),
            path: lossy(&each.path),
            reason: each.reason.clone(),
        };
        Self {
            apply_command: result.apply_command.clone(),
            baseline: "imported_checkout_including_uncommitted_changes",
            bundle: result.bundle_path.as_deref().map(lossy),
            changed_paths: summary.changed_paths,
            host_checkout: "unchanged",
            id: task.id.clone(),
            ignored_names: summary.ignored_names,
            ignored_paths: summary.ignored_paths,
            name: task.name.clone(),
            patch: lossy(&result.patch_path),
            phase: sandbox::phase(task),
            prior_command_failure: result.prior_command_failure,
            result_directory: sandbox::result_directory(task),
            result_expires_at_unix: task.result_expires_at_unix,
            sandbox: "stopped",
            sensitive_paths: sensitive_paths.iter().map(sensitive).collect(),
        }
    }
}

/// The result of `apply`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    changed_paths: u64,
    directory: String,
    merged_paths: Vec<String>,
    conflicted_paths: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    planned: Vec<serde_json::Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ignored_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    split_renames: Vec<serde_json::Value>,
}

impl Applied {
    pub fn new(applied: &v1::ApplyResponse) -> Self {
        let v1::ApplyNotes { summary, split_renames } = applied.notes.clone().unwrap_or_default();
        let rename = |it: &v1::Rename| serde_json::json!({"from": lossy(&it.old_path), "path": lossy(&it.new_path)});
        Self {
            ignored_names: summary.unwrap_or_default().ignored_names,
            split_renames: split_renames.iter().map(rename).collect(),
            changed_paths: applied.changed_paths,
            directory: lossy(&applied.directory),
            conflicted_paths: applied.conflicted_paths.iter().map(|path| lossy(path)).collect(),
            planned: Vec::from_iter(
                applied
                    .planned
                    .iter()
                    .map(|it| serde_json::json!({"kind": it.kind, "path": lossy(&it.path)})),
            ),
            merged_paths: applied.merged_paths.iter().map(|path| lossy(path)).collect(),
        }
    }
}

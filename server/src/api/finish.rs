//! Implements `FinishService`, which exports, publishes and applies a task's changes.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use dynocap_layer::Layer;
use dynocap_proto::v1::finish_service_server::FinishService;
use dynocap_proto::v1::*;
use dynocap_workspace::export::{apply_command, read_replaced};
use tokio_util::sync::CancellationToken;
use tonic::Request;

use super::reply::{self, Messages, Reply};
use super::{request, view};
use crate::access::Caller;
use crate::error::{Error, Result, blocking};
use crate::sandbox::{FinishMode, Sandbox, Sandboxes};

pub struct Service {
    pub sandboxes: Arc<Sandboxes>,
}

#[tonic::async_trait]
impl FinishService for Service {
    type DiffStream = Messages<DiffResponse>;
    type ListChangesStream = Messages<ListChangesResponse>;
    type FinishStream = Messages<FinishResponse>;
    type ReadResultStream = Messages<ReadResultResponse>;
    type DownloadResultStream = Messages<DownloadResultResponse>;

    async fn diff(&self, call: Request<DiffRequest>) -> Reply<Self::DiffStream> {
        use diff_response::Event;
        let sandbox = self.sandboxes.get(&call.get_ref().sandbox)?;
        let reservation = self.sandboxes.admit_export(&sandbox)?;
        reply::stream(|client| async move {
            let _reservation = reservation;
            let (patch, summary, _scratch) = client
                .disconnected
                .run_until_cancelled(sandbox.diff())
                .await
                .ok_or(Error::ClientGone)??;
            client
                .send_file(patch, |data| DiffResponse { event: Some(Event::Patch(data)) })
                .await?;
            client.send(DiffResponse { event: Some(Event::Summary(view::summary(summary))) }).await
        })
    }

    async fn list_changes(
        &self,
        call: Request<ListChangesRequest>,
    ) -> Reply<Self::ListChangesStream> {
        let sandbox = self.sandboxes.get(&call.get_ref().sandbox)?;
        let reservation = self.sandboxes.admit_export(&sandbox)?;
        reply::stream(|client| async move {
            let _reservation = reservation;
            let listed = client.disconnected.run_until_cancelled(sandbox.changed_paths()).await;
            for changed in listed.ok_or(Error::ClientGone)?? {
                let message = ListChangesResponse {
                    path: Vec::from(changed.path).into(),
                    kind: changed.kind.to_owned(),
                    sensitive_reason: changed.sensitive.unwrap_or_default(),
                };
                client.send(message).await?;
            }
            Ok(())
        })
    }

    async fn finish(&self, call: Request<FinishRequest>) -> Reply<Self::FinishStream> {
        use finish_response::Event;
        let call = call.into_inner();
        let sandbox = self.sandboxes.get(&call.sandbox)?;
        let mode = if call.force { FinishMode::Force } else { FinishMode::Wait };
        let keep = request::keep(&call.keep)?;
        let caller = self.sandboxes.caller.clone();
        let reservation = self.sandboxes.admit_export(&sandbox)?;
        reply::stream(|client| async move {
            let _reservation = reservation;
            let observer = client.observer(|p| FinishResponse { event: Some(Event::Progress(p)) });
            sandbox.finish(mode, &keep, &observer).await?;
            let (sensitive, result) = blocking(move || describe(&sandbox, &caller)).await?;
            let sensitive = sensitive.into_iter().map(Event::SensitivePath);
            for event in sensitive.chain([Event::Result(result)]) {
                client.send(FinishResponse { event: Some(event) }).await?;
            }
            Ok(())
        })
    }

    async fn read_result(&self, call: Request<ReadResultRequest>) -> Reply<Self::ReadResultStream> {
        let call = call.into_inner();
        let published = self.sandboxes.get(&call.sandbox)?.published("read the result of")?;
        let path = request::path(&call.path);
        let file = published.open(path).map_err(|error| {
            let problem = format!("The result has no file {path:?}: {error}");
            Error::missing(problem, "Read changes.json to see what it holds.")
        })?;
        reply::stream(|client| async move {
            client.send_file(file, |data| ReadResultResponse { data }).await
        })
    }

    async fn download_result(
        &self,
        call: Request<DownloadResultRequest>,
    ) -> Reply<Self::DownloadResultStream> {
        use download_result_response::Part;
        fn part(part: Part) -> DownloadResultResponse {
            DownloadResultResponse { part: Some(part) }
        }
        const ACTION: &str = "download the result of";
        let sandbox = self.sandboxes.get(&call.get_ref().sandbox)?;
        let reservation = self.sandboxes.admit_export(&sandbox)?;
        let (published, scratch) = sandbox.result_to_apply(ACTION).await?;
        drop(reservation);
        let facts = serde_json::to_vec(&sandbox.record().task(ACTION)?.project);
        reply::stream(|client| async move {
            let _scratch = scratch;
            client.send(part(Part::Facts(facts.expect("plain data").into()))).await?;
            let (baseline, result) = (sandbox.directory.baseline(), published.0.clone());
            let (baseline, replaced) =
                blocking(move || Ok((Layer::open(&baseline)?, read_replaced(&result)?))).await?;
            let write = move |to: &mut dyn Write| published.write_tar(to);
            client.send_written(write, |tar| part(Part::ResultTar(tar))).await?;
            let write = move |to: &mut dyn Write| {
                baseline
                    .write_tar(replaced.iter().filter_map(|it| baseline.get(it).transpose()), to)
            };
            client.send_written(write, |tar| part(Part::BaselineTar(tar))).await
        })
    }

    async fn apply(&self, call: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        let call = call.into_inner();
        let sandbox = self.sandboxes.get(&call.sandbox)?;
        let directory = (!call.directory.is_empty()).then(|| request::host_path(&call.directory));
        let reservation = self.sandboxes.admit_export(&sandbox)?;
        let disconnected = CancellationToken::new();
        let _on_drop = disconnected.clone().drop_guard();
        reply::unary(async move {
            let _reservation = reservation;
            let (directory, applied) =
                sandbox.apply(directory.transpose()?, call.allow_sensitive, disconnected).await?;
            Ok(ApplyResponse {
                directory: view::path(directory),
                changed_paths: applied.changed,
                merged_paths: applied
                    .merged
                    .into_iter()
                    .map(|path| Vec::from(path).into())
                    .collect(),
            })
        })
        .await
    }

    async fn mark_applied(&self, call: Request<MarkAppliedRequest>) -> Reply<MarkAppliedResponse> {
        let sandbox = self.sandboxes.get(&call.get_ref().sandbox)?;
        reply::unary(async move { sandbox.mark_applied().await.map(|()| MarkAppliedResponse {}) })
            .await
    }
}

fn describe(sandbox: &Sandbox, caller: &Caller) -> Result<(Vec<SensitivePath>, TaskResult)> {
    let (record, published) = (sandbox.record(), sandbox.published("finish")?);
    let outcome = published.outcome()?;
    let sensitive = published.sensitive()?.into_iter().map(|sensitive| SensitivePath {
        path: Vec::from(sensitive.path).into(),
        kind: sensitive.kind.to_string(),
        reason: sensitive.reason.to_string(),
    });
    let (project, is_empty) = (&record.task("finish")?.project, outcome.summary.changed_paths == 0);
    let place = |path: PathBuf| {
        let name = PathBuf::from(path.file_name().unwrap_or_default());
        caller.path(path).unwrap_or(name)
    };
    let result = TaskResult {
        sandbox: Some(view::sandbox(sandbox, caller)),
        apply_command: apply_command(&place(published.patch()), project, is_empty),
        patch_path: view::path(place(published.patch())),
        summary: Some(view::summary(outcome.summary)),
        prior_command_failure: outcome.prior_command_failure,
        bundle_path: published.bundle().map(place).map(view::path),
        warnings: outcome.warnings,
    };
    Ok((sensitive.collect(), result))
}

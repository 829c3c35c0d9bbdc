//! Adds programs from conda-forge to a running sandbox. The host downloads and unpacks them, so the
//! guest needs no network and no package manager.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use dynocap_gateway::{Answer, Answers, Event, Events, InterceptFilter, Mode};
use dynocap_proto::Failure;
use dynocap_runtime::Report;
use futures::TryStreamExt;
use http::{HeaderMap, StatusCode};
use tokio_util::io::ReaderStream;

use super::{RunningMachine, Sandbox};
use crate::disk_quota::SizeCounter;
use crate::error::{Context, Error, Result, blocking};
use crate::launcher;

/// The address at which the guest's `dynocap-install` asks for packages. The gateway answers it.
const ADDRESS: &str = "packages.dynocap:80";
const MAX_REQUEST_BYTES: usize = 4096;
const MAX_OPEN_REQUESTS: usize = 16;

pub struct Installed {
    pub programs: Vec<String>,
    pub directory: String,
}

impl Sandbox {
    pub async fn install(&self, packages: &[String], report: &Report) -> Result<Installed> {
        self.require_running("install packages in")?;
        if packages.is_empty() {
            return Err(Error::usage("No package was named.", "Name one, such as `shellcheck`."));
        }
        let (scratch, reservation) = (self.home.scratch()?, self.disk_quota.reservation());
        let addition = self.launcher.runtimes.addition(packages, scratch.path(), report).await?;
        let (layer, path) = (addition.layer, scratch.path().join("archive"));
        let (archive, _reservation) = blocking(move || {
            reservation.grow_to(2 * SizeCounter::default().of(layer.path()))?;
            let write = || {
                let mut archive = BufWriter::with_capacity(1 << 20, File::create(&path)?);
                layer.write_tar(layer.descendants(b"usr/local"), &mut archive)?;
                archive.flush().and_then(|()| File::open(&path))
            };
            Ok((write().at("write", &path)?, reservation))
        })
        .await?;
        launcher::step(report, "Copying the packages into the sandbox");
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from(archive), 256 << 10);
        let target = dynocap_guest_protocol::CopyTarget { path: "/".into(), ..Default::default() };
        self.copy_in(target, chunks.map_err(|error| Error::Internal(error.to_string()))).await?;
        Ok(Installed { programs: addition.programs, directory: addition.directory })
    }

    /// Answers the guest's own requests for packages, one at a time, until the machine ends.
    pub(super) fn serve_installs(self: Arc<Self>, running: Arc<RunningMachine>) {
        let answer = vec![ADDRESS.parse().expect("a constant")];
        let (events, answers) =
            running.gateway.intercept(InterceptFilter { watch: Vec::new(), answer, bodies: false });
        tokio::spawn(async move {
            tokio::select! {
                _ = running.machine.exited() => {}
                () = self.answer_requests(events, answers) => {}
            }
        });
    }

    async fn answer_requests(&self, mut events: Events, answers: Answers) {
        let mut bodies = HashMap::<u64, Vec<u8>>::new();
        while let Some((exchange, event)) = events.next().await {
            match event {
                Event::RequestBody(data)
                    if bodies.len() < MAX_OPEN_REQUESTS || bodies.contains_key(&exchange) =>
                {
                    let body = bodies.entry(exchange).or_default();
                    body.extend(data.iter().take(MAX_REQUEST_BYTES - body.len()));
                }
                Event::RequestEnd(Some(_)) => drop(bodies.remove(&exchange)),
                Event::RequestEnd(None) => {
                    let (status, text) = match self
                        .install_for_guest(&bodies.remove(&exchange).unwrap_or_default())
                        .await
                    {
                        Ok(Installed { programs, directory }) => (
                            StatusCode::OK,
                            format!("Installed in {directory}. Programs: {}\n", programs.join(" ")),
                        ),
                        Err(error) => {
                            let Failure { message, recovery, .. } = error.into();
                            (
                                StatusCode::BAD_REQUEST,
                                self.home.redact_paths(&format!("{message}\n{recovery}\n")),
                            )
                        }
                    };
                    for part in [
                        Answer::Head { status, headers: HeaderMap::new() },
                        Answer::Body(text.into()),
                        Answer::End(None),
                    ] {
                        answers.send(exchange, part).await;
                    }
                }
                _ => {}
            }
        }
    }

    async fn install_for_guest(&self, request: &[u8]) -> Result<Installed> {
        let record = self.record();
        if record.setup.network.mode == Mode::None {
            let remedy = format!(
                "The user can run `dynocap install {} PACKAGE…` on the host.",
                record.label()
            );
            return Err(Error::usage("This sandbox has no network.", remedy));
        }
        let packages = Vec::from_iter(String::from_utf8_lossy(request).lines().map(String::from));
        self.install(&packages, &launcher::silent()).await
    }
}

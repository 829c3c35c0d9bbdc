//! One job on a worker, from its order to the last of its files.

use std::cell::{Cell, OnceCell};
use std::sync::Mutex;

use dynobox_runner::blocking;
use dynobox_runner::execute::{Context, execute};
use dynobox_runner::job::SetupStep;
use dynobox_runner::record::{Cause, Record};
use dynobox_runner::redact::Redactor;
use dynobox_runner::site::{Files, SandboxOptions, Sandboxes, Workplace};
use dynobox_runner::text::{note, shorten};
use tokio::sync::SemaphorePermit;

use super::Shift;
use super::line::Line;
use crate::Result;
use crate::wire::{Call, Order, Status, Ticket};

pub struct Attempt<'a> {
    shift: &'a Shift,
    line: Line,
    /// Held until the sandbox is up.
    entering: Mutex<Option<SemaphorePermit<'a>>>,
    /// For the log.
    title: OnceCell<String>,
    place: OnceCell<Box<dyn Workplace>>,
}

impl<'a> Attempt<'a> {
    pub fn new(shift: &'a Shift, line: Line, entering: SemaphorePermit<'a>) -> Self {
        let (title, place) = Default::default();
        Self { shift, line, entering: Some(entering).into(), title, place }
    }

    pub async fn run(self, ticket: Ticket) {
        let is_finished = Cell::new(false);
        let work = async {
            let record = self.perform(&ticket).await.unwrap_or_else(Record::not_run);
            let cause = record.error.as_ref().map(|error| error.cause);
            if cause == Some(Cause::Infrastructure) && !self.shift.is_sound().await {
                // The silence that follows makes the run give the job to another.
                return "this host cannot run it";
            }
            self.entering.lock().unwrap().take();
            is_finished.set(true);
            self.hand_in(record).await;
            // Only the run knows when it has everything.
            std::future::pending().await
        };
        let reason = tokio::select! {
            reason = work => reason,
            reason = self.line.ended() => reason,
        };
        drop(self.line);
        let title = self.title.into_inner().unwrap_or(ticket.key.to_string());
        if let Some(place) = self.place.into_inner() {
            place.close(false).await;
        }
        note(&if is_finished.get() {
            format!("Finished {title}")
        } else {
            format!("Dropped {title}: {reason}")
        });
    }

    async fn perform(&self, ticket: &Ticket) -> Result<Record> {
        let (Shift { worker, cache, name, .. }, line) = (self.shift, &self.line);
        let Order { mut job, project, share_project } =
            line.parcels.open_json(&ticket.order).await?;
        note(&format!("Took {}", self.title.get_or_init(|| shorten(&job.id, 200))));
        if !worker.harnesses.contains(&job.harness.id) {
            return Err(format!("The worker {name} does not offer {}.", job.harness.id));
        }
        let notify =
            |text: &str| line.status.send_modify(|status| status.note = shorten(text, 200));
        let copies = job.setup.iter().filter_map(|step| match step {
            SetupStep::Copy { archive, .. } => Some(archive),
            _ => None,
        });
        for archive in copies.chain(&project) {
            cache.ensure(archive, line, &notify).await?;
        }

        let (options, archives) =
            (SandboxOptions { share_project, ..worker.sandbox.clone() }, &cache.archives);
        let site = Sandboxes::for_foreign(
            &mut job,
            project.as_ref(),
            archives,
            options,
            &worker.home,
            &notify,
        );
        let site = site.await.map_err(|error| format!("On the worker {name}: {error}"))?;
        let (entering, versions) = (&self.entering, self.shift.versions(ticket.key.run()));
        let on_phase = |phase| {
            entering.lock().unwrap().take();
            line.status.send_replace(Status { phase, note: String::new() });
        };
        let context = Context {
            archives,
            script: Some(line),
            versions: &versions,
            on_phase: &on_phase,
            notify: &notify,
        };
        let (record, place) = execute(&job, &site, &context).await;
        if let Some(place) = place {
            self.place.set(place).ok();
        }
        // The run knows its dynos' secrets and removes them, but it must never see this host's.
        let secrets = worker.sandbox.network.secrets.iter();
        let secrets = Vec::from_iter(secrets.map(|it| String::from_utf8_lossy(&it.value).into()));
        Ok(blocking(move || Redactor::of_process(&secrets).redact_unjudged(&job, record)).await)
    }

    async fn hand_in(&self, record: Record) {
        let (line, place, timing) = (&self.line, self.place.get(), record.timing);
        let finish = Call::Finish { record: record.into(), has_files: place.is_some() };
        match (line.call(&finish).await, place) {
            (Ok(_), Some(place)) => {
                let files = match place.files().await {
                    Ok(Files::Copied(copy)) => line.parcels.pack_directory(copy.path()).await,
                    Ok(Files::Shared(_)) => Err("The job was not in a sandbox.".into()),
                    Err(error) => Err(error.0),
                };
                line.call(&Call::Files(files)).await.ok();
            }
            (Ok(_), None) => {}
            // The store may be full, which a record this small does not need.
            (Err(error), _) => {
                let record = Record { timing, ..Record::not_run(error) }.into();
                line.call(&Call::Finish { record, has_files: false }).await.ok();
            }
        }
    }
}

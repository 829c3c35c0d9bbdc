//! Loads, runs, judges and reports dynos.
//!
//! Each module imports only the modules listed above it, and the small helpers beside this file.
//!
//! - [`redact`] removes secrets from text.
//! - [`dyno`] loads dyno files and compiles them to scenarios.
//! - [`plan`] expands scenarios into jobs.
//! - [`evidence`] is the data that a job leaves.
//! - [`judge`] computes verdicts from a job and its evidence.
//! - [`replay`] records a job's HTTP traffic and plays it back.
//! - [`report`] prints, writes, compares and uploads results.
//! - [`run`] schedules jobs, and runs each job in a sandbox or on the host.

mod address;
pub mod dyno;
pub mod evidence;
mod json;
pub mod judge;
pub mod plan;
pub mod redact;
pub mod replay;
pub mod report;
pub mod run;
pub mod text;
pub mod tls;
pub mod token;

/// Runs blocking work on a thread that is not an async worker.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
